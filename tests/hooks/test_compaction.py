import json
import random
from dataclasses import replace

import pytest

from agentskills import Message, ReActAgent, Session, SkillBox, Toolkit
from agentskills.errors import ContextLengthError, ModelError
from agentskills.events import CompactionEvent, PreReasoningEvent
from agentskills.hooks import CompactionHook
from agentskills.messages import Usage
from agentskills.models import OpenAIChatModel
from agentskills.sessions import MemorySessionStore
from agentskills.testing import ScriptedModel, load_skill, tool_call
from tests.support.helpers import assert_provider_accepts, results, skill, wire
from tests.support.provider import fails, says

BODY = "Always quote prices in euros. " * 100


async def fetch(chars: int):
    return "x" * chars


def sent(request):
    return json.dumps(wire(request.messages), ensure_ascii=False)


def is_summary(request):
    return "You keep the notes" in request.messages[0].text


def chat(turns, words=60):
    return [
        Message(role, f"{role}{n} " + "word " * words)
        for n in range(turns)
        for role in ("user", "assistant")
    ]


def compacting(respond, window=8000, real_window=None, **options):
    """Its model refuses what a real one with that window would, at four bytes a token."""

    def checked(request):
        assert_provider_accepts(request.messages)
        if len(sent(request).encode()) > 4 * (real_window or window):
            return ContextLengthError("Too long.")
        return "NOTES " * 50 if is_summary(request) else respond(request)

    box = SkillBox(Toolkit([fetch]), activation=options.pop("activation", "session"))
    box.register_skill(skill("prices", skill_content=BODY))
    model = ScriptedModel(checked, usage=Usage(1, 0))
    return ReActAgent(model=model, skill_box=box, hooks=[CompactionHook(window)], **options)


@pytest.mark.parametrize("activation", ["session", "call"])
async def test_200_turns_in_8000_tokens_keep_the_skills_instructions(activation):
    dice, session = random.Random(1), Session()

    def respond(request):
        last = request.messages[-1]
        if last.role == "user" and (activation == "call" or len(session.messages) == 1):
            return load_skill("prices")
        assert sent(request).count(BODY.strip()) == 1
        if last.role == "user" or dice.random() < 0.3:
            return [tool_call("fetch", chars=dice.choice([50, 900, 6000])) for _ in range(2)]
        return "An answer. " * dice.randrange(1, 40)

    agent = compacting(respond, activation=activation)
    for turn in range(200):
        await agent.call(f"Question {turn} 价格? " * dice.randrange(1, 20), session=session)

    requests = agent.model.requests
    assert "Question 199" in sent(requests[-1]) and "NOTES" in sent(requests[-1])
    assert 0 < sum(map(is_summary, requests)) < 100
    assert session.usage.input_tokens == len(requests)
    assert sum(message.role == "user" for message in session.messages) == 200
    assert not any("left out" in result.text for result in results(session))


async def test_old_results_are_shrunk_before_anything_is_summarised():
    def respond(request):
        return tool_call("fetch", chars=5000) if len(results(request)) < 6 else "Done."

    agent, events = compacting(respond), []
    agent.bus.subscribe(CompactionEvent, events.append)
    await agent.call("go")
    sizes = [len(result.text) for result in results(agent.model.requests[-1])]
    assert sizes[0] < 400 and sizes[-1] == 5000
    assert events and all(e.summary is None and e.tokens_after < e.tokens_before for e in events)


async def test_one_result_that_is_longer_than_the_window_is_cut_in_the_request_only():
    agent = compacting(lambda r: "Done." if results(r) else tool_call("fetch", chars=50_000))
    assert len(results(await agent.call("go"))[0].text) == 50_000
    assert 10_000 < len(results(agent.model.requests[-1])[0].text) < 18_000


async def test_a_body_that_was_compacted_away_is_loaded_in_full_again():
    def respond(request):
        return load_skill("prices") if request.messages[-1].role == "user" else "Done."

    agent, session = compacting(respond, activation="call"), Session()
    for is_full, padding in ((True, 0), (False, 0), (True, 60)):
        session.messages += chat(padding)
        assert (BODY.strip() in results(await agent.call("go", session=session))[0].text) == is_full


async def test_another_worker_goes_on_from_the_stored_summary():
    store = MemorySessionStore()
    first, second = (compacting(lambda request: "Ok.", store=store) for _ in range(2))
    async with first, second:
        await first.call([*chat(300), Message("user", "And?")], session_id="s")
        await second.call("And then?", session_id="s")
        assert len((await store.load("s")).messages) == 604
    [request] = second.model.requests
    assert sent(request).startswith(sent(first.model.requests[-1])[:-1])


async def test_a_summary_does_not_outlive_the_history_that_it_was_made_of():
    agent, session = compacting(lambda request: "Ok."), Session(messages=chat(100))
    await agent.call("go", session=session)
    del session.messages[:-4]
    await agent.call("go", session=session)
    assert "NOTES" not in sent(agent.model.requests[-1])


async def test_the_summary_is_made_of_what_hooks_left():
    def redact(event):
        event.messages = [
            replace(m, content="[hidden]") if m.text.startswith("user3 ") else m
            for m in event.messages
        ]

    agent = compacting(lambda request: "Ok.")
    agent.bus.subscribe(PreReasoningEvent, redact)
    await agent.call("go", session=Session(messages=chat(100)))
    everything = "".join(map(sent, agent.model.requests))
    assert "user2 " in everything and "user3 " not in everything


async def test_a_window_that_was_set_far_too_high_is_recovered_from():
    agent = compacting(lambda request: "Ok.", window=100_000, real_window=4000)
    assert (await agent.call("go", session=Session(messages=chat(60)))).text == "Ok."


async def test_a_context_length_error_is_recovered_from_once(provider):
    too_long = fails(400, "This model's maximum context length is 10 tokens")
    provider.play(too_long, too_long)
    hook = CompactionHook(100_000, model=ScriptedModel(lambda request: "NOTES"))
    async with ReActAgent(model=OpenAIChatModel("m", base_url=provider.url), hooks=[hook]) as agent:
        with pytest.raises(ContextLengthError):
            await agent.call("go", session=Session(messages=chat(60)))
        first, second = (len(request["messages"]) for request in provider.requests)
        assert second < first / 2

        provider.play(too_long, says("Never asked."))
        with pytest.raises(ContextLengthError):  # There is nothing to take out.
            await agent.call("go")


async def test_a_failed_summary_loses_nothing(caplog):
    hook = CompactionHook(8000, model=ScriptedModel(lambda request: ModelError("Down.")))
    agent = ReActAgent(model=ScriptedModel(["Ok."]), hooks=[hook])
    await agent.call("go", session=Session(messages=chat(30)))
    assert len(agent.model.requests[0].messages) == 61
    assert "not summarised: Down." in caplog.text


async def test_typed_output_and_summaries_do_not_disturb_each_other():
    agent = compacting(lambda request: tool_call("final_answer", value=7))
    assert (await agent.call("go", session=Session(messages=chat(100)), output=int)).output == 7
    assert "NOTES" in sent(agent.model.requests[-1])


def fetch_then_answer(request):
    return tool_call("fetch", chars=900) if request.messages[-1].role == "user" else "Ok. " * 150


async def converse(agent, turns=30, **options):
    session = Session()
    for turn in range(turns):
        await agent.call(f"Question {turn}", session=session, **options)
    assert "NOTES" in sent(agent.model.requests[-1])
    return session


@pytest.mark.parametrize("roles", [["tool"], ["assistant"], ["user", "assistant", "tool"]])
async def test_messages_that_a_hook_built_anew_are_compacted_in_pairs(roles):
    def rebuild(event):
        event.messages = [
            Message(m.role, m.content) if m.role in roles else m for m in event.messages
        ]
        event.messages.insert(1, Message("user", "A hook's note."))

    agent = compacting(fetch_then_answer)
    agent.bus.subscribe(PreReasoningEvent, rebuild)
    await converse(agent, 60)
    assert len(sent(agent.model.requests[-1])) < 24_000


async def test_a_provider_that_repeats_its_call_ids_does_not_keep_everything_whole():
    def respond(request):
        turn = fetch_then_answer(request) if BODY.strip() in sent(request) else load_skill("prices")
        return turn if isinstance(turn, str) else replace(turn, id="call_0")

    session = await converse(compacting(respond), 60)
    assert len({result.id for result in results(session)}) == len(results(session))


async def test_a_message_that_is_sent_twice_is_summarised_like_any_other():
    agent, session = compacting(lambda request: "Ok."), Session()
    message = Message("user", "word " * 1500)
    for each in (message, message, message, "And?"):
        await agent.call(each, session=session)
    assert 0 < sum(map(is_summary, agent.model.requests)) < 4


async def test_rewording_a_compacted_message_has_it_summarised_again():
    agent, session = compacting(lambda request: "Ok."), Session(messages=chat(60))
    await agent.call("go", session=session)
    session.messages[0] = replace(session.messages[0], content="[erased]")
    await agent.call("go", session=session)
    assert any("[erased]" in sent(r) and "(none)" in sent(r) for r in agent.model.requests)
