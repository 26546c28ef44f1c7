import asyncio
import sqlite3
from contextlib import closing

from agentskills import Message
from agentskills.errors import SessionStoreError
from agentskills.sessions import SQLiteSessionStore


async def test_waiting_saves_share_commits_and_one_that_fails_spoils_no_other(tmp_path):
    commits = []

    async def save(n):
        async with store.open("s", f"u{n}") as session:
            session.messages.append(Message("user", f"text {n}"))

    async with SQLiteSessionStore(path := tmp_path / "sessions.db") as store:
        store._database.set_trace_callback(lambda sql: commits.append(sql == "COMMIT"))
        with closing(sqlite3.connect(path)) as other:
            other.execute(
                "CREATE TRIGGER fault BEFORE INSERT ON agentskills_session_records "
                "WHEN NEW.record LIKE '%\"text 7\"%' BEGIN SELECT RAISE(ABORT, 'no room'); END"
            )
            other.execute("BEGIN IMMEDIATE")  # Another worker, so that all have to wait.
            saving = asyncio.gather(*map(save, range(50)), return_exceptions=True)
            await asyncio.sleep(0.05)
            other.rollback()
        outcomes = await saving
        assert [n for n, o in enumerate(outcomes) if isinstance(o, SessionStoreError)] == [7]
        assert sum(commits) < 140  # Each has three transactions.
        assert await store.list_sessions("u7") == []
        for n in set(range(50)) - {7}:
            assert [m.text for m in (await store.load("s", f"u{n}")).messages] == [f"text {n}"]
