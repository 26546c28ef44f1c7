from agentskills.cli import main

main()
