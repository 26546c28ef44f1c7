import asyncio
import sys
from typing import Annotated

from typer import Argument

from agentskills.cli import _options as option
from agentskills.cli._assemble import ScriptRights, build_agent
from agentskills.cli._turn import report_skills, show_turn
from agentskills.sessions import Session


def run(
    task: Annotated[str, Argument(help="What to do, or - to read it from standard input.")],
    skills: option.Skills = None,
    model: option.Model = None,
    base_url: option.BaseUrl = None,
    tools: option.Tools = None,
    hooks: option.Hooks = None,
    work_dir: option.WorkDir = None,
    allow_network: option.AllowNetwork = False,
    allow_env: option.AllowEnv = None,
    install: option.Install = None,
    install_from_skills: option.InstallFromSkills = False,
    as_json: option.Json = False,
    max_iters: option.MaxIters = 20,
) -> None:
    """Do one task and print the answer."""
    text = sys.stdin.read() if task == "-" else task
    rights = ScriptRights(allow_network, allow_env, install, install_from_skills)
    agent = build_agent(skills, model, base_url, tools, hooks, work_dir, rights, max_iters)

    async def answer() -> None:
        async with agent, Session() as session:
            report_skills(agent, has_work_dir=work_dir is not None)
            await show_turn(agent, text, session, as_json=as_json)

    asyncio.run(answer())
