"""From command-line options to an agent."""

import asyncio
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import platformdirs

from agentskills.agent import ReActAgent
from agentskills.bus import Plugin
from agentskills.cli._computers import open_computers
from agentskills.cli._options import AgentOptions
from agentskills.cli._references import add_tools, as_plugin, resolve
from agentskills.cli._secrets import host_secrets
from agentskills.cli._terminal import confirm, is_interactive, note
from agentskills.cli._work import default_work_dir
from agentskills.errors import ConfigurationError, MissingExtraError, SandboxUnavailableError
from agentskills.execution import CommandApprover, ShellCommandTool
from agentskills.execution._s3.bucket import is_s3_address
from agentskills.execution.sandbox import CommandLimits, find_sandbox
from agentskills.hooks import ApprovalHook, CompactionHook, DelegationHook, QuestionHook
from agentskills.models import (
    ChatModel,
    Embedder,
    LiteLLMEmbedder,
    LiteLLMModel,
    LocalEmbedder,
    LocalModel,
    OpenAIChatModel,
)
from agentskills.models._names import direct_model
from agentskills.repositories import AgentSkillRepository, open_repository
from agentskills.sessions import (
    MemorySessionStore,
    MySQLSessionStore,
    PostgresSessionStore,
    SessionStore,
    SQLiteSessionStore,
)
from agentskills.skillbox import SkillBox

_EMBEDDED_WINDOW, _HOSTED_WINDOW = 8192, 128_000


def build_agent(
    options: AgentOptions,
    *,
    activation: Literal["call", "session"] = "call",
    store: SessionStore | None = None,
    approvals: ApprovalHook | None = None,
    registry: AgentSkillRepository | None = None,
    hooks: Sequence[Plugin] = (),
) -> ReActAgent:
    """With `approvals` it is for a server; without, a person at this terminal decides."""
    model = chat_model(options)
    # `chat` refreshes before each turn instead of watching, so that a turn has the latest edit.
    box = SkillBox(
        repositories=[*repositories(options.skills), *filter(None, [registry])],
        activation=activation,
        watch=bool(approvals),
        embedder=embedder(options.embedder),
        catalogue_budget=catalogue_budget(options, model),
        manual_skills=options.manual_skills or not approvals,
        run_commands=options.run_commands,
    )
    load_tools(box, options.tools)
    plugins = [*load_hooks(options.hooks), *filter(None, [approvals]), *hooks]
    plugins.append(CompactionHook(_window(options, model)))
    if options.ask and (approvals or is_interactive()):
        plugins.append(QuestionHook())
    if options.delegate:
        plugins.append(DelegationHook())
    ask = _ask if sys.stdin.isatty() and not approvals else None
    # Each further tool slows the embedded model down and misleads it.
    enable_execution(
        box, options, ask, file_tools=not isinstance(model, LocalModel), keep_files=not approvals
    )
    try:
        return ReActAgent(
            model=model, skill_box=box, hooks=plugins, max_iters=options.max_iters, store=store
        )
    except Exception as error:
        raise ConfigurationError(f"A hook could not be registered: {error}") from error


def catalogue_budget(options: AgentOptions, model: ChatModel | None) -> int:
    """In characters, so a third of the window at most."""
    return min(_window(options, model), 32_000)


def _window(options: AgentOptions, model: ChatModel | None) -> int:
    usual = _EMBEDDED_WINDOW if isinstance(model, LocalModel) else _HOSTED_WINDOW
    return options.context_window or usual


def open_store(address: str | None, claim_seconds: float = 15) -> SessionStore:
    if address == "memory":
        return MemorySessionStore()
    if address and re.match(r"postgres[\w+]*:", address):
        return PostgresSessionStore(address, claim_seconds=claim_seconds)
    if address and re.match(r"[\w+]{2,}:/", address) and not address.startswith("sqlite:"):
        return MySQLSessionStore(address, claim_seconds=claim_seconds)
    default = platformdirs.user_data_path("agentskills") / "sessions.db"
    path = address.removeprefix("sqlite:///") if address else default
    return SQLiteSessionStore(path, claim_seconds=claim_seconds)


def embedder(name: str | None) -> Embedder | None:
    if not name:
        return None
    if name == "local":
        return LocalEmbedder()
    is_local = name.startswith("local:")
    return LocalEmbedder(name.removeprefix("local:")) if is_local else LiteLLMEmbedder(name)


def _from_environment(name: str) -> list[str]:
    return [item.strip() for item in os.environ.get(name, "").split(",") if item.strip()]


def load_tools(box: SkillBox, references: list[str] | None) -> None:
    for reference in references or _from_environment("AGENTSKILLS_TOOLS"):
        add_tools(box, resolve(reference))


def load_hooks(references: list[str] | None) -> list[Plugin]:
    references = references or _from_environment("AGENTSKILLS_HOOK")
    return [as_plugin(resolve(reference)) for reference in references]


def repositories(given: list[str] | None) -> list[AgentSkillRepository]:
    if not given:
        # Folders may also be joined as in PATH.
        listed = _from_environment("AGENTSKILLS_SKILLS")
        given = [
            p for item in listed for p in ([item] if "://" in item else item.split(os.pathsep))
        ]
    if not given:
        defaults = dict.fromkeys([Path.home() / ".agents/skills", Path.cwd() / ".agents/skills"])
        given = [str(folder) for folder in defaults if folder.is_dir()]
    return [open_repository(address) for address in given if address]


def chat_model(options: AgentOptions) -> ChatModel:
    name, base_url = options.model, options.base_url
    embedded_window = options.context_window or _EMBEDDED_WINDOW
    key = os.environ.get("AGENTSKILLS_API_KEY")
    if name and (direct := direct_model(name, base_url=base_url, api_key=key)):
        return direct
    if base_url:
        if not name:
            raise ConfigurationError("--base-url needs --model: the model's name at that address.")
        return OpenAIChatModel(name, base_url=base_url, api_key=key)
    if not name or name == "local":
        if importlib.util.find_spec("xllamacpp") is None:
            missing = MissingExtraError("the embedded model", "local")
            raise ConfigurationError(f"Choose a model with --model, or install one: {missing}")
        note(
            "Using the embedded model. It is small, slow and often wrong: for real work, pass "
            "--model anthropic:NAME or openai:NAME, or --base-url with --model."
        )
        return LocalModel(context_size=embedded_window)
    if name.startswith("local:") or name.lower().endswith(".gguf"):
        return LocalModel(name.removeprefix("local:"), context_size=embedded_window)
    return LiteLLMModel(name, api_key=key)


def enable_execution(
    box: SkillBox,
    options: AgentOptions,
    approval: CommandApprover | None,
    *,
    file_tools: bool,
    keep_files: bool = False,
) -> None:
    computers = open_computers(options.computer, options.warm_computers)
    try:
        sandbox = None if computers else asyncio.run(find_sandbox())
    except SandboxUnavailableError as error:
        if options.workbench:
            raise
        note(f"warning: skills' scripts will not run. {error}", "yellow")
        return
    limits = command_limits(options)
    execution = box.code_execution().with_shell(
        ShellCommandTool(options.work_dir, approval=approval, limits=limits, sandbox=sandbox)
    )
    if keep_files and is_s3_address(options.work_dir):
        raise ConfigurationError("A --work-dir in S3 is for serve and worker. Give a folder here.")
    if keep_files and options.work_dir is None:
        execution.work_dir(default_work_dir(), per_session=True)
    if options.workbench:
        execution.workbench(background=True, computers=computers)
    elif file_tools:
        execution.with_read().with_write()
    if options.install or options.install_from_skills:
        execution.with_dependencies(options.install or (), from_skills=options.install_from_skills)
    execution.allow(read=options.allow_read or (), write=options.allow_write or ())
    execution.allow(domains=options.allow_domain or (), secrets=host_secrets(options.secrets or ()))
    execution.allow(network=options.allow_network, env=options.allow_env or ()).enable()


def command_limits(options: AgentOptions) -> CommandLimits:
    given = {"timeout": options.command_timeout, "memory_bytes": options.command_memory}
    return CommandLimits(**{name: value for name, value in given.items() if value is not None})


async def _ask(command: str) -> bool:
    return await confirm(f"Run {command!r} in the sandbox?")
