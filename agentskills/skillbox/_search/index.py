"""Ranking the skills of one snapshot. Importing this module and building an index block."""

import re
import unicodedata
import weakref
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from agentskills.skillbox._search.keywords import KeywordIndex
from agentskills.skillbox._snapshot import Entry, View

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SEPARATORS = re.compile(r"[-_]+")
_MAX_INDEXED_CHARS = 2000
_MEANING_WEIGHT = 0.75


class Index:
    def __init__(self, everything: View) -> None:
        self._entries = list(everything.listed.values())
        self._row_of = {id: row for row, id in enumerate(everything.listed)}
        self.texts = [_text_of(entry) for entry in self._entries]
        self._keywords = KeywordIndex(self.texts)
        self._rows: weakref.WeakKeyDictionary[View, NDArray[np.intp]] = weakref.WeakKeyDictionary()
        self.vectors: NDArray[np.float32] | None = None

    def set_vectors(self, vectors: Sequence[bytes]) -> None:
        matrix = np.stack([np.frombuffer(vector, np.float32) for vector in vectors])
        self.vectors = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-9)

    def similarities(self, query_vector: Sequence[float]) -> NDArray[np.float32]:
        assert self.vectors is not None
        # Not @, whose pool of threads would spin on every core.
        return np.asarray(np.einsum("ij,j", self.vectors, np.array(query_vector, np.float32)))

    def best(
        self, query: str, view: View, limit: int, similarities: NDArray[np.float32] | None
    ) -> list[Entry]:
        """Of the skills in `view`, the best first, and equally good ones by name."""
        if (rows := self._rows.get(view)) is None:
            rows = self._rows[view] = np.fromiter(map(self._row_of.get, view.listed), np.intp)
        scores = self._keywords.scores(unicodedata.normalize("NFKC", query))[rows]
        if similarities is None:
            rows, scores = rows[scores > 0], scores[scores > 0]
        else:
            by_meaning = _MEANING_WEIGHT * _standardised(similarities[rows])
            scores = by_meaning + (1 - _MEANING_WEIGHT) * _standardised(scores)
        if len(scores) > limit:
            good = scores >= np.partition(scores, -limit)[-limit]
            rows, scores = rows[good], scores[good]
        return [self._entries[row] for row in rows[np.argsort(-scores, kind="stable")[:limit]]]


def _text_of(entry: Entry) -> str:
    name = _SEPARATORS.sub(" ", _CAMEL_HUMP.sub(" ", entry.summary.name))
    return unicodedata.normalize("NFKC", f"{name}: {entry.summary.description}")[
        :_MAX_INDEXED_CHARS
    ]


def _standardised(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray((scores - scores.mean()) / (scores.std() + 1e-9))
