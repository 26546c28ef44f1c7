"""The options that `run`, `chat` and `serve` share."""

import functools
import inspect
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option


def _size(text: str) -> int:
    """In the units of `docker run --memory`, which are powers of 1024."""
    if not (size := re.fullmatch(r"(\d{1,7}(?:\.\d+)?) ?([mg])(?:i?b)?", text.strip().lower())):
        raise BadParameter("Give a size with its unit, such as 512M or 4G.")
    return int(float(size[1]) * {"m": 2**20, "g": 2**30}[size[2]])


Skills = Annotated[
    list[str] | None,
    Option(
        "--skills",
        metavar="ADDRESS",
        help="A folder or a repository's address; repeatable, and a later one overrides. Default: "
        ".agents/skills in the home folder and here. (AGENTSKILLS_SKILLS)",
    ),
]
Model = Annotated[
    str | None,
    Option(
        envvar="AGENTSKILLS_MODEL",
        help="anthropic:NAME, openai:NAME, a litellm name (provider/model), a name at --base-url, "
        "a .gguf file, or local:owner/repo. Default: a small embedded model.",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        envvar="AGENTSKILLS_BASE_URL",
        metavar="URL",
        help="An OpenAI-compatible endpoint, or another address for anthropic:NAME or "
        "openai:NAME. Its key goes in AGENTSKILLS_API_KEY.",
    ),
]
Tools = Annotated[
    list[str] | None,
    Option(
        "--tools",
        metavar="MODULE:NAME",
        help="A function, a list of them, a Toolkit, or a dict from skill names to lists; "
        "repeatable. (AGENTSKILLS_TOOLS)",
    ),
]
Hooks = Annotated[
    list[str] | None,
    Option(
        "--hook",
        metavar="MODULE:NAME",
        help="A plugin, its class, or a function of the bus; repeatable. (AGENTSKILLS_HOOK)",
    ),
]
WorkDir = Annotated[
    Path | None,
    Option(
        envvar="AGENTSKILLS_WORK_DIR",
        metavar="FOLDER",
        file_okay=False,
        help="The folder that scripts may read and write. Default: a new one in your data "
        "folder, kept if the task leaves files in it.",
    ),
]
Workbench = Annotated[
    bool,
    Option(
        "--workbench",
        envvar="AGENTSKILLS_WORKBENCH",
        help="Run any command in the sandbox without asking, with pip, npm and the system's "
        "programs. Published skills expect this.",
    ),
]
Computer = Annotated[
    str | None,
    Option(
        envvar="AGENTSKILLS_COMPUTER",
        metavar="KIND:IMAGE",
        help="The workbench, in a container or a pod for each session: docker:IMAGE, "
        "podman:IMAGE or kubernetes:NAMESPACE/IMAGE.",
    ),
]
WarmComputers = Annotated[
    int,
    Option(
        envvar="AGENTSKILLS_WARM_COMPUTERS",
        metavar="COUNT",
        min=0,
        help="How many started pods wait for new sessions.",
    ),
]
Ask = Annotated[
    bool | None,
    Option(
        "--ask/--no-ask",
        envvar="AGENTSKILLS_ASK",
        help="Let the model ask the user questions. Default: only in chat --workbench.",
    ),
]
Delegate = Annotated[
    bool | None,
    Option(
        "--delegate/--no-delegate",
        envvar="AGENTSKILLS_DELEGATE",
        help="Let the model hand tasks to copies of itself. Default: only in chat --workbench.",
    ),
]
ManualSkills = Annotated[
    bool,
    Option(
        "--manual-skills",
        envvar="AGENTSKILLS_MANUAL_SKILLS",
        help="Let a server's users invoke the skills that set disable-model-invocation. "
        "In run and chat you always can.",
    ),
]
RunCommands = Annotated[
    bool,
    Option(
        "--run-commands",
        envvar="AGENTSKILLS_RUN_COMMANDS",
        help="When a skill is loaded, run each !`command` in its instructions, in the sandbox.",
    ),
]
CommandTimeout = Annotated[
    int | None,
    Option(
        envvar="AGENTSKILLS_COMMAND_TIMEOUT",
        metavar="SECONDS",
        min=1,
        max=7 * 86_400,
        help="How long one command may run. Default: 300.",
    ),
]
CommandMemory = Annotated[
    int | None,
    Option(
        envvar="AGENTSKILLS_COMMAND_MEMORY",
        metavar="SIZE",
        parser=_size,
        help="The memory that one command may use, such as 512M or 4G. Default: 2G.",
    ),
]
AllowRead = Annotated[
    list[Path] | None,
    Option(metavar="PATH", exists=True, help="Let scripts read this too; repeatable."),
]
AllowWrite = Annotated[
    list[Path] | None,
    Option(metavar="PATH", exists=True, help="Let scripts read and write this too; repeatable."),
]
AllowNetwork = Annotated[
    bool, Option("--allow-network", help="Let scripts reach every address, this machine's too.")
]
AllowDomain = Annotated[
    list[str] | None,
    Option(
        metavar="DOMAIN",
        help="Let scripts reach this host, such as api.example.com or *.example.org; repeatable.",
    ),
]
Secrets = Annotated[
    list[str] | None,
    Option(
        "--secret",
        metavar="NAME=DOMAIN",
        help="Let scripts use the key in the variable NAME with that host, without seeing it; "
        "repeatable.",
    ),
]
AllowEnv = Annotated[
    list[str] | None, Option(metavar="NAME", help="Pass this variable to scripts; repeatable.")
]
Install = Annotated[
    list[str] | None, Option(metavar="PACKAGE", help="A Python package for scripts; repeatable.")
]
InstallFromSkills = Annotated[
    bool, Option("--install-from-skills", help="Also install the packages that skills list.")
]
Json = Annotated[
    bool, Option("--json", envvar="AGENTSKILLS_JSON", help="Print each reply as a line of JSON.")
]
MaxIters = Annotated[
    int, Option(envvar="AGENTSKILLS_MAX_ITERS", min=1, help="The most rounds of tool calls.")
]
Embedder = Annotated[
    str | None,
    Option(
        envvar="AGENTSKILLS_EMBEDDER",
        help="Search by meaning too: local, local:owner/repo, local:FOLDER or a litellm name.",
    ),
]
ContextWindow = Annotated[
    int | None,
    Option(
        envvar="AGENTSKILLS_CONTEXT_WINDOW",
        metavar="TOKENS",
        min=2000,
        help="The model's limit, near which long conversations are compacted. Default: 128000, "
        "or 8192 for an embedded model.",
    ),
]
Store = Annotated[
    str | None,
    Option(
        envvar="AGENTSKILLS_STORE",
        metavar="ADDRESS",
        help="Where sessions are kept: a SQLite file, a postgresql:// or mysql:// address, or "
        "memory. Default: a file in your data folder.",
    ),
]


@dataclass(frozen=True, kw_only=True)
class AgentOptions:
    skills: Skills = None
    model: Model = None
    base_url: BaseUrl = None
    tools: Tools = None
    hooks: Hooks = None
    work_dir: WorkDir = None
    workbench: Workbench = False
    computer: Computer = None
    warm_computers: WarmComputers = 0
    ask: Ask = None
    delegate: Delegate = None
    manual_skills: ManualSkills = False
    run_commands: RunCommands = False
    command_timeout: CommandTimeout = None
    command_memory: CommandMemory = None
    allow_read: AllowRead = None
    allow_write: AllowWrite = None
    allow_network: AllowNetwork = False
    allow_domain: AllowDomain = None
    secrets: Secrets = None
    allow_env: AllowEnv = None
    install: Install = None
    install_from_skills: InstallFromSkills = False
    max_iters: MaxIters = 20
    embedder: Embedder = None
    context_window: ContextWindow = None

    def __post_init__(self) -> None:
        if self.computer:
            object.__setattr__(self, "workbench", True)


def with_agent_options(
    verb: Callable[..., None], without: Collection[str] = ()
) -> Callable[..., None]:
    """Show typer the fields of `AgentOptions` in place of the verb's first parameter."""
    fields = inspect.signature(AgentOptions).parameters
    shared = {name: field for name, field in fields.items() if name not in without}
    own = list(inspect.signature(verb).parameters.values())[1:]

    @functools.wraps(verb)
    def command(**given: Any) -> None:
        verb(AgentOptions(**{name: given.pop(name) for name in shared}), **given)

    signature = inspect.Signature([*own, *shared.values()])
    command.__signature__ = signature  # type: ignore[attr-defined]
    command.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    return command
