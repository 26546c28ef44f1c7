import inspect
from collections.abc import Awaitable, Callable, Iterable

from anyio import to_thread

from agentskills.bus import EventBus
from agentskills.events import DECLINED, PreActingEvent
from agentskills.execution import ShellCommandTool

_AFTER_OTHER_HOOKS = 5000  # So a person sees the arguments that will really be used.


class ApprovalHook:
    """Has a person decide on some tool calls.

    Args:
        tools: The names of tools that always need a decision.
        when: Whether any other call needs one.
        shell: Whether a command that the shell tool would refuse needs one instead.
        callback: Decides at once; only True approves. A sync one runs in a thread. Without one,
            the call ends with `reply.pending`, and `agent.call(decisions=...)` resumes it.
    """

    def __init__(
        self,
        tools: Iterable[str] = (),
        *,
        when: Callable[[PreActingEvent], bool | Awaitable[bool]] | None = None,
        shell: bool = True,
        callback: Callable[[PreActingEvent], bool | Awaitable[bool]] | None = None,
    ) -> None:
        self._tools = frozenset([tools] if isinstance(tools, str) else tools)
        self._when = when
        self._shell = shell
        self._callback = callback

    def register(self, bus: EventBus) -> None:
        bus.subscribe(PreActingEvent, self._check, _AFTER_OTHER_HOOKS)

    async def _check(self, event: PreActingEvent) -> None:
        will_not_run = event.tool is None or event.denial or event.tool_call.error
        if will_not_run or event.stop_text is not None or not await self._is_needed(event):
            return
        if self._callback is None:
            event.require_approval()
            return
        answer = await to_thread.run_sync(self._callback, event, abandon_on_cancel=True)
        event.approved = (await answer if inspect.isawaitable(answer) else answer) is True
        if not event.approved:
            event.deny(DECLINED)

    async def _is_needed(self, event: PreActingEvent) -> bool:
        if event.tool_call.name in self._tools:
            return True
        tool, command = event.tool, str(event.arguments.get("command", ""))
        if self._shell and isinstance(tool, ShellCommandTool) and await tool.would_refuse(command):
            return True
        verdict = self._when(event) if self._when else False
        return bool(await verdict if inspect.isawaitable(verdict) else verdict)
