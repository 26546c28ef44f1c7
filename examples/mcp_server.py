"""A tiny MCP server. It speaks stdio, or streamable HTTP on port 8000 with --http."""

import sys

from mcp.server import MCPServer

server = MCPServer("stock", log_level="WARNING")
SHELF = {"bolt": 120, "nut": 45}


@server.tool()
def count(item: str) -> int:
    """How many of an item are in stock."""
    return SHELF.get(item, 0)


@server.tool()
def clear(item: str) -> str:
    """Write off all stock of an item."""
    return f"Wrote off {SHELF.pop(item, 0)}."


if __name__ == "__main__":
    server.run("streamable-http" if "--http" in sys.argv else "stdio")
