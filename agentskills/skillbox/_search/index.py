"""Ranking skills. Importing this module and building an index block."""

import re
import unicodedata
import weakref
from collections.abc import Sequence
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from agentskills.skillbox._search.bodies import BodyIndex
from agentskills.skillbox._search.keywords import KeywordIndex, score_together, terms_of
from agentskills.skillbox._view import Selection, SkillEntry

_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_SEPARATORS = re.compile(r"[-_]+")
_MAX_INDEXED_CHARS = 2000
_BODY_WEIGHT = 0.5
# By the query's length. A page has words enough to go by, and more subjects than one vector holds.
_QUERY_CHARS, _MEANING_WEIGHTS = (300, 700), (0.75, 0.4)


class Index:
    """The index of a fixed list of skills. Several can be searched as one."""

    def __init__(self, entries: Sequence[SkillEntry]) -> None:
        self.entries = entries
        self.row_of = {entry: row for row, entry in enumerate(entries)}
        self.texts = [_text_of(entry) for entry in entries]
        self.keywords = KeywordIndex(self.texts)
        self.bodies: BodyIndex | None = None
        self.vectors: NDArray[np.float32] | None = None
        self._rows: weakref.WeakKeyDictionary[Selection, NDArray[np.intp]] = (
            weakref.WeakKeyDictionary()
        )

    def set_bodies(self, digests: Sequence[bytes]) -> None:
        self.bodies = BodyIndex(digests)

    def set_vectors(self, vectors: Sequence[bytes]) -> None:
        self.vectors = _unit(np.stack([np.frombuffer(vector, np.float32) for vector in vectors]))

    def similarities(self, query_vectors: Sequence[Sequence[float]]) -> NDArray[np.float32]:
        """Two for each skill: to the whole query, which is first, and to its nearest passage."""
        assert self.vectors is not None
        # Not @, whose pool of threads would spin on every core.
        each = np.einsum("ij,kj", self.vectors, _unit(np.array(query_vectors, np.float32)))
        passages = each[:, 1:] if len(query_vectors) > 1 else each
        return np.stack([each[:, 0], passages.max(axis=1)], axis=1)

    def rows_in(self, selection: Selection, hidden: Sequence[SkillEntry] = ()) -> NDArray[np.intp]:
        if (rows := self._rows.get(selection)) is None:
            found = map(self.row_of.get, selection.listed.values(), repeat(-1))
            rows = np.fromiter(found, np.intp)
            rows = self._rows[selection] = rows[rows >= 0]
        gone = [self.row_of[entry] for entry in hidden if entry in self.row_of]
        return rows[~np.isin(rows, gone)] if gone else rows


def best(
    query: str,
    parts: Sequence[tuple[Index, NDArray[np.intp]]],
    limit: int,
    similarities: Sequence[NDArray[np.float32]] | None,
) -> list[SkillEntry]:
    """Rank these rows of these indexes, the best first. Ties keep their order."""

    def of_rows(values: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        return np.concatenate([each[rows] for each, (_, rows) in zip(values, parts, strict=True)])

    scores = of_rows(_by_keywords(query, [index for index, _ in parts]))
    if similarities is None:
        places = np.flatnonzero(scores > 0)
    else:
        to_whole, to_passage = of_rows(similarities).T
        by_meaning = _standardised(_standardised(to_whole) + _standardised(to_passage))
        weight = float(np.interp(len(query), _QUERY_CHARS, _MEANING_WEIGHTS))
        scores = weight * by_meaning + (1 - weight) * _standardised(scores)
        places = np.arange(len(scores))
    if len(places) > limit:
        candidates = scores[places]
        places = places[candidates >= np.partition(candidates, -limit)[-limit]]
    places = places[np.argsort(-scores[places], kind="stable")[:limit]]
    return [_entry_at(place, parts) for place in places.tolist()]


def _by_keywords(query: str, indexes: Sequence[Index]) -> list[NDArray[np.float32]]:
    terms = terms_of(unicodedata.normalize("NFKC", query))
    scores = score_together(terms, [index.keywords for index in indexes])
    bodies = {at: index.bodies for at, index in enumerate(indexes) if index.bodies}
    for at, in_body in zip(bodies, score_together(terms, list(bodies.values())), strict=True):
        scores[at] += _BODY_WEIGHT * in_body
    return scores


def _entry_at(place: int, parts: Sequence[tuple[Index, NDArray[np.intp]]]) -> SkillEntry:
    (index, rows), *others = parts
    if place >= len(rows):
        return _entry_at(place - len(rows), others)
    return index.entries[int(rows[place])]


def _text_of(entry: SkillEntry) -> str:
    name = _SEPARATORS.sub(" ", _CAMEL_HUMP.sub(" ", entry.summary.name))
    return unicodedata.normalize("NFKC", f"{name}: {entry.summary.description}")[
        :_MAX_INDEXED_CHARS
    ]


def _unit(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9))


def _standardised(scores: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray((scores - scores.mean()) / (scores.std() + 1e-9))
