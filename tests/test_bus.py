import time
from dataclasses import dataclass

import pytest
from blockbuster import BlockingError

from agentskills import Session
from agentskills.bus import EventBus
from agentskills.errors import ConfigurationError, HookError
from agentskills.events import Event


@dataclass
class Ping(Event):
    trail: list


@dataclass
class LoudPing(Ping):
    pass


async def test_handlers_run_by_priority_then_in_order_and_get_subclasses():
    bus = EventBus()

    @bus.on(LoudPing)
    async def second(event):
        event.trail.append("second")

    bus.subscribe(Ping, lambda event: event.trail.append("third"))
    bus.subscribe(Event, lambda event: event.trail.append("first"), priority=1)

    assert (await bus.publish(LoudPing(Session(), []))).trail == ["first", "second", "third"]
    assert (await bus.publish(Ping(Session(), []))).trail == ["first", "third"]


async def test_a_handler_can_unsubscribe_itself_and_twice_is_harmless():
    bus = EventBus()
    leave = bus.subscribe(Ping, lambda event: (event.trail.append("once"), leave(), leave()))
    bus.subscribe(Ping, lambda event: event.trail.append("always"))

    assert (await bus.publish(Ping(Session(), []))).trail == ["once", "always"]
    assert (await bus.publish(Ping(Session(), []))).trail == ["always"]


async def test_a_failing_hook_raises_but_a_failing_observer_is_only_logged(caplog):
    bus = EventBus()
    bus.subscribe(Ping, lambda event: 1 / 0, observer=True)
    await bus.publish(Ping(Session(), []))
    assert "ZeroDivisionError" in caplog.text

    bus.subscribe(Ping, lambda event: {}["key"])
    with pytest.raises(HookError, match="failed on Ping: KeyError") as caught:
        await bus.publish(Ping(Session(), []))
    assert isinstance(caught.value.__cause__, KeyError)


def test_only_event_classes_can_be_subscribed_to():
    with pytest.raises(ConfigurationError, match="subclass of Event"):
        EventBus().subscribe(str, print)


async def test_the_suite_notices_a_blocking_call():
    bus = EventBus()
    bus.subscribe(Ping, lambda event: time.sleep(0.001))
    with pytest.raises(HookError) as caught:
        await bus.publish(Ping(Session(), []))
    assert isinstance(caught.value.__cause__, BlockingError)
