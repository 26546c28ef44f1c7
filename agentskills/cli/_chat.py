import asyncio
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress

import typer

from agentskills.agent import ReActAgent
from agentskills.cli import _options as option
from agentskills.cli._assemble import ScriptRights, build_agent
from agentskills.cli._terminal import note
from agentskills.cli._turn import report_skills, show_turn
from agentskills.errors import AgentSkillsError
from agentskills.sessions import Session


def chat(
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
    """Hold a conversation. Ctrl-C stops an answer; Ctrl-D or /exit ends the chat."""
    rights = ScriptRights(allow_network, allow_env, install, install_from_skills)
    agent = build_agent(
        skills, model, base_url, tools, hooks, work_dir, rights, max_iters, "session"
    )
    session = Session()
    failed = False
    # One loop that runs a turn at a time, so that Ctrl-C cancels only that turn.
    with asyncio.Runner() as runner:
        runner.run(agent.__aenter__())
        try:
            report_skills(agent, has_work_dir=work_dir is not None)
            for line in _lines():
                try:
                    runner.run(_turn(agent, line, session, as_json))
                except KeyboardInterrupt:
                    note("(Stopped.)")
                except AgentSkillsError as error:
                    note(f"error: {error}", "red")
                    failed = True
        finally:
            runner.run(agent.aclose())
    raise typer.Exit(int(failed and not sys.stdin.isatty()))


async def _turn(agent: ReActAgent, line: str, session: Session, as_json: bool) -> None:
    assert agent.skill_box is not None
    await agent.skill_box.refresh()
    await show_turn(agent, line, session, as_json=as_json)


def _lines() -> Iterator[str]:
    prompt = "you: " if sys.stdin.isatty() and sys.stdout.isatty() else ""
    if prompt:
        with suppress(ImportError):
            importlib.import_module("readline")  # Gives input() line editing and history.
    with suppress(EOFError):
        while (line := input(prompt).strip()) not in ("/exit", "/quit"):
            if line:
                yield line
