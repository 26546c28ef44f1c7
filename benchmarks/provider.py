"""The scripted provider. It runs in a process of its own, on loopback."""

import asyncio
import json
import re
import socket
import subprocess
import sys
from collections import deque
from contextlib import contextmanager, suppress

from benchmarks.provider_events import anthropic_stream, fragments, responses_stream
from benchmarks.roster import ROOT
from benchmarks.scenario import CHUNKS, INPUT_TOKENS, LOADS, OUTPUT_TOKENS, WEATHER, ToolCall

BRIEF = "brief"
"""The model of this name answers at once, in one chunk."""
STEPPING = "stepping"
"""The model of this name calls `read_report` for as long as it may."""
_PACE = re.compile(r"Pause for ([\d.]+) s\.")


@contextmanager
def scripted_server():
    """Yields the base URL. `GET {url}/seen` returns, and forgets, the last few requests."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", "benchmarks.provider", str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], cwd=ROOT) as server:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
            finally:
                server.kill()


def _stream(deltas, finish_reason):
    """A response with every field that OpenAI sends."""

    def event(choices, usage=None):
        chunk = {
            "id": f"chatcmpl-{hash(str(deltas[:1])) % 10**18:029}",
            "object": "chat.completion.chunk",
            "created": 1_790_000_000,
            "model": "scripted",
            "service_tier": "default",
            "system_fingerprint": "fp_0123456789",
            "choices": choices,
            "usage": usage,
        }
        return f"data: {json.dumps(chunk, separators=(',', ':'))}\n\n"

    def choice(delta, reason=None):
        return event([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}])

    usage = {
        "prompt_tokens": INPUT_TOKENS,
        "completion_tokens": OUTPUT_TOKENS,
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    }
    opening = choice({"role": "assistant", "content": "", "refusal": None})
    closing = [choice({}, finish_reason), event([], usage), "data: [DONE]\n\n"]
    return "".join([opening, *map(choice, deltas), *closing]).encode()


def _tool_stream(call):
    named = {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}}
    parts = [{"function": {"arguments": fragment}} for fragment in fragments(call)]
    deltas = [{"tool_calls": [{"index": 0, **part}]} for part in (named, *parts)]
    return _stream(deltas, "tool_calls")


def _serve(listener):
    from aiohttp import web

    loads = {name: _tool_stream(call) for name, call in LOADS.items()}
    later = [_tool_stream(WEATHER), _stream([{"content": chunk} for chunk in CHUNKS], "stop")]
    brief = _stream([{"content": "Done."}], "stop")
    seen = deque(maxlen=4)

    def response_to(body):
        if body["model"] == BRIEF:
            return brief
        if body["model"] == STEPPING:
            call = ToolCall(f"call_{len(body['messages'])}", "read_report", {}, "{}")
            return brief if body.get("tool_choice") == "none" else _tool_stream(call)
        if results := sum(message["role"] == "tool" for message in body["messages"]):
            return later[results - 1]
        offered = {tool["function"]["name"] for tool in body["tools"]}
        return next(stream for name, stream in loads.items() if name in offered)

    async def complete(request):
        seen.append(text := await request.text())
        stream = response_to(json.loads(text))
        if stream is later[-1] and (pace := _PACE.search(text)):
            return await trickle(request, stream, float(pace[1]))
        return web.Response(body=stream, content_type="text/event-stream")

    async def trickle(request, stream, seconds):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        opening, *events = re.findall(rb".*\n\n", stream)
        with suppress(ConnectionError):
            await response.prepare(request)
            await response.write(opening)
            for event in events[: len(CHUNKS)]:
                await response.write(event)
                await asyncio.sleep(seconds)
            await response.write_eof(b"".join(events[len(CHUNKS) :]))
        return response

    def route(path, stream, result_type):
        first = {name: stream(call) for name, call in LOADS.items()}
        following = [stream(WEATHER), stream()]

        async def answer(request):
            seen.append(text := await request.text())
            offered = {tool["name"] for tool in json.loads(text)["tools"]}
            streams = [next(first[name] for name in first if name in offered), *following]
            body = streams[text.count(f'"{result_type}"')]
            return web.Response(body=body, content_type="text/event-stream")

        return web.post(path, answer)

    async def hand_over(request):
        response = web.json_response(list(seen))
        seen.clear()
        return response

    app = web.Application(client_max_size=64 * 2**20)
    app.add_routes([web.post("/v1/chat/completions", complete), web.get("/v1/seen", hand_over)])
    app.add_routes([route("/v1/messages", anthropic_stream, "tool_result")])
    app.add_routes([route("/v1/responses", responses_stream, "function_call_output")])
    web.run_app(app, sock=listener, print=None, access_log=None)


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])))
