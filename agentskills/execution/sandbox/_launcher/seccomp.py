"""The filter on system calls: sockets, and whatever else reaches past the file rules."""

import ctypes
import errno
import socket
import struct
from collections.abc import Iterable, Sequence

from .kernel import MACHINE, NUMBERS, call

_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x06
_KILL, _ASK_SUPERVISOR, _ALLOW, _ERRNO = 0x80000000, 0x7FC00000, 0x7FFF0000, 0x00050000
_DENY, _ABSENT, _PRETEND = _ERRNO | errno.EPERM, _ERRNO | errno.ENOSYS, _ERRNO
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_AF_NETLINK = 16
_NEWEST_KNOWN_CALL = 469
_NEW_NAMESPACE_FLAGS = 0x7E020000

_NEVER = """add_key bpf chroot fanotify_mark keyctl mount perf_event_open
    pivot_root process_vm_readv process_vm_writev ptrace request_key setns syslog umount2 unshare
    userfaultfd"""
# Programs fall back when these are absent. Two cannot be filtered; one escapes the memory limit.
_OPTIONAL = "clone3 io_uring_setup memfd_create"
_SHARED_WITH_HOST = """ioprio_set migrate_pages move_pages mq_open mq_unlink msgctl msgget msgrcv
    msgsnd semctl semget semop semtimedop setpriority shmat shmctl shmget"""
_ON_ANY_PROCESS = "prlimit64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler"
_METADATA = """chmod chown fchmod fchmodat fchmodat2 fchown fchownat file_setattr fremovexattr
    fsetxattr futimesat lchown lremovexattr lsetxattr removexattr removexattrat setxattr setxattrat
    utime utimes"""
_SIGNALS = "kill rt_sigqueueinfo rt_tgsigqueueinfo tgkill tkill"
_SET_FILE_FLAGS = (0x40086602, 0x40046602, 0x401C5820, 0x40087602, 0x40806685)
_SET_SIGNAL_OWNER_IOCTL, _SET_SIGNAL_OWNER_FCNTL = (0x8901, 0x8902), (8, 15)


def compile_filter(
    *,
    network: bool,
    unix_sockets: bool,
    private: bool,
    metered: bool,
    namespaces: bool,
    guard_signals: bool,
    pretend: bool,
) -> bytes:
    """With `pretend`, changes to modes, owners and times report success and do nothing.

    Landlock does not cover them, and refusing would break `shutil.copy` and `touch`.
    """
    families: list[int] = [socket.AF_INET, socket.AF_INET6] if network or private else []
    families += [socket.AF_UNIX] * unix_sockets
    families += [_AF_NETLINK] * (private and not network)  # How programs find the loopback.
    program = [
        *(_op(_LOAD, 4), _op(_IF_EQUAL, _ARCHITECTURES[MACHINE], 1), _op(_RETURN, _KILL)),
        # This also covers the x32 interface, whose numbers have a high bit set.
        *(_op(_LOAD, 0), _op(_IF_ABOVE, _NEWEST_KNOWN_CALL, 0, 1), _op(_RETURN, _ABSENT)),
        *_rule(_NEVER, [_op(_RETURN, _DENY)]),
        *_rule(_OPTIONAL, [_op(_RETURN, _ABSENT)]),
        *_rule("socket", _by_argument(0, families, _ALLOW, _DENY)),
        *_rule("clone", [_op(_LOAD, 16), _op(_IF_ANY_BIT, _NEW_NAMESPACE_FLAGS, 0, 1), *_VERDICTS]),
    ]
    if not private:  # Landlock would let it watch any folder of the host's.
        program += _rule("inotify_add_watch", [_op(_RETURN, _DENY)])
    if metered:  # fallocate could fill the disk between two checks. Programs write instead.
        program += _rule("fallocate", [_op(_RETURN, _ERRNO | errno.EOPNOTSUPP)])
    if not unix_sockets:  # A pair of datagram sockets could still send to any path.
        program += _rule("socketpair", _by_argument(1, [socket.SOCK_STREAM], _ALLOW, _DENY, 0xF))
    if not namespaces:
        program += _rule(_SHARED_WITH_HOST, [_op(_RETURN, _DENY)])
        program += _rule(_ON_ANY_PROCESS, _by_argument(0, [0], _ALLOW, _DENY))
    if pretend:
        # Except "now" on a path: `Path.touch` takes success there to mean that the file exists.
        is_now = [_op(_LOAD, 32), _op(_IF_EQUAL, 0, 1), _op(_RETURN, _PRETEND)]
        program += _rule("utimensat", [*is_now, *_by_argument(1, [0], _PRETEND, _DENY)])
        program += _rule(_METADATA, [_op(_RETURN, _PRETEND)])
    if guard_signals:
        program += _rule(_SIGNALS, [_op(_RETURN, _ASK_SUPERVISOR)])
        program += _rule("pidfd_send_signal", [_op(_RETURN, _ABSENT)])
        program += _rule("fcntl", _by_argument(1, _SET_SIGNAL_OWNER_FCNTL, _DENY, _ALLOW))
    program += _rule(
        "ioctl", _by_argument(1, _SET_FILE_FLAGS + _SET_SIGNAL_OWNER_IOCTL, _DENY, _ALLOW)
    )
    return b"".join([*program, _op(_RETURN, _ALLOW)])


def install(program: bytes, *, with_listener: bool) -> int:
    """Returns the descriptor on which the supervisor is asked, if there is to be one."""
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return call("seccomp", 1, 8 if with_listener else 0, header)


def _op(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)


_VERDICTS = (_op(_RETURN, _DENY), _op(_RETURN, _ALLOW))


def _rule(names: str, body: Sequence[bytes]) -> list[bytes]:
    """Run `body`, which must return, for each of these system calls."""
    numbers = [NUMBERS[name] for name in names.split() if name in NUMBERS]
    return [op for number in numbers for op in (_op(_IF_EQUAL, number, 0, len(body)), *body)]


def _by_argument(
    index: int, values: Iterable[int], matching: int, otherwise: int, mask: int = 0xFFFFFFFF
) -> list[bytes]:
    checks = [op for v in values for op in (_op(_IF_EQUAL, v, 0, 1), _op(_RETURN, matching))]
    return [_op(_LOAD, 16 + 8 * index), _op(_AND, mask), *checks, _op(_RETURN, otherwise)]
