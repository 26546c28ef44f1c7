"""Runs one contender's app under uvicorn, on a socket that it inherits.

Every contender gets the event loop and the collector's settings of `agentskills serve`.
"""

import importlib
import runpy
import socket
import sys

import uvicorn

from benchmarks.roster import ROOT
from benchmarks.worker import keep_to_loopback

# By its path, since a peer's environment cannot import the package.
_SERVICE = runpy.run_path(ROOT / "agentskills/cli/_event_loop.py")


async def _serve(module, descriptor, *arguments):
    keep_to_loopback()
    async with importlib.import_module(module).open_app(*arguments) as app:
        config = uvicorn.Config(app, log_level="warning", timeout_keep_alive=600)
        _SERVICE["tune_collector"]()
        await uvicorn.Server(config).serve([socket.socket(fileno=int(descriptor))])


if __name__ == "__main__":
    _SERVICE["run_service"](_serve(*sys.argv[1:]))
