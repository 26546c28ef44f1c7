from contextlib import asynccontextmanager

from strands import Agent, tool
from strands.models import Model
from strands.models.openai import OpenAIModel

from benchmarks.contenders._openai import client
from benchmarks.contenders._skills import ALL_TOOLS, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, INPUT_TOKENS, OUTPUT_TOKENS, script


class InProcess(Model):
    """The interface can only stream, so a whole answer is a stream of one piece."""

    update_config = structured_output = None

    def __init__(self, pieces):
        self._pieces = pieces

    def get_config(self):
        return {}

    async def stream(self, messages, tool_specs=None, system_prompt=None, **_):
        results = sum("toolResult" in message["content"][0] for message in messages)
        call = await script.turn(results, system_prompt, messages, tool_specs)
        yield {"messageStart": {"role": "assistant"}}
        if call:
            start = {"toolUse": {"toolUseId": call.id, "name": call.name}}
            yield {"contentBlockStart": {"start": start}}
            yield {"contentBlockDelta": {"delta": {"toolUse": {"input": call.encoded}}}}
        else:
            for piece in self._pieces:
                yield {"contentBlockDelta": {"delta": {"text": piece}}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if call else "end_turn"}}
        usage = {
            "inputTokens": INPUT_TOKENS,
            "outputTokens": OUTPUT_TOKENS,
            "totalTokens": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        yield {"metadata": {"usage": usage, "metrics": {"latencyMs": 0}}}


@asynccontextmanager
async def open_agent(folder, url, aiohttp=False):
    if url:  # Without a client of ours, it would open one for each request.
        whole = streaming = OpenAIModel(client(url, aiohttp), model_id="m")
    else:
        whole, streaming = InProcess([ANSWER]), InProcess(CHUNKS)
    shared = {
        "system_prompt": read_catalogue(folder),
        "tools": [tool(function) for function in ALL_TOOLS],
        "callback_handler": None,
    }

    # An agent holds its conversation, so each call needs its own.
    async def call(question, deliver):
        if deliver is None:
            result = await Agent(whole, **shared).invoke_async(question)
            return result.message["content"][0]["text"]
        async for event in Agent(streaming, **shared).stream_async(question):
            if text := event.get("data"):
                deliver(text)
        return None

    yield call
