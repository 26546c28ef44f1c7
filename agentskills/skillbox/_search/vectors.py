"""Embeddings, kept on disk under a hash of their text: only a changed skill is embedded again."""

import hashlib
import logging
import sqlite3
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from anyio import to_thread

from agentskills._internal.batching import batched
from agentskills._internal.cache_folder import cache_folder
from agentskills.errors import ModelError
from agentskills.models import Embedder

_logger = logging.getLogger("agentskills")
_BATCH = 64


class VectorCache:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._known: dict[str, bytes] = {}

    async def vectors_of(self, texts: Sequence[str]) -> list[bytes]:
        known = self._known = await to_thread.run_sync(self._recall, texts)
        missing = list(dict.fromkeys(text for text in texts if text not in known))
        for batch in batched(missing, _BATCH):
            vectors = await self._embedder.embed(batch)
            if len(vectors) != len(batch):
                raise ModelError(f"{len(batch)} texts got {len(vectors)} embeddings.")
            fresh = {text: array("f", v).tobytes() for text, v in zip(batch, vectors, strict=True)}
            known.update(fresh)
            await to_thread.run_sync(self._keep, fresh)
        return [known[text] for text in texts]

    def _recall(self, texts: Sequence[str]) -> dict[str, bytes]:
        found = {text: self._known[text] for text in texts if text in self._known}
        with _optional(), _open() as database:
            for text in set(texts).difference(found):
                query = "SELECT vector FROM vectors WHERE key = ?"
                for (vector,) in database.execute(query, [self._key(text)]):
                    found[text] = vector
        return found

    def _keep(self, vectors: Mapping[str, bytes]) -> None:
        rows = [(self._key(text), vector) for text, vector in vectors.items()]
        with _optional(), _open() as database:
            database.executemany("REPLACE INTO vectors VALUES (?, ?)", rows)

    def _key(self, text: str) -> bytes:
        return hashlib.sha256(ascii((self._embedder.name, text)).encode()).digest()


@contextmanager
def _open() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(cache_folder("embeddings") / "vectors.db")) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
        yield database


@contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        _logger.info("Embeddings are not cached on disk: %s", error)
