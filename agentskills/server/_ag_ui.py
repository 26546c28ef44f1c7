"""AG-UI over server-sent events. The history is the store's: a client's copy is never believed."""

import json
import secrets
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import takewhile
from typing import Any

from ag_ui import core as ui
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from agentskills import events as ours
from agentskills.agent import Reply
from agentskills.errors import SessionNotFoundError
from agentskills.messages import Message
from agentskills.server._service import Service, check_id, when_free
from agentskills.server._sse import CallResponse, Events
from agentskills.sessions import ApprovalRequest

_DECISION_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}


async def run_agent(service: Service, request: Request, user: str) -> Response:
    run = await service.parse(request, ui.RunAgentInput)
    given: dict[str, Any] = {
        "session_id": check_id(run.thread_id),
        "user_id": user,
        "deps": request,
    }
    if run.resume:
        given["decisions"] = {entry.interrupt_id: _approves(entry) for entry in run.resume}
    else:
        given["message"] = await _new_messages(service, run, user)

    async def work(out: Events) -> None:
        translator = _Translator()
        ids: dict[str, Any] = {"thread_id": run.thread_id, "run_id": run.run_id}
        with service.turn(user):
            async with AsyncExitStack() as stack:
                events = await when_free(
                    lambda: stack.enter_async_context(service.agent.stream(**given))
                )
                await _send(out, ui.RunStartedEvent(**ids))
                async for event in events:
                    for translated in translator.translate(event):
                        await _send(out, translated)
        # Only now is the session saved and free for the next run.
        await _send(out, ui.RunFinishedEvent(**ids, **_ending(events.reply)))

    return CallResponse(work, lambda out, text: _send(out, ui.RunErrorEvent(message=text)))


async def _send(out: Events, event: ui.BaseEvent) -> None:
    # Not pydantic's own JSON, which refuses the half characters that a file name can hold.
    fields = event.model_dump(by_alias=True, exclude_none=True)
    await out.send(json.dumps(fields, ensure_ascii=False, separators=(",", ":")))


async def _new_messages(service: Service, run: ui.RunAgentInput, user: str) -> list[Message]:
    trailing = list(takewhile(lambda m: isinstance(m, ui.UserMessage), reversed(run.messages)))
    if not trailing:
        raise HTTPException(400, "The last message must be the user's.")
    *earlier, last = [Message("user", _text_of(m.content), id=m.id) for m in reversed(trailing)]
    if earlier:  # They may be from runs that were stopped before any answer.
        with suppress(SessionNotFoundError):
            stored = {
                message.id for message in (await service.store.load(run.thread_id, user)).messages
            }
            earlier = [message for message in earlier if message.id not in stored]
    return [*earlier, last]


def _text_of(content: Any) -> str:
    parts = [content] if isinstance(content, str) else [getattr(p, "text", None) for p in content]
    if None in parts or not (text := "\n\n".join(filter(None, parts))).strip():
        raise HTTPException(400, "A message is text, and not blank. Upload files to the session.")
    return text


def _approves(entry: ui.ResumeEntry) -> bool:
    answer = entry.payload.get("approved") if isinstance(entry.payload, dict) else entry.payload
    return entry.status == "resolved" and answer is True


def _ending(reply: Reply) -> dict[str, Any]:
    if reply.pending:
        return {
            "outcome": ui.RunFinishedInterruptOutcome(
                interrupts=list(map(_interrupt, reply.pending))
            )
        }
    return {"result": {"text": reply.text, "stopReason": reply.stop_reason}}


def _interrupt(request: ApprovalRequest) -> ui.Interrupt:
    return ui.Interrupt(
        id=request.id,
        reason="tool_call",
        message=request.reason or f"Allow {request.tool_name}?",
        tool_call_id=request.tool_call_id,
        response_schema=_DECISION_SCHEMA,
        metadata={"toolName": request.tool_name, "arguments": request.arguments},
    )


class _Translator:
    def __init__(self) -> None:
        self._message_id = ""
        self._has_text = False

    def translate(self, event: ours.Event) -> Iterator[ui.BaseEvent]:
        match event:
            case ours.ReasoningChunkEvent(text=text) if text:
                yield from self._text(text)
            case ours.PreReasoningEvent() | ours.PreActingEvent():
                self._message_id, self._has_text = secrets.token_hex(12), False
            case ours.PostReasoningEvent(message=message):
                if self._has_text:
                    yield ui.TextMessageEndEvent(message_id=self._message_id)
                yield from self._tool_calls(message)
            case ours.SkillActivatedEvent(skill=skill):
                yield ui.CustomEvent(name="skill_activated", value={"name": skill.name})
            case ours.ActingChunkEvent(tool_call=call):
                output = {"toolCallId": call.id, "channel": event.channel, "text": event.text}
                yield ui.CustomEvent(name="tool_output", value=output)
            case ours.PostActingEvent(tool_call=call, result=result):
                yield ui.ToolCallResultEvent(
                    message_id=secrets.token_hex(12),
                    tool_call_id=call.id,
                    content=result.text,
                    metadata={"isError": result.is_error},
                )
            case ours.PostCallEvent(message=message) if message.text and not self._has_text:
                self._message_id = message.id  # A hook wrote it, so it was never streamed.
                yield from self._text(message.text)
                yield ui.TextMessageEndEvent(message_id=message.id)

    def _text(self, text: str) -> Iterator[ui.BaseEvent]:
        if not self._has_text:
            self._has_text = True
            yield ui.TextMessageStartEvent(message_id=self._message_id, role="assistant")
        yield ui.TextMessageContentEvent(message_id=self._message_id, delta=text)

    def _tool_calls(self, message: Message) -> Iterator[ui.BaseEvent]:
        for call in message.tool_calls:
            yield ui.ToolCallStartEvent(
                tool_call_id=call.id, tool_call_name=call.name, parent_message_id=self._message_id
            )
            arguments = json.dumps(dict(call.arguments), ensure_ascii=False)
            yield ui.ToolCallArgsEvent(tool_call_id=call.id, delta=arguments)
            yield ui.ToolCallEndEvent(tool_call_id=call.id)
