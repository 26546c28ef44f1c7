import asyncio
from types import SimpleNamespace

import pytest

from agentskills.models import _remote


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are recorded instead of taken."""
    recorded = []

    async def record(seconds):
        recorded.append(seconds)

    monkeypatch.setattr(_remote, "asyncio", SimpleNamespace(sleep=record, timeout=asyncio.timeout))
    return recorded
