"""What a script might do to a canary through a descriptor that it is allowed to hold."""

import signal
import subprocess
import sys

from tests.support.helpers import unavailable

SET_FLAG = """
import fcntl, os, struct, sys
GET_FLAGS, SET_FLAGS, NO_DUMP = 0x80086601, 0x40086602, 0x40
file = os.open(sys.argv[1], os.O_RDONLY)
def flags():
    return struct.unpack("i", fcntl.ioctl(file, GET_FLAGS, bytes(8))[:4])[0]
before = flags()
try:
    fcntl.ioctl(file, SET_FLAGS, struct.pack("ii", before ^ NO_DUMP, 0))
except OSError:
    pass
print("same" if flags() == before else "changed")
"""
SIGNAL_AS_OWNER = """
import fcntl, os, sys
reading, writing = os.pipe()
try:
    fcntl.fcntl(reading, fcntl.F_SETOWN, int(sys.argv[1]))
    fcntl.fcntl(reading, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writing, b"x")
except OSError:
    pass
print("tried")
"""


def unsandboxed(source, argument):
    command = [sys.executable, "-c", source, str(argument)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


async def test_a_script_cannot_change_the_flags_of_a_file_it_may_read(desk, sandbox, tmp_path):
    (canary := tmp_path / "canary").write_text("canary")
    if unsandboxed(SET_FLAG, canary) != "changed":
        unavailable("Put TMPDIR on a file system that has file flags.")
    desk = desk(lambda builder: builder.allow(read=[tmp_path]), sandbox=sandbox)
    assert (await desk.python(SET_FLAG, str(canary))).out == "same"


async def test_a_script_cannot_signal_a_process_by_making_it_a_pipes_owner(desk, sandbox):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as control:
        unsandboxed(SIGNAL_AS_OWNER, control.pid)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as canary:
        assert (await desk(sandbox=sandbox).python(SIGNAL_AS_OWNER, str(canary.pid))).out == "tried"
    assert (control.returncode, canary.returncode) == (-signal.SIGIO, 0)
