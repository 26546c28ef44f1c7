import socket
import subprocess
import sys

import pytest

from agentskills import ReActAgent
from agentskills.testing import ScriptedModel
from agentskills.tools import MCPServer
from tests.support.helpers import ROOT, results

SDK_SERVER = str(ROOT / "tests/support/mcp_sdk_server.py")
PLAIN_SERVER = str(ROOT / "tests/support/mcp_plain_server.py")


def plain(*names, **options):
    return MCPServer([sys.executable, PLAIN_SERVER, *names], **options)


def agent_for(toolkit, script):
    return ReActAgent(model=ScriptedModel(script), toolkit=toolkit)


async def run(toolkit, *calls):
    """The results of these tool calls, made together in one response."""
    return results(await agent_for(toolkit, [calls, "Done."]).call("Go."))


class HTTPServer:
    """The SDK's server as a process, which can be started again on the same port."""

    def __init__(self, mode):
        self.mode, self.port, self.process = mode, 0, None
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def start(self):
        self.stop()
        with socket.create_server(("127.0.0.1", self.port), backlog=256) as listener:
            self.port, fd = listener.getsockname()[1], listener.fileno()
            command = [sys.executable, SDK_SERVER, self.mode, str(fd)]
            self.process = subprocess.Popen(command, pass_fds=[fd])

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()


@pytest.fixture(params=["stdio", "http", "old-http"])
def served(request):
    """A source for the SDK's server, and its process if that is ours to run."""
    if request.param == "stdio":
        yield MCPServer([sys.executable, SDK_SERVER], connect_timeout=100), None
        return
    http = HTTPServer(request.param)
    try:
        headers = {"Authorization": "Bearer open-sesame\n"}  # As read from a file.
        yield MCPServer(http.url, headers=headers, connect_timeout=100), http
    finally:
        http.stop()
