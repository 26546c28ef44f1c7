import asyncio
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentskills import Message, ReActAgent, Toolkit
from agentskills.errors import ConfigurationError, IncompleteStreamError, ModelError
from agentskills.events import ReasoningChunkEvent
from agentskills.messages import ImageBlock
from agentskills.models import ModelRequest, OpenAIChatModel
from agentskills.models._sse import SSEDecoder
from tests.support.provider import DONE, Provider, Response, calls, chunk, fails, says

HELLO = ModelRequest([Message("user", "Hello")])


@pytest.fixture
async def model(provider):
    async with OpenAIChatModel("m", base_url=provider.url) as model:
        yield model


async def test_connections_are_reused(provider, model):
    provider.play(*[says("ok")] * 5)
    for _ in range(5):
        await model.generate(HELLO)
    assert len(provider.connections) == 1


async def test_a_large_request_arrives_whole_and_states_its_length(provider, model):
    texts = ["é" * size for size in (10, 700_000, 90_000, 90_000, 1)]
    provider.play(says("ok"))
    await model.generate(ModelRequest([Message("user", text) for text in texts]))
    assert [message["content"] for message in provider.requests[0]["messages"]] == texts
    assert "Transfer-Encoding" not in provider.headers[0]  # Some gateways refuse a chunked request.


def test_one_agent_works_in_several_loops_without_being_closed(provider):
    provider.play(says("one"), says("two"))
    agent = ReActAgent(model=OpenAIChatModel("m", base_url=provider.url))
    assert [asyncio.run(agent.call("go")).text for _ in range(2)] == ["one", "two"]


@given(st.lists(st.text(), max_size=5), st.sampled_from(["\n", "\r\n"]), st.integers(1, 40))
def test_events_survive_any_split(texts, newline, size):
    events = [f": ping\n\nevent: x\ndata:{json.dumps(t, ensure_ascii=False)}\n\n" for t in texts]
    data = "".join(events).replace("\n", newline).encode()
    decoder = SSEDecoder()
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    assert [payload for piece in pieces for payload in decoder.feed(piece)] == texts


async def test_a_slow_listener_is_not_an_idle_model(provider):
    provider.play(says("a", "b"))
    async with ReActAgent(
        model=OpenAIChatModel("m", base_url=provider.url, idle_timeout=0.5)
    ) as agent:
        agent.bus.subscribe(ReasoningChunkEvent, lambda event: asyncio.sleep(0.4))
        assert (await agent.call("go")).text == "ab"


async def test_a_listeners_own_model_error_is_not_retried_or_reworded(provider, model):
    async def listener(text, thinking):
        raise ModelError("From the moderation model.", retryable=True)

    provider.play(says("a"), says("b"))
    with pytest.raises(ModelError, match=r"^From the moderation model\.$"):
        await model.generate(HELLO, listener)


async def test_a_server_that_ignores_stream_still_works(provider, model):
    body = {"choices": [{"message": {"content": "Whole."}, "finish_reason": "stop"}]}
    provider.play(
        Response([json.dumps(body).encode()], headers={"Content-Type": "application/json"})
    )
    assert (await model.generate(HELLO)).content[0].text == "Whole."


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response([b"<html>Log in</html>"], headers={"Content-Type": "text/html"}), "not JSON"),
        (Response([b"data: [1]\n\n"]), "unknown format"),
        (Response([chunk({"content": 5})]), "unknown format"),
        (Response([b"data: " + b"x" * 2**20] * 17), "over 16 MiB"),
        (fails(429, "insufficient_quota"), "quota"),
    ],
)
async def test_unusable_responses_fail_at_once(provider, model, response, message):
    provider.play(response)
    with pytest.raises(ModelError, match=message):
        await model.generate(HELLO)
    assert len(provider.requests) == 1


async def test_a_server_that_is_down_is_named(waits):
    with Provider() as gone:
        pass
    async with OpenAIChatModel("m", base_url=gone.url) as model:
        with pytest.raises(
            ModelError, match=f"could not be reached at 127.0.0.1:{gone.server_port}"
        ):
            await model.generate(HELLO)
    assert len(waits) == 3


async def test_openrouter_reasoning_details_are_joined_and_sent_back(provider, model):
    first = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "xyz"}
    details = [{**first, "text": "Let me "}, {**first, "text": "see.", "signature": "s"}, sealed]
    pieces = [chunk({"reasoning_details": [detail]}) for detail in details]
    provider.play(Response([*pieces, chunk({"content": "Hi"}, "stop"), DONE]), says("ok"))
    response = await model.generate(HELLO)
    await model.generate(ModelRequest([Message("assistant", response.content)]))
    assert provider.requests[1]["messages"][0]["reasoning_details"] == [
        {**first, "text": "Let me see.", "signature": "s"},
        sealed,
    ]


async def test_a_tools_images_and_undecodable_names_can_be_sent(provider, model):
    def shoot():
        return ImageBlock("https://example.com/a.png")

    provider.play(calls("shoot"), says("ok"))
    await ReActAgent(model=model, toolkit=Toolkit([shoot])).call("caf\udce9.txt")
    first, _, result, pictures = provider.requests[1]["messages"]
    assert (first["content"], result["content"]) == ("caf?.txt", "(The images follow.)")
    assert pictures["content"][1]["image_url"] == {"url": "https://example.com/a.png"}


@pytest.mark.parametrize(("name", "marked"), [("gpt", False), ("anthropic/claude-x", True)])
async def test_only_models_that_need_cache_markers_get_them(provider, name, marked):
    provider.play(says("ok"))
    async with OpenAIChatModel(name, base_url=provider.url) as model:
        await model.generate(HELLO)
    assert ("cache_control" in str(provider.requests[0])) is marked


async def test_openais_key_goes_only_where_the_environment_points(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " sk-from-env\n")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1/")
    provider.play(says("a"), says("b"))
    for base_url in (None, f"{provider.url}/other/chat/completions?v=2"):
        async with OpenAIChatModel("m", base_url=base_url) as model:
            await model.generate(HELLO)
    assert [headers["Authorization"] for headers in provider.headers] == [
        "Bearer sk-from-env",
        None,
    ]
    assert provider.paths == ["/v1/chat/completions", "/other/chat/completions?v=2"]


@pytest.mark.parametrize("base_url", ["localhost:8000", "http://", "http://h:x", "http://u:pw@h"])
def test_an_unusable_address_is_refused(base_url):
    with pytest.raises(ConfigurationError, match="base_url must look like"):
        OpenAIChatModel("m", base_url=base_url)


async def test_closing_a_shared_model_lets_a_running_answer_finish(provider, model):
    async def close_meanwhile(text, thinking):
        await model.aclose()

    provider.play(says(*["x" * 100_000] * 50))
    assert len((await model.generate(HELLO, close_meanwhile)).content[0].text) == 5_000_000


async def test_other_servers_words_for_an_unfinished_answer(provider, model):
    provider.play(
        *(Response([chunk({"content": "1"}, why), DONE]) for why in ("MAX_TOKENS", "abort"))
    )
    assert (await model.generate(HELLO)).stop_reason == "max_tokens"
    with pytest.raises(IncompleteStreamError):
        await model.generate(HELLO)


async def test_keys_in_headers_and_in_the_query_are_hidden_too(provider):
    provider.play(fails(401, "Bad: key-in-header, key-in-query"))
    headers, url = {"X-Auth": "Bearer key-in-header"}, f"{provider.url}?key=key-in-query&v=1"
    async with OpenAIChatModel("m", base_url=url, headers=headers) as model:
        with pytest.raises(ModelError, match=r"Bad: \[hidden\], \[hidden\]"):
            await model.generate(HELLO)


async def test_a_request_with_many_images_is_encoded_off_the_loop(provider, model):
    images = [ImageBlock.from_bytes(bytes([n]) * 300_000, "image/png") for n in range(4)]
    encode, threads = model._encode, []
    model._encode = lambda request: threads.append(threading.current_thread()) or encode(request)
    provider.play(says("ok"), says("ok"))
    await model.generate(ModelRequest([Message("user", images)]))
    await model.generate(HELLO)
    [sent] = provider.requests[0]["messages"]
    assert [part["image_url"]["url"] for part in sent["content"]] == [i.url for i in images]
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


async def test_so_is_a_long_history_until_it_has_been_sent_once(provider, model):
    history = [Message(role, "Hi.") for _ in range(1000) for role in ("assistant", "user")]
    encode, threads = model._encode, []
    model._encode = lambda request: threads.append(threading.current_thread()) or encode(request)
    provider.play(says("ok"), says("ok"))
    for _ in "ab":
        await model.generate(ModelRequest(history))
    assert [thread is threading.main_thread() for thread in threads] == [False, True]
