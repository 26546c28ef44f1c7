from contextlib import asynccontextmanager

from pydantic_ai import Agent, RequestUsage
from pydantic_ai.messages import (
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPart,
)
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.contenders._openai import client
from benchmarks.contenders._skills import ALL_TOOLS, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, INPUT_TOKENS, OUTPUT_TOKENS, script


class InProcess(Model):
    model_name = system = "scripted"

    async def request(self, messages, model_settings, model_request_parameters):
        results = sum(message.parts[0].part_kind == "tool-return" for message in messages)
        call = await script.turn(results, messages, model_request_parameters.function_tools)
        part = ToolCallPart(call.name, call.encoded, call.id) if call else TextPart(ANSWER)
        usage = RequestUsage(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
        return ModelResponse([part], usage=usage)

    @asynccontextmanager
    async def request_stream(self, messages, settings, parameters, run_context=None):
        stream = Stream(parameters)
        stream.whole = await self.request(messages, settings, parameters)
        yield stream


class Stream(StreamedResponse):
    model_name = "scripted"
    provider_name = provider_url = None

    @property
    def timestamp(self):
        return self.whole.timestamp

    async def _get_event_iterator(self):
        self._usage, [part] = self.whole.usage, self.whole.parts
        if isinstance(part, ToolCallPart):
            yield self._parts_manager.handle_part(vendor_part_id=0, part=part)
            return
        for chunk in CHUNKS:
            for event in self._parts_manager.handle_text_delta(vendor_part_id=0, content=chunk):
                yield event


@asynccontextmanager
async def open_agent(folder, url, aiohttp=False):
    if url:
        model = OpenAIChatModel(
            "scripted", provider=OpenAIProvider(openai_client=client(url, aiohttp))
        )
    else:
        model = InProcess()
    agent = Agent(model, instructions=read_catalogue(folder), tools=ALL_TOOLS)

    async def call(question, deliver):
        if deliver is None:
            return (await agent.run(question)).output
        async with agent.iter(question) as run:
            async for node in run:
                if Agent.is_model_request_node(node):
                    async with node.stream(run.ctx) as events:
                        async for event in events:
                            if text := _text_of(event):
                                deliver(text)
        return None

    async with agent:
        yield call


def _text_of(event):
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    return None
