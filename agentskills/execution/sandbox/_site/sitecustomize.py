"""Python imports this file as a script starts.

It lets the model's own scripts import the loaded skills' modules, keeps the workspace's modules
from a script with grants, and makes aiohttp use the proxy.

It also lets `multiprocessing` work where the sandbox has no unix sockets, or no /dev/shm of its
own: the host's holds other programs' memory, so semaphores and shared arrays live in the temporary
folder instead.
"""

import _multiprocessing
import os
import sys

TYPE_CHECKING = False  # Each import here would slow the start of every script.
if TYPE_CHECKING:
    from types import ModuleType

_NATIVE = _multiprocessing.SemLock
_SEMAPHORE_BYTES = 64
_mapped: list[object] = []


def _path(name: str) -> str:
    return os.path.join(os.environ.get("TMPDIR", "."), f"semaphore{name.replace('/', '-')}")


def _address(name: str, initial: int | None = None) -> int:
    import ctypes
    import mmap

    with open(_path(name), "r+b" if initial is None else "x+b") as file:
        file.truncate(_SEMAPHORE_BYTES)
        _mapped.append(memory := mmap.mmap(file.fileno(), _SEMAPHORE_BYTES))
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    if initial is not None:
        ctypes.CDLL(None).sem_init(ctypes.c_void_p(address), 1, initial)
    return address


class _Semaphore:
    """A real semaphore, built on a mapped file."""

    SEM_VALUE_MAX = _NATIVE.SEM_VALUE_MAX

    def __init__(self, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> None:
        self._wrap(_address(name, value), kind, maxvalue, None if unlink else name)

    @classmethod
    def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str) -> "_Semaphore":
        semaphore = cls.__new__(cls)
        semaphore._wrap(_address(name), kind, maxvalue, name)
        return semaphore

    def _wrap(self, address: int, kind: int, maxvalue: int, name: str | None) -> None:
        self._native = _NATIVE._rebuild(address, kind, maxvalue, None)
        self.name = name

    def __getattr__(self, name: str) -> object:
        return getattr(self._native, name)


class _ArenaRedirect:
    """An import hook that only waits for the module behind `Value` and `Array`."""

    @classmethod
    def find_spec(cls, name: str, *_: object) -> None:
        if name == "multiprocessing.sharedctypes":
            sys.meta_path.remove(cls)
            from multiprocessing import heap

            heap.Arena._dir_candidates = []  # type: ignore[attr-defined]


class _SkillModules:
    """Asked last, so that no skill's file can hide a module that Python would have found."""

    roots = os.environ.get("SANDBOX_IMPORTS", "").splitlines()

    @classmethod
    def find_spec(cls, name: str, *_: object) -> object:
        from importlib.machinery import PathFinder

        packages = name.split(".")[:-1]
        spec = PathFinder.find_spec(name, [os.path.join(root, *packages) for root in cls.roots])
        # The model may be about to hand this script to the user.
        if spec and not packages and getattr(sys, "argv", [""])[0].endswith(".py"):
            origin = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
            print(
                f"Note: {name} was imported from a skill, at {origin}. Elsewhere, this script "
                "needs a copy of it.",
                file=sys.stderr,
            )
        return spec


class _AiohttpProxy:
    """An import hook. aiohttp ignores HTTPS_PROXY by default, which would leave it no way out."""

    @classmethod
    def find_spec(cls, name: str, path: list[str] | None = None, *_: object) -> object:
        if name != "aiohttp.client":
            return None
        from importlib.machinery import PathFinder, SourceFileLoader

        class Loader(SourceFileLoader):
            def exec_module(self, module: "ModuleType") -> None:
                super().exec_module(module)
                module.ClientSession.__init__.__kwdefaults__["trust_env"] = True

        if (spec := PathFinder.find_spec(name, path)) and type(spec.loader) is SourceFileLoader:
            spec.loader = Loader(name, spec.loader.path)
        return spec


class _SafePath:
    """An import hook that does what PYTHONSAFEPATH does from Python 3.11 on.

    For `-c`, `-m` and standard input, Python puts the working folder first on `sys.path`. It does
    so only after this file has run.
    """

    first, is_waiting = sys.path[0], True

    @classmethod
    def find_spec(cls, *_: object) -> None:
        if cls.is_waiting and sys.path[0] != cls.first:
            cls.is_waiting = False
            del sys.path[0]


if (
    "SANDBOX_HAS_GRANTS" in os.environ
    and not getattr(sys.flags, "safe_path", False)
    and getattr(sys, "argv", ["a script"])[0] in ("-c", "-m", "-", "")
):
    sys.meta_path.insert(0, _SafePath)

if "SANDBOX_PROXY" in os.environ:
    sys.meta_path.insert(0, _AiohttpProxy)  # type: ignore[arg-type]

if _SkillModules.roots:
    sys.meta_path.append(_SkillModules)  # type: ignore[arg-type]

try:
    os.listdir("/dev/shm")
except OSError:
    vars(_multiprocessing).update(SemLock=_Semaphore, sem_unlink=lambda n: os.unlink(_path(n)))
    sys.meta_path.insert(0, _ArenaRedirect)

if sys.version_info >= (3, 14):  # The default start method then needs a unix socket.
    import _socket

    try:
        _socket.socket(_socket.AF_UNIX).close()
    except OSError:
        from multiprocessing import context

        vars(context._default_context)["_default_context"] = context.SpawnContext()
