"""Saves that meet a cancellation, or a commit that fails."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import anyio
import pytest

from agentskills import Message
from agentskills.errors import SessionStoreError
from agentskills.sessions import SQLiteSessionStore


@pytest.mark.parametrize("how", ["cancel repeatedly", "anyio scope"])
async def test_a_cancellation_that_goes_on_leaves_the_session_saved_and_free(how, tmp_path):
    scope, holding = anyio.CancelScope(), asyncio.Event()

    async def hold():
        with scope:
            async with store.open("s") as session:
                session.messages.append(Message("user", "Keep this."))
                holding.set()
                await asyncio.Event().wait()

    async with SQLiteSessionStore(tmp_path / "sessions.db") as store:
        task = asyncio.create_task(hold())
        await holding.wait()
        if how == "anyio scope":
            scope.cancel()
        while how == "cancel repeatedly" and task.cancel():
            await asyncio.sleep(0)
        await asyncio.wait([task])
        async with store.open("s") as session:
            assert [message.text for message in session.messages] == ["Keep this."]


async def test_one_who_stops_waiting_does_not_strand_the_rest_of_the_batch(tmp_path):
    async with SQLiteSessionStore(tmp_path / "sessions.db") as store:
        store._thread.submit((gate := threading.Event()).wait, 30)  # So that both have to queue.
        leaving, staying = (asyncio.create_task(store.list_sessions()) for _ in range(2))
        await asyncio.sleep(0)
        leaving.cancel()
        await asyncio.wait([leaving])
        gate.set()
        assert await asyncio.wait_for(staying, 10) == []


async def test_a_save_whose_commit_fails_is_not_reported_as_done(tmp_path):
    async with SQLiteSessionStore(path := tmp_path / "sessions.db") as store:
        with closing(sqlite3.connect(path)) as other:  # A deferred key is checked only at commit.
            other.executescript(
                "CREATE TABLE fault (key REFERENCES agentskills_sessions "
                "DEFERRABLE INITIALLY DEFERRED); "
                "CREATE TRIGGER spoil AFTER INSERT ON agentskills_session_records "
                "BEGIN INSERT INTO fault VALUES ('none'); END"
            )
        with pytest.raises(SessionStoreError, match="FOREIGN KEY"):
            async with store.open("s") as session:
                session.messages.append(Message("user", "Lost."))
        assert await store.list_sessions() == []
