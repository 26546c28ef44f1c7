"""The bytes of skills' files, each distinct content stored once under its hash."""

import base64
import hashlib
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from anyio import to_thread

from agentskills._internal.batching import batched, marks
from agentskills.bundle import AgentSkill
from agentskills.errors import RepositoryError
from agentskills.registry._database import Transaction

_PART_CHARS = 2**19
_HASHES_AT_ONCE = 500


@dataclass(frozen=True, slots=True)
class HashedSkill:
    """A skill with the hashes of its parts, worked out before any lock is taken."""

    skill: AgentSkill
    digest: str
    body: str
    files: dict[str, str]
    contents: dict[str, bytes]


async def pack(skill: AgentSkill) -> HashedSkill:
    def work() -> HashedSkill:
        body = skill.skill_content.encode()
        files = {path: _hash(content) for path, content in skill.resources.items()}
        contents = {files[path]: skill.resources[path] for path in files} | {_hash(body): body}
        return HashedSkill(skill, skill.digest, _hash(body), files, contents)

    return await to_thread.run_sync(work)


async def store_contents(db: Transaction, contents: dict[str, bytes]) -> None:
    known = {hash for (hash,) in await _select(db, "hash", list(contents))}
    for hash in sorted(contents.keys() - known):  # In one order, so that writers cannot deadlock.
        text = await to_thread.run_sync(_encode, contents[hash])
        for part, content in enumerate(batched(text, _PART_CHARS)):
            await db.insert("contents", hash=hash, part=part, content=content)


async def load_contents(db: Transaction, hashes: Sequence[str]) -> dict[str, bytes]:
    rows = await _select(db, "hash, part, content", list(set(hashes)))
    return await to_thread.run_sync(_decode, hashes, rows)


async def _select(db: Transaction, columns: str, hashes: list[str]) -> list[Any]:
    rows: list[Any] = []
    for some in batched(hashes, _HASHES_AT_ONCE):
        sql = f"SELECT {columns} FROM {{contents}} WHERE hash IN ({marks(some)})"
        rows += await db.query(sql, *some)
    return rows


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _encode(content: bytes) -> str:
    return base64.b64encode(zlib.compress(content, 1)).decode()


def _decode(hashes: Sequence[str], rows: list[Any]) -> dict[str, bytes]:
    parts = defaultdict(list)
    for hash, _, content in sorted(rows):
        parts[hash].append(content)
    try:
        return {hash: zlib.decompress(base64.b64decode("".join(parts[hash]))) for hash in hashes}
    except (zlib.error, ValueError):
        raise RepositoryError("A file in the registry's tables is missing or damaged.") from None
