import asyncio

import pytest

from agentskills.runs import _outbox
from agentskills.runs._outbox import Outbox
from tests.support.helpers import eventually


@pytest.fixture
async def outbox():
    async def deliver(updates):
        outbox.delivered.append([(update.kind, update.text) for update in updates])

    async with Outbox(deliver) as outbox:
        outbox.delivered = []
        yield outbox


async def test_only_the_first_words_of_a_response_skip_the_interval(outbox, monkeypatch):
    monkeypatch.setattr(_outbox, "_SECONDS_BETWEEN_DELIVERIES", 3600)
    for kind, id, text in [
        ("started", "", ""),
        ("thinking", "first", "Hm"),
        ("text", "first", "One"),
        ("text", "first", " two"),
        ("text", "first", " three"),
        ("tool_result", "call", "42"),
        ("text", "second", "Four"),
        ("text", "second", " five"),
    ]:
        outbox.put(kind, id, text, {})
        await asyncio.sleep(0.001)
    assert outbox.delivered == [
        [("started", "")],
        [("thinking", "Hm")],
        [("text", "One")],
        [("text", " two three"), ("tool_result", "42"), ("text", "Four")],
    ]


async def test_what_has_waited_goes_out_though_nothing_follows(outbox):
    for count, text in enumerate(["One", " two", " three"], 1):
        outbox.put("text", "first", text, {})
        await eventually(lambda count=count: len(outbox.delivered) == count)
    assert outbox.delivered == [[("text", "One")], [("text", " two")], [("text", " three")]]
