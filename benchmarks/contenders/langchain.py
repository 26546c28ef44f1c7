from contextlib import asynccontextmanager

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI
from openai import DefaultAioHttpClient

from benchmarks.contenders._skills import ALL_TOOLS, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, INPUT_TOKENS, OUTPUT_TOKENS, script

_USAGE = {
    "input_tokens": INPUT_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


class InProcess(BaseChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self.bind(tools=[tool.name for tool in tools])

    def _generate(self, *_, **__):
        raise NotImplementedError("This model is async only.")

    async def _agenerate(self, messages, stop=None, run_manager=None, tools=None):
        if call := await _turn(messages, tools):
            calls = [{"id": call.id, "name": call.name, "args": dict(call.arguments)}]
            message = AIMessage("", tool_calls=calls, usage_metadata=_USAGE)
        else:
            message = AIMessage(ANSWER, usage_metadata=_USAGE)
        return ChatResult(generations=[ChatGeneration(message=message)])

    async def _astream(self, messages, stop=None, run_manager=None, tools=None):
        calls = []
        if call := await _turn(messages, tools):
            calls = [{"index": 0, "id": call.id, "name": call.name, "args": call.encoded}]
        else:
            for chunk in CHUNKS:
                yield ChatGenerationChunk(message=AIMessageChunk(chunk))
        yield ChatGenerationChunk(
            message=AIMessageChunk(
                "", tool_call_chunks=calls, usage_metadata=_USAGE, chunk_position="last"
            )
        )


def _turn(messages, tools):
    return script.turn(sum(message.type == "tool" for message in messages), messages, tools)


@asynccontextmanager
async def open_agent(folder, url, aiohttp=False):
    if url:
        http = DefaultAioHttpClient() if aiohttp else None
        model = ChatOpenAI(model="scripted", base_url=url, api_key="none", http_async_client=http)
    else:
        model = InProcess()
    agent = create_agent(model, ALL_TOOLS, system_prompt=read_catalogue(folder))

    async def call(question, deliver):
        state = {"messages": [{"role": "user", "content": question}]}
        if deliver is None:
            return (await agent.ainvoke(state))["messages"][-1].content
        async for message, _ in agent.astream(state, stream_mode="messages"):
            if isinstance(message, AIMessageChunk) and message.content:
                deliver(message.content)
        return None

    yield call
