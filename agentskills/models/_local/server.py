"""llama.cpp's server as a program: one line of settings in, one line with its address out.

As a process of its own it can be cancelled in mid-download, which a thread cannot, and a crash in
native code does not take the host along.
"""

import json
import os
import sys
import threading
from typing import Any, NoReturn


def main() -> None:
    settings = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent).start()
    report = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    _silence(sys.stdout.fileno())
    try:
        server = _start(settings)
    except Exception as error:
        print(json.dumps({"error": str(error)}), file=report, flush=True)
    else:
        print(json.dumps({"address": server.listening_address}), file=report, flush=True)
    threading.Event().wait()


def _start(settings: dict[str, Any]) -> Any:
    import xllamacpp

    from agentskills.models._local.weights import find_weights

    path = find_weights(settings["name"])
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ValueError(f"{path} is not a GGUF file")
    _silence(sys.stderr.fileno())  # The progress bars are done, and llama.cpp's log is noise.
    params = xllamacpp.CommonParams()
    params.model.path = str(path)
    params.n_ctx = settings["context_size"]
    params.hostnames = ["127.0.0.1"]
    params.api_keys = [settings["api_key"]]
    params.ui = False
    params.cache_ram_mib = 1024  # For prompts that it has read; by default it takes far more.
    if settings["chat_template"]:
        params.chat_template = settings["chat_template"]
    if settings["threads"]:
        params.cpuparams.n_threads = params.cpuparams_batch.n_threads = settings["threads"]
    return xllamacpp.Server(params)


def _silence(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _exit_with_parent() -> NoReturn:
    sys.stdin.read()
    os._exit(0)


if __name__ == "__main__":
    main()
