from contextlib import asynccontextmanager
from uuid import uuid4

from agno.agent import Agent
from agno.metrics import MessageMetrics
from agno.models.base import Model
from agno.models.openai import OpenAIChat
from agno.models.response import ModelResponse
from agno.run.agent import RunContentEvent

from benchmarks.contenders._openai import client
from benchmarks.contenders._skills import ALL_TOOLS, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, INPUT_TOKENS, OUTPUT_TOKENS, script


class InProcess(Model):
    invoke = invoke_stream = _parse_provider_response = _parse_provider_response_delta = None

    async def ainvoke(self, messages, tools=None, **_):
        results = sum(message.role == "tool" for message in messages)
        usage = MessageMetrics(input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
        if call := await script.turn(results, messages, tools):
            function = {"name": call.name, "arguments": call.encoded}
            calls = [{"id": call.id, "type": "function", "function": function}]
            return ModelResponse(role="assistant", tool_calls=calls, response_usage=usage)
        return ModelResponse(role="assistant", content=ANSWER, response_usage=usage)

    async def ainvoke_stream(self, **request):
        response = await self.ainvoke(**request)
        if response.content:
            for chunk in CHUNKS:
                yield ModelResponse(content=chunk)
            response.content = None
        yield response


@asynccontextmanager
async def open_agent(folder, url, aiohttp=False):
    if url:
        # Left to itself, it makes its client at the first call.
        ready_made = client(url, aiohttp) if aiohttp else None
        model = OpenAIChat("scripted", base_url=url, api_key="none", async_client=ready_made)
    else:
        model = InProcess("scripted")
    agent = Agent(
        model=model,
        system_message=read_catalogue(folder),
        resolve_in_context=False,
        tools=ALL_TOOLS,  # Quicker than with its decorator.
        telemetry=False,
    )

    async def call(question, deliver):
        if deliver is None:
            return (await agent.arun(question, session_id=uuid4().hex)).content
        async for event in agent.arun(question, session_id=uuid4().hex, stream=True):
            if isinstance(event, RunContentEvent) and event.content:
                deliver(event.content)
        return None

    yield call
