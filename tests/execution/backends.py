from agentskills.errors import SandboxUnavailableError
from agentskills.execution.sandbox import BubblewrapSandbox, LandlockSandbox, probe
from tests.support.helpers import unavailable


def _landlock(namespaces, abi):
    sandbox = LandlockSandbox(namespaces=namespaces)
    sandbox._highest_abi = abi  # As on an older kernel.
    return sandbox


BACKENDS = {
    "namespaces": LandlockSandbox,
    "namespaces, Linux 5.15": lambda: _landlock(True, 1),
    "no namespaces": lambda: LandlockSandbox(namespaces=False),
    "no namespaces, Linux 6.2": lambda: _landlock(False, 3),
    "bubblewrap": BubblewrapSandbox,
}


async def working(name):
    try:
        await probe(sandbox := BACKENDS[name]())
    except SandboxUnavailableError as error:
        unavailable(f"{name}: {error}")
    return sandbox
