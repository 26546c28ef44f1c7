"""The in-process event bus, through which skills and users' plugins alike extend an agent."""

from __future__ import annotations

import logging
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import IntEnum
from inspect import isawaitable
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from agentskills.errors import AgentSkillsError, ConfigurationError, HookError
from agentskills.events import DecisionEvent, ErrorEvent, Event, ReasoningChunkEvent, UsageEvent

if TYPE_CHECKING:
    from agentskills.sessions import Session
    from agentskills.sessions._abridged import Abridge

__all__ = ["EventBus", "Plugin", "Priority"]

_logger = logging.getLogger("agentskills")
_E = TypeVar("_E", bound=Event)
_H = TypeVar("_H", bound=Callable[[Any], object])
# Only hooks that name these classes get them. Streams and hooks for `Event` that were written
# against release 0.1.0 may handle every event of that release, and no other.
_OPT_IN = frozenset({DecisionEvent, UsageEvent})


class Priority(IntEnum):
    """When the built-in handlers run, the lowest first. Place your own relative to these."""

    FIRST = -sys.maxsize
    EARLY = 0  # Tool sources are listed, and a reply gets its budget's verdict.
    SHOW_SKILLS = 10  # So that hooks at the default see the request with its skills.
    DEFAULT = 100
    # After hooks, so that they can set a user's rights, or choose skills to preload.
    LOAD_SKILLS = 1000
    BUDGET = 2000  # After guards, whose denials cost nothing.
    APPROVAL = 5000  # A person sees the arguments that will really be used.
    TRACING = 8000  # Inside typed output and compaction, which make requests of their own.
    TYPED_OUTPUT = 9000  # The tools have been chosen.
    COMPACTION = 10_000  # It measures the request that is really sent.
    SAVE = 1_000_000  # The last changes to a session before it is stored and the model is asked.
    LAST = sys.maxsize


class Plugin(Protocol):
    """Any object with `register(bus)`.

    An agent also enters a plugin that is an async context manager, and calls its `aclose`.
    """

    def register(self, bus: EventBus, /) -> object:
        """Subscribe the plugin's hooks to the bus."""


@dataclass(frozen=True, slots=True, eq=False)
class _Subscription:
    event_type: type[Event]
    handler: Callable[[Any], object]
    priority: int
    observer: bool


class _Routes(dict[type[Event], tuple[_Subscription, ...]]):
    """Who gets each class of event, in order. Worked out on first use."""

    def __init__(self, subscriptions: list[_Subscription]) -> None:
        self._subscriptions = subscriptions

    def __missing__(self, event_type: type[Event]) -> tuple[_Subscription, ...]:
        matching = [s for s in self._subscriptions if issubclass(event_type, s.event_type)]
        if event_type in _OPT_IN:
            matching = [s for s in matching if s.event_type is event_type]
        route = self[event_type] = tuple(sorted(matching, key=lambda s: s.priority))
        return route


class EventBus:
    """Passes each event to its subscribers, one after another, lowest priority first."""

    def __init__(self) -> None:
        self._subscriptions: list[_Subscription] = []
        self._routes = _Routes(self._subscriptions)
        # At most one `agent.stream` per session. It gets each event after all the hooks.
        self._streams: dict[Session, Callable[[Event], Awaitable[object] | None]] = {}
        # Set by compaction. Says how a stored history may be abridged, if it may.
        self._abridger: Callable[[], Abridge | None] = lambda: None

    def subscribe(
        self,
        event_type: type[_E],
        handler: Callable[[_E], object],
        priority: int = Priority.DEFAULT.value,
        *,
        observer: bool = False,
    ) -> Callable[[], None]:
        """Call `handler` for each event of this class or a subclass; returns how to unsubscribe.

        Args:
            event_type: `Event` or a subclass. A hook for `Event` gets no `UsageEvent` and no
                `DecisionEvent`.
            handler: Sync or async. A sync one runs on the event loop, so it must not block.
            priority: Any number; see `Priority`. Equal ones run in the order of subscription.
            observer: Log the handler's exceptions instead of failing the call.
        """
        if not (isinstance(event_type, type) and issubclass(event_type, Event)):
            raise ConfigurationError(f"Subscribe to a subclass of Event, not to {event_type!r}.")
        subscription = _Subscription(event_type, handler, priority, observer)
        self._subscriptions.append(subscription)
        self._routes.clear()

        def unsubscribe() -> None:
            if subscription in self._subscriptions:
                self._subscriptions.remove(subscription)
                self._routes.clear()

        return unsubscribe

    def on(
        self,
        event_type: type[Event],
        priority: int = Priority.DEFAULT.value,
        *,
        observer: bool = False,
    ) -> Callable[[_H], _H]:
        """`subscribe` as a decorator."""

        def decorate(handler: _H) -> _H:
            self.subscribe(event_type, handler, priority, observer=observer)
            return handler

        return decorate

    def has_listeners(self, event_type: type[Event], session: Session) -> bool:
        """Whether publishing such an event would reach anyone."""
        is_streamed = session in self._streams and event_type not in _OPT_IN
        return is_streamed or bool(self._routes[event_type])

    def _set_stream(
        self, session: Session, stream: Callable[[Event], Awaitable[object] | None] | None
    ) -> None:
        if stream:
            self._streams[session] = stream
        else:
            del self._streams[session]

    async def _ask_hooks(self, event: Event) -> None:
        """Publish to the hooks only. No stream gets the event."""
        hooks = EventBus()
        hooks._routes = self._routes
        await hooks.publish(event)

    def _has_guests(self) -> bool:
        """Whether any handler is from outside this package."""
        handlers = (getattr(s.handler, "func", s.handler) for s in self._subscriptions)
        return any(
            not str(getattr(h, "__module__", "")).startswith("agentskills.") for h in handlers
        )

    def _chunk_publisher(
        self, session: Session, streamed: list[str]
    ) -> Callable[[str, str], Awaitable[None]] | None:
        """`publish` for one response's chunks, which are many, and mostly go to a stream alone.

        The text that a stream gets is added to `streamed`.
        """
        if not self.has_listeners(ReasoningChunkEvent, session):
            return None
        stream, routes = self._streams.get(session), self._routes

        async def publish_chunk(text: str, thinking: str) -> None:
            event = ReasoningChunkEvent(session, text, thinking)
            if routes[ReasoningChunkEvent] or stream is None:
                await self.publish(event)
                if stream:
                    streamed.append(event.text)
                return
            streamed.append(text)
            if back_pressure := stream(event):
                await back_pressure

        return publish_chunk

    async def publish(self, event: _E) -> _E:
        """Run the handlers one after another, and return the event as they left it."""
        for subscription in self._routes[type(event)]:
            try:
                outcome = subscription.handler(event)
                if outcome is not None and (type(outcome) is CoroutineType or isawaitable(outcome)):
                    await outcome
            except Exception as error:
                _handle_failure(subscription, event, error)
        stream = self._streams and self._streams.get(event.session)
        if stream and type(event) not in _OPT_IN and (back_pressure := stream(event)):
            await back_pressure
        return event


def _handle_failure(subscription: _Subscription, event: Event, error: Exception) -> None:
    name = getattr(subscription.handler, "__qualname__", type(subscription.handler).__name__)
    summary = f"The hook {name} failed on {type(event).__name__}"
    # A failure while reporting an error must not hide that error.
    if subscription.observer or isinstance(event, ErrorEvent):
        _logger.error(summary, exc_info=error)
    elif isinstance(error, AgentSkillsError):
        raise error
    else:
        raise HookError(f"{summary}: {type(error).__name__}: {error}") from error
