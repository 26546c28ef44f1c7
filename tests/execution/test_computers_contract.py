import os
import shutil

import pytest

from agentskills.errors import SandboxUnavailableError
from agentskills.testing import ComputersContract
from tests.execution.boxes import Boxes, ResidentBoxes
from tests.support.helpers import unavailable


async def test_domains_are_refused_on_computers_that_have_a_network(desk):
    class Connected(Boxes):
        async def check_network(self):
            raise SandboxUnavailableError("The network is open.")

    desk = desk(lambda b: b.workbench(computers=Connected()).allow(domains=["example.test"]))
    with pytest.raises(SandboxUnavailableError, match="The network is open"):
        await desk.box.__aenter__()
    assert "The network is open" in (await desk.shell("true")).text  # Without `async with` too.
    await desk.session.aclose()


class TestThisMachine(ComputersContract):
    async def create(self, **options):
        return None


class TestWithNoSharedFolder(ComputersContract):
    back_end = ResidentBoxes if os.geteuid() == 0 else Boxes  # Only root may enter a box.
    is_resident = back_end is ResidentBoxes

    @pytest.fixture(autouse=True)
    def _programs(self):
        if not all(map(shutil.which, ("bwrap", "nsenter", "/usr/bin/python3"))):
            unavailable("Install bubblewrap, nsenter and the system's python3.")

    async def create(self, **options):
        return self.back_end(**options)
