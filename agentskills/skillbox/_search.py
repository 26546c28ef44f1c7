"""BM25 over names and descriptions, by SQLite's full-text index."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import islice

from agentskills.bundle import SkillSummary

_MAX_QUERY_TERMS = 64
# Chinese, Japanese and Korean, which are indexed in overlapping pairs of characters.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_WORD = re.compile(r"[^\W_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_FILLER = frozenset(
    """a about am an and any are as at be by can could do does for from have how i if in is it me
    my of on or please should so some that the there this to want was we what when which will with
    would you your""".split()  # noqa: SIM905
)


class SearchIndex:
    """Built on the first search. Searching blocks."""

    def __init__(self, skills: Sequence[SkillSummary]) -> None:
        self._skills = skills
        self._lock = threading.Lock()
        self._database: sqlite3.Connection | None = None

    def search(
        self, query: str, limit: int, accept: Callable[[SkillSummary], bool]
    ) -> list[SkillSummary]:
        terms = list(dict.fromkeys(_terms(query)))[:_MAX_QUERY_TERMS]
        if not terms or limit < 1:
            return []
        with self._lock:
            self._database = self._database or self._build()
            rows = self._database.execute(
                "SELECT rowid FROM skills WHERE skills MATCH ? ORDER BY rank, rowid",
                [" OR ".join(f'"{term}"' for term in terms)],
            )
            try:
                return list(islice(filter(accept, (self._skills[row] for (row,) in rows)), limit))
            finally:
                rows.close()

    def _build(self) -> sqlite3.Connection:
        database = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, database.close)
        database.execute(
            "CREATE VIRTUAL TABLE skills USING fts5(text, content='', tokenize=porter)"
        )
        texts = (f"{_CAMEL_HUMP.sub(' ', s.name)} {s.description}" for s in self._skills)
        rows = ((row, " ".join(_terms(text))) for row, text in enumerate(texts))
        database.executemany("INSERT INTO skills(rowid, text) VALUES (?, ?)", rows)
        database.commit()
        return database


def _terms(text: str) -> list[str]:
    def pairs(match: re.Match[str]) -> str:
        run = match.group()
        return f" {' '.join(run[i : i + 2] for i in range(max(1, len(run) - 1)))} "

    return [
        word for word in _WORD.findall(_UNSPACED.sub(pairs, text.lower())) if word not in _FILLER
    ]
