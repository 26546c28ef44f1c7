"""Tools to read and write text in the session's workspace."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

from anyio import to_thread

from agentskills.errors import ToolError
from agentskills.execution._locations import locate
from agentskills.execution._setup import ExecutionSetup
from agentskills.sessions import Session
from agentskills.sessions._session import workspace_owner
from agentskills.tools import Tool, ToolContext

_MAX_TEXT_BYTES = 8 * 2**20
_MAX_SHOWN_CHARS = 30_000
_MAX_SHOWN_ENTRIES = 500
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class FileTools:
    def __init__(self, setup: ExecutionSetup) -> None:
        self._setup = setup
        self.readers = [
            Tool(read, idempotent=True, ordered=True)
            for read in (self.view_text_file, self.list_directory)
        ]
        self.writers = [
            Tool(write, ordered=True) for write in (self.write_text_file, self.insert_text_file)
        ]
        self.editor = Tool(self.edit_text_file, ordered=True)

    async def view_text_file(
        self, context: ToolContext[Any], file_path: str, ranges: list[int] | str | None = None
    ) -> str:
        """Show a text file, with line numbers. A relative path starts in the working folder.

        Args:
            ranges: The first and the last line, such as [1, 100]. -1 is the file's last.
        """
        async with locate(self._setup, context.session, file_path) as file:
            content = await file.read(_MAX_TEXT_BYTES)
        return await to_thread.run_sync(lambda: _numbered(_lines(content, file_path), ranges))

    async def list_directory(self, context: ToolContext[Any], dir_path: str = ".") -> str:
        """List a folder, by default the working folder."""
        async with locate(self._setup, context.session, dir_path) as file:
            entries = await file.entries()
        lines = [
            f"{name}/" if size is None else f"{name} ({size:,} bytes)"
            for name, size in entries.items()
        ]
        if len(lines) > _MAX_SHOWN_ENTRIES:
            lines[_MAX_SHOWN_ENTRIES:] = [f"[{len(lines) - _MAX_SHOWN_ENTRIES:,} more]"]
        return "\n".join(lines) or "The folder is empty."

    async def write_text_file(
        self,
        context: ToolContext[Any],
        file_path: str,
        content: str,
        ranges: list[int] | str | None = None,
    ) -> str:
        """Create or replace a text file, or replace some of its lines. It makes folders too.

        Args:
            ranges: The first and the last line to replace, such as [3, 5]. Omit it for all.
        """

        def edit(lines: list[str]) -> str:
            return _spliced(lines, *_span(ranges, len(lines)), content) if ranges else content

        await self._rewrite(context.session, file_path, edit, reads=bool(ranges))
        return f"Wrote {file_path}."

    async def insert_text_file(
        self, context: ToolContext[Any], file_path: str, content: str, line_number: int
    ) -> str:
        """Insert lines into a text file.

        Args:
            line_number: The number that the first new line gets.
        """

        def edit(lines: list[str]) -> str:
            if not 1 <= line_number <= len(lines) + 1:
                raise ToolError(f"line_number must be from 1 to {len(lines) + 1}.")
            return _spliced(lines, line_number - 1, line_number - 1, content)

        await self._rewrite(context.session, file_path, edit)
        return f"Inserted into {file_path} at line {line_number}."

    async def edit_text_file(
        self,
        context: ToolContext[Any],
        file_path: str,
        old_text: str,
        new_text: str,
        replace_all: bool = False,
    ) -> str:
        """Replace a piece of a text file.

        Args:
            old_text: Exactly as in the file, without line numbers. It must occur once.
            replace_all: Replace every occurrence instead.
        """
        count = 0

        def edit(lines: list[str]) -> str:
            nonlocal count
            text, count = _replaced(
                "".join(lines), old_text, new_text, _newline(lines), replace_all
            )
            return text

        await self._rewrite(context.session, file_path, edit)
        return f"Edited {file_path} in {count} place{'s' * (count != 1)}."

    async def _rewrite(
        self, session: Session, path: str, edit: Callable[[list[str]], str], *, reads: bool = True
    ) -> None:
        # Sub-agents work in the same files, and no edit may overwrite another.
        async with (
            workspace_owner(session).call_state.setdefault(self, asyncio.Lock()),
            locate(self._setup, session, path, to_write=True) as file,
        ):
            old = await file.read(_MAX_TEXT_BYTES) if reads else b""
            new = await to_thread.run_sync(lambda: edit(_lines(old, path)).encode(errors="replace"))
            if len(new) > _MAX_TEXT_BYTES:
                raise ToolError(f"A text file has at most {_MAX_TEXT_BYTES // 2**20} MiB.")
            await file.write(new)


def _lines(content: bytes, path: str) -> list[str]:
    try:
        return _LINE.findall(content.decode())
    except UnicodeDecodeError:
        raise ToolError(f"{path} is a binary file, or text that is not UTF-8.") from None


def _span(ranges: list[int] | str, count: int) -> tuple[int, int]:
    """Line numbers from 1, both included, as the bounds of a slice."""
    if isinstance(ranges, str):
        ranges = [int(number) for number in re.findall(r"(?<!\d)-?\d{1,9}", ranges)]
    if len(ranges) == 2:
        first, last = (number + count + 1 if number < 0 else number for number in ranges)
        if (first := max(first, 1)) <= min(last, count):
            return first - 1, min(last, count)
    raise ToolError(f"ranges is a first and a last line, such as [1, 5]. The file has {count}.")


def _numbered(lines: list[str], ranges: list[int] | str | None) -> str:
    start, end = _span(ranges, len(lines)) if ranges and lines else (0, len(lines))
    shown, size = [], 0
    for number in range(start + 1, end + 1):
        if size > _MAX_SHOWN_CHARS:
            shown.append(f"[{len(lines):,} lines in all. Use ranges=[{number}, {end}] for more.]")
            break
        shown.append(f"{number}: " + lines[number - 1].strip("\ufeff\r\n"))
        size += len(shown[-1])
    return "\n".join(shown) or "The file is empty."


def _spliced(lines: list[str], start: int, end: int, content: str) -> str:
    """New lines take the file's own line ends; its byte-order mark stays in front."""
    newline = _newline(lines)
    mark = "\ufeff" if lines and lines[0].startswith("\ufeff") else ""
    before = "".join(lines[:start]).removeprefix(mark)
    after = "".join(lines[end:]).removeprefix(mark)
    if before and not before.endswith("\n"):
        before += newline
    new = "".join(line.rstrip("\r\n") + newline for line in _LINE.findall(content))
    return mark + before + new + after


def _replaced(text: str, old: str, new: str, newline: str, everywhere: bool) -> tuple[str, int]:
    """The model sees no line ends, so either kind matches, and new lines get the file's own."""
    if not old:
        raise ToolError("old_text is empty. To create a file, use write_text_file.")
    pattern = re.compile(r"\r?\n".join(map(re.escape, re.split(r"\r?\n", old))))
    if not (first := pattern.search(text)):
        raise ToolError("old_text is not in the file. View the file, and copy the text exactly.")
    if not everywhere and pattern.search(text, first.start() + 1 + first[0].startswith("\r\n")):
        raise ToolError(
            f"old_text occurs {max(2, len(pattern.findall(text)))} times, so nothing was changed. "
            "Add some of the text around it, or set replace_all."
        )
    new = re.sub(r"\r?\n", newline, new)
    return pattern.subn(lambda match: new, text)


def _newline(lines: list[str]) -> str:
    return "\r\n" if lines and lines[0].endswith("\r\n") else "\n"
