"""The options that `run` and `chat` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
        help="A litellm name (provider/model), a name at --base-url, a .gguf file, or "
        "local:owner/repo. Default: a small embedded model.",
    ),
]
BaseUrl = Annotated[
    str | None,
    Option(
        envvar="AGENTSKILLS_BASE_URL",
        metavar="URL",
        help="An OpenAI-compatible endpoint. Its key goes in AGENTSKILLS_API_KEY.",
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
        help="The folder that scripts may read and write. Default: an empty temporary one.",
    ),
]
AllowNetwork = Annotated[bool, Option("--allow-network", help="Let scripts use the network.")]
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
