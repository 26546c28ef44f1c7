"""A server on the official SDK. Arguments: none for stdio, or `http|old-http SOCKET_FD`."""

import asyncio
import os
import signal
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("test", log_level="CRITICAL")
MODE = sys.argv[1] if sys.argv[1:] else "stdio"
arrived = []


@server.tool()
async def pid() -> int:
    return os.getpid()


@server.tool()
async def meet(name: str, of: int) -> str:
    """Answers only once `of` calls are running together."""
    arrived.append(name)
    while len(arrived) < of:
        await asyncio.sleep(0.01)
    return name


@server.tool()
async def work(ctx: Context) -> list:
    await ctx.report_progress(1, 2, "half")
    await ctx.report_progress(2)
    return ["done", Image(data=b"png" * 500_000, format="png")]


@server.tool()
async def fail() -> str:
    raise ToolError("Out of stock.")


@server.tool()
async def hang(note: str, ctx: Context) -> None:
    try:
        await ctx.report_progress(0)
        await asyncio.Event().wait()
    finally:
        Path(note).write_text("cancelled")


@server.tool()
async def die(note: str) -> None:
    with open(note, "a") as file:
        file.write("ran\n")
    os.kill(os.getpid(), signal.SIGKILL)


@server.tool()
async def grow(ctx: Context) -> None:
    server.add_tool(lambda: "new", name="grown")
    await (ctx.session.send_tool_list_changed() if "old" in MODE else ctx.notify_tools_changed())


def guarded(app):
    async def guard(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        if scope["type"] == "http" and headers.get(b"authorization") != b"Bearer open-sesame":
            status = 401
        elif "old" in MODE and headers.get(b"mcp-protocol-version", b"") >= b"2026":
            status = 400
        else:
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": status})
        return await send({"type": "http.response.body"})

    return guard


if MODE == "stdio":
    server.run()
else:
    config = uvicorn.Config(guarded(server.streamable_http_app()), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[2]))])
