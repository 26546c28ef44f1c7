"""From a session's skills and the host's grants to what one command may touch. This blocks."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from agentskills.errors import ConfigurationError
from agentskills.execution._site import Grant, StagedSkill
from agentskills.execution.sandbox import Limits, Policy
from agentskills.execution.sandbox._system import readable_paths, search_path


def build_policy(
    *,
    workspace: Path,
    temporary: Path,
    private: Sequence[Path],
    skills: Sequence[StagedSkill],
    grants: Sequence[Grant],
    packages: Path | None,
    limits: Limits,
) -> Policy:
    """`skills` begins with the one whose script runs. `private` holds other sessions' files."""
    network = any(grant.network for grant in grants)
    read = [*readable_paths(network), *(_existing(p) for grant in grants for p in grant.read)]
    write = [workspace, temporary, *(_existing(p) for grant in grants for p in grant.write)]
    for folder in private:
        for granted in (*read, *write):
            if f"{folder}/".startswith(f"{granted}".rstrip("/") + "/"):
                raise ConfigurationError(
                    f"Scripts can read {granted}, and so all sessions' files in {folder}. "
                    "Choose another work_dir or TMPDIR, or grant less."
                )
    read += [*(skill.folder for skill in skills), *filter(None, [packages])]

    env = {
        "PATH": search_path(),
        "HOME": str(temporary),
        "TMPDIR": str(temporary),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        # Else NumPy reserves a buffer for each core, which alone can pass the memory limit.
        "OMP_NUM_THREADS": "4" if (os.cpu_count() or 1) > 4 else str(os.cpu_count() or 1),
    }
    if skills:
        env["SKILL_DIR"] = env["CLAUDE_SKILL_DIR"] = str(skills[0].folder)
    # The skill's root too: published scripts say `from scripts.helper import ...`.
    imports = [*filter(None, [packages]), *(skill.folder for skill in skills[:1])]
    if imports:
        env["PYTHONPATH"] = os.pathsep.join(map(str, imports))
    for grant in grants:
        for name, value in grant.env.items():
            if (value := os.environ.get(name) if value is None else value) is not None:
                env[name] = value
    return Policy(cwd=workspace, read=read, write=write, network=network, env=env, limits=limits)


def _existing(path: Path) -> Path:
    try:
        return path.expanduser().resolve(strict=True)
    except OSError as error:
        raise ConfigurationError(f"Scripts were granted {path}: {error.strerror}.") from None
