from contextlib import asynccontextmanager

from agentscope.agent import Agent, InjectionConfig
from agentscope.credential import OpenAICredential
from agentscope.event import TextBlockDeltaEvent
from agentscope.formatter import OpenAIChatFormatter
from agentscope.message import TextBlock, ToolCallBlock, UserMsg
from agentscope.model import ChatModelBase, ChatResponse, ChatUsage, OpenAIChatModel
from agentscope.permission import PermissionBehavior, PermissionDecision
from agentscope.tool import FunctionTool, Toolkit
from openai import DefaultAioHttpClient

from benchmarks.contenders._skills import ALL_TOOLS, read_catalogue
from benchmarks.scenario import ANSWER, CHUNKS, INPUT_TOKENS, OUTPUT_TOKENS, script


class InProcess(ChatModelBase):
    formatter = OpenAIChatFormatter()  # Only asked which media it takes.

    def __init__(self, stream):
        super().__init__(None, "scripted", None, stream=stream)

    async def _call_api(self, model_name, messages, tools=None, **_):
        results = sum(block.type == "tool_result" for each in messages for block in each.content)
        if call := await script.turn(results, messages, tools):
            block = ToolCallBlock(id=call.id, name=call.name, input=call.encoded)
        else:
            block = TextBlock(id="text", text=ANSWER)
        whole = ChatResponse([block], True, usage=ChatUsage(INPUT_TOKENS, OUTPUT_TOKENS, 0))
        return self._chunks(whole) if self.stream and not call else whole

    async def _chunks(self, whole):
        for chunk in CHUNKS:
            block = TextBlock(id="text", text=chunk)
            yield ChatResponse([block], False, id=whole.id, created_at=whole.created_at)
        yield whole


@asynccontextmanager
async def open_agent(folder, url, aiohttp=False):
    if url:
        credential = OpenAICredential(api_key="none", base_url=url)
        http = {"http_client": DefaultAioHttpClient()} if aiohttp else {}
        whole = streaming = OpenAIChatModel(credential, "scripted", client_kwargs=http)
    else:
        whole, streaming = InProcess(stream=False), InProcess(stream=True)
    allowed = PermissionDecision(behavior=PermissionBehavior.ALLOW, message="Allowed.")
    shared = {
        "name": "Assistant",
        "system_prompt": read_catalogue(folder),
        "toolkit": Toolkit([FunctionTool(each, permission=allowed) for each in ALL_TOOLS]),
        "injection_config": InjectionConfig(inject_runtime_state=False),
    }

    # An agent holds its conversation, so each call needs its own.
    async def call(question, deliver):
        message = UserMsg("user", question)
        if deliver is None:
            return (await Agent(model=whole, **shared).reply(message)).get_text_content()
        async for event in Agent(model=streaming, **shared).reply_stream(message):
            if isinstance(event, TextBlockDeltaEvent) and event.delta:
                deliver(event.delta)
        return None

    yield call
