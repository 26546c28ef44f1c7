import asyncio
import logging
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, Self, TypeVar

from agentskills._concurrency import PerLoop
from agentskills.bus import EventBus
from agentskills.errors import ConfigurationError, ToolError
from agentskills.messages import ToolResult
from agentskills.sessions import Session
from agentskills.tools._context import ToolContext
from agentskills.tools._tool import Tool, cap, check_limits

_logger = logging.getLogger("agentskills")
_T = TypeVar("_T", bound=Tool | Callable[..., Any])


def as_tool_list(tools: Any) -> list[Tool | Callable[..., Any]]:
    return list(tools) if isinstance(tools, Iterable) and not isinstance(tools, str) else [tools]


class Toolkit:
    """An agent's tools. One in a group is offered only to sessions with that group active.

    Args:
        tools: Functions or `Tool`s that are always offered.
        timeout: The seconds that a tool may run.
        max_result_chars: A longer result keeps its head and its tail.
        max_threads: How many sync tools run at once. Waiting for a turn is not timed.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Callable[..., Any]] = (),
        *,
        timeout: float = 300,
        max_result_chars: int = 50_000,
        max_threads: int = 100,
    ) -> None:
        check_limits(timeout=timeout, max_result_chars=max_result_chars, max_threads=max_threads)
        self._threads = PerLoop(lambda: asyncio.Semaphore(max_threads))
        self.timeout = timeout
        self.max_result_chars = max_result_chars
        self._tools: dict[str, Tool] = {}
        # The group None holds the tools that are always offered.
        self._members: dict[str | None, dict[str, Tool]] = {None: {}}
        self._groups: dict[str, set[str | None]] = {}
        self._buses: weakref.WeakSet[EventBus] = weakref.WeakSet()
        for tool in as_tool_list(tools):
            self.add(tool)

    def add(self, tool: _T, *, group: str | None = None) -> _T:
        """Add a tool, or put it in one more group. Returns its argument, to work as a decorator."""
        wrapped = self._wrap(tool)
        self._tools[wrapped.name] = wrapped
        self._members.setdefault(group, {})[wrapped.name] = wrapped
        self._groups.setdefault(wrapped.name, set()).add(group)
        return tool

    def _confine_to(self, group: str, tool: Tool | Callable[..., Any]) -> None:
        """As `add`, but a tool that was always offered no longer is."""
        self.add(wrapped := self._wrap(tool), group=group)
        self._members[None].pop(wrapped.name, None)
        self._groups[wrapped.name].discard(None)

    def remove(self, name: str) -> bool:
        """Remove a tool from all its groups. Returns whether it was there."""
        for group in self._groups.pop(name, ()):
            del self._members[group][name]
        return self._tools.pop(name, None) is not None

    def remove_group(self, group: str) -> None:
        """Remove a group, and the tools that are in no other."""
        for name in self._members.pop(group, ()):
            self._groups[name].remove(group)
            if not self._groups[name]:
                self.remove(name)

    def get(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def groups_of(self, name: str) -> list[str]:
        return sorted(group for group in self._groups.get(name, ()) if group is not None)

    def tools_in(self, group: str) -> list[Tool]:
        return list(self._members.get(group, {}).values())

    def available(self, session: Session) -> list[Tool]:
        """The tools that this session is offered, in a stable order."""
        tools = dict(self._members[None])
        for group in sorted(session.active_tool_groups):
            tools.update(self._members.get(group, ()))
        return list(tools.values())

    def register(self, bus: EventBus) -> None:
        """A toolkit is a plugin. An agent registers its own; a second time is harmless."""
        self._buses.add(bus)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Release what the toolkit holds."""

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())

    def _wrap(self, tool: Tool | Callable[..., Any]) -> Tool:
        known = self._tools.get(getattr(tool, "__name__", ""))
        if known and known.function == tool:
            return known
        wrapped = tool if isinstance(tool, Tool) else Tool(tool)
        known = self._tools.get(wrapped.name, wrapped)
        if known is not wrapped and (isinstance(tool, Tool) or known.function != tool):
            raise ConfigurationError(
                f"Two different tools are named {wrapped.name}. "
                "Rename one with Tool(function, name=...)."
            )
        return known

    async def _run(
        self, tool: Tool, arguments: Mapping[str, Any], context: ToolContext[Any]
    ) -> tuple[ToolResult, BaseException | None]:
        """The tool's result and what it raised. Only cancellation and a hook's failure escape."""
        seconds = tool.timeout or self.timeout
        limit = tool.max_result_chars or self.max_result_chars
        deadline = context._deadline = asyncio.timeout(None)
        failure = None
        try:
            async with nullcontext() if tool._is_async else self._threads.get(), deadline:
                deadline.reschedule(asyncio.get_running_loop().time() + seconds)
                result = await tool._invoke(arguments, context, limit)
        # SystemExit comes from tools that wrap a command-line parser.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            task = asyncio.current_task()
            if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                raise
            failure = error
            if deadline.expired():
                text = f"{tool.name} did not finish within {seconds:g} seconds."
            elif isinstance(error, ToolError):
                text = str(error)
            else:
                text = f"{tool.name} failed: {type(error).__name__}: {error}"
                _logger.info("The tool %s failed", tool.name, exc_info=error)
            result = cap(ToolResult(text, is_error=True), limit)
        finally:
            context._deadline = None
        if context._hook_failure:
            raise context._hook_failure
        return result, failure
