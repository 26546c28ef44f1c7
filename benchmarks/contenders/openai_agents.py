from contextlib import asynccontextmanager

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    RunConfig,
    Runner,
    Usage,
    function_tool,
)
from openai.types import responses

from benchmarks.contenders._openai import client
from benchmarks.contenders._skills import ALL_TOOLS, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, INPUT_TOKENS, OUTPUT_TOKENS, script


class InProcess(Model):
    async def get_response(self, system_instructions, input, model_settings, tools, *_, **__):
        results = sum(item.get("type") == "function_call_output" for item in input)
        if call := await script.turn(results, system_instructions, input, tools):
            item = responses.ResponseFunctionToolCall(
                type="function_call", call_id=call.id, name=call.name, arguments=call.encoded
            )
        else:
            text = responses.ResponseOutputText(type="output_text", text=ANSWER, annotations=[])
            item = responses.ResponseOutputMessage(
                type="message", id="1", role="assistant", status="completed", content=[text]
            )
        usage = Usage(requests=1, input_tokens=INPUT_TOKENS, output_tokens=OUTPUT_TOKENS)
        return ModelResponse([item], usage, response_id=None)

    async def stream_response(self, *request, **_):
        output = (await self.get_response(*request)).output
        for number, chunk in enumerate(CHUNKS if output[0].type == "message" else ()):
            yield responses.ResponseTextDeltaEvent(
                type="response.output_text.delta",
                delta=chunk,
                item_id="1",
                output_index=0,
                content_index=0,
                sequence_number=number,
                logprobs=[],
            )
        response = responses.Response(
            id="1",
            object="response",
            created_at=0,
            model="scripted",
            output=output,
            tools=[],
            tool_choice="auto",
            parallel_tool_calls=False,
        )
        yield responses.ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=len(CHUNKS)
        )


@asynccontextmanager
async def open_agent(folder, url, aiohttp=False):
    model = OpenAIChatCompletionsModel("scripted", client(url, aiohttp)) if url else InProcess()
    tools = [function_tool(function) for function in ALL_TOOLS]
    agent = Agent("Assistant", instructions=read_catalogue(folder), model=model, tools=tools)
    config = RunConfig(tracing_disabled=True)

    async def call(question, deliver):
        if deliver is None:
            return (await Runner.run(agent, question, run_config=config)).final_output
        async for event in Runner.run_streamed(agent, question, run_config=config).stream_events():
            raw = event.type == "raw_response_event"
            if raw and event.data.type == "response.output_text.delta" and event.data.delta:
                deliver(event.data.delta)
        return None

    yield call
