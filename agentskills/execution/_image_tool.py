"""`view_image`, with which the model checks its work by eye."""

import math
import re
import shlex
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from anyio import to_thread

from agentskills._internal.text import ClippedText
from agentskills.errors import SandboxUnavailableError, ToolError
from agentskills.execution._command import parse
from agentskills.execution._locations import locate, path_in_sandbox
from agentskills.execution._runner import CommandRunner
from agentskills.execution._start.provision import START
from agentskills.execution._workbench import LINKS
from agentskills.execution.sandbox import CommandLimits, OutputHandler, Policy
from agentskills.execution.sandbox._system import readable_paths
from agentskills.messages import ImageBlock, TextBlock, ToolResult
from agentskills.sessions import Session
from agentskills.tools import Tool, ToolContext

_MAX_PIXELS = 1568  # Along the longer side. Providers scale a larger one down themselves.
_MAX_BYTES, _MAX_FETCHED_BYTES = 2**20, 64 * 2**20
_SECONDS = 60
_NO_PILLOW = "No module named 'PIL'"


def image_tool(runner: CommandRunner, limits: CommandLimits) -> Tool:
    limits = replace(limits, timeout=_SECONDS)

    async def view_image(context: ToolContext[Any], file_path: str) -> ToolResult:
        """Look at a PNG, JPEG, GIF, WebP, BMP or TIFF. Render a document to images first."""
        output = {"stdout": ClippedText(2 * _MAX_BYTES), "stderr": ClippedText(1000)}

        async def collect(text: str, channel: str) -> None:
            output[channel].add(text)

        path = await path_in_sandbox(runner.setup, context.session, file_path)
        words = ["-I", f"{LINKS}/{START.name}/picture.py", path, _MAX_PIXELS, _MAX_BYTES]
        command = parse(f'exec "$(readlink {LINKS}/.python)" {shlex.join(map(str, words))}')
        outcome, _ = await runner.run(command, context, limits, collect)
        if runner.setup.is_remote and _NO_PILLOW in str(output["stderr"]):
            output["stderr"] = ClippedText(1000)
            await _decode_here(runner, context.session, path, limits, collect)
        lines = str(output["stdout"]).splitlines()
        if outcome.status is None or len(lines) != 3 or not _is_sound(*lines):
            cause = str(output["stderr"]).strip() or " ".join(outcome.notes)
            raise ToolError(f"{file_path} cannot be shown: {cause or 'Reading it took too long.'}")
        facts, media_type, content = lines
        image = ImageBlock(f"data:{media_type};base64,{content}")
        return ToolResult([TextBlock("\n".join([f"{file_path}: {facts}", *outcome.notes])), image])

    return Tool(view_image, timeout=math.inf, idempotent=True, ordered=True)


def _is_sound(facts: str, media_type: str, content: str) -> bool:
    """A command can have changed the program that printed these."""
    is_base64 = bool(re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", content))
    return len(facts) < 200 and media_type in ("image/png", "image/jpeg") and is_base64


async def _decode_here(
    runner: CommandRunner,
    session: Session,
    path: str,
    limits: CommandLimits,
    collect: OutputHandler,
) -> None:
    """For a computer without Pillow. This machine's plain sandbox needs no namespaces."""
    try:
        sandbox = await runner.sandbox()
    except SandboxUnavailableError:
        raise ToolError("Pictures cannot be shown: the sandbox's image needs Pillow.") from None
    async with locate(runner.setup, session, path) as file:
        content = await file.read(_MAX_FETCHED_BYTES)
    folder = await runner.setup.scratch.folder("picture")
    try:
        await to_thread.run_sync((folder.path / "picture").write_bytes, content)
        read = [*await to_thread.run_sync(readable_paths, False), START, folder.path]
        words = [sys.executable, "-I", START / "picture.py", "picture", _MAX_PIXELS, _MAX_BYTES]
        policy = Policy(cwd=folder.path, read=read, limits=replace(limits, disk_bytes=None))
        with suppress(TimeoutError):
            await sandbox.run(list(map(str, words)), policy, collect)
    finally:
        await folder.remove()
