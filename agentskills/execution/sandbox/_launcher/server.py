"""Takes jobs from the host, as descriptors.

Each is a control socket, stdout and stderr, and perhaps a courier: a
socket through which to send the host the listeners on the command's own loopback.

The host writes one line of JSON to the control socket, and reads back the exit status or an error.
"""

import gc
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import NoReturn

from . import computer, namespaces, private_system
from .disk import Disk
from .supervisor import describe, supervise


def main() -> NoReturn:
    jobs = socket.socket(fileno=int(sys.argv[2]))
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Process 1 receives the signals that it handles.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So the kernel reaps the supervisors.
    gc.freeze()  # Else a collection in a child copies every page.
    while 0 not in select.select([0, jobs.fileno()], [], [])[0]:
        message, descriptors, _, _ = socket.recv_fds(jobs, 1, 4)
        if not message:
            break
        with suppress(OSError):  # Out of processes: the host sees its socket close.
            if os.fork() == 0:
                jobs.close()
                _serve(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
    jobs.close()
    with suppress(ChildProcessError):
        os.wait()  # With SIGCHLD ignored, this waits for all of them.
    os._exit(0)


def _serve(control: int, stdout: int, stderr: int, courier: int | None = None) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for target, source in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
            os.dup2(source, target)
            os.close(source)
        host = socket.socket(fileno=control)
        host.set_inheritable(False)
        try:
            report = _run(host, courier)
        except Exception as error:
            report = describe(error)
        host.sendall(report.encode(errors="replace"))
        # The host need not wait while the kernel takes this process and its namespaces down.
        host.shutdown(socket.SHUT_WR)
        os.closerange(1, 3)
    finally:
        os._exit(0)


def _run(host: socket.socket, courier: int | None) -> str:
    with host.makefile("rb") as lines:
        job = json.loads(lines.readline())
    job["courier"] = courier
    if courier is not None:
        os.set_inheritable(courier, False)
    has_loopback = not job["network"] and (job.get("namespaces") or job.get("bubblewrap"))
    if job["needs_loopback"] and not has_loopback:
        raise OSError("This command has no loopback of its own, on which the host could answer.")
    if job["is_computer"]:
        computer.keep(job, host)
        return "0"
    disk = Disk(job["metered"], job["disk_bytes"])  # Before any mount changes what paths mean.
    if job.get("namespaces"):
        namespaces.enter(job["network"])
        if init := os.fork():
            os.closerange(1, 3)
            os.waitpid(init, 0)
            return ""  # Process 1 has sent the report itself.
        (private_system.build if job["mounts"] else namespaces.arrange_mounts)(job)
    return str(supervise(job, host, disk))
