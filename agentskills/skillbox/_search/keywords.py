"""BM25. Importing this module and building an index block; scoring takes microseconds."""

import functools
import logging
import math
import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from types import SimpleNamespace
from typing import Protocol

import bm25s
import numpy as np
import snowballstemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS
from numpy.typing import NDArray

from agentskills._internal.concurrency import with_breaks

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # The library sets itself to DEBUG.

# Chinese, Japanese and Korean, which are indexed in overlapping pairs of characters.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_WORD = re.compile(r"[^\W_]+")
_FILLER = frozenset([*STOPWORDS_EN_PLUS, "could", "please", "want", "would"])


class Field(Protocol):
    """One kind of text, such as the body, of a list of skills."""

    size: int

    def postings(self, term: str) -> tuple[NDArray[np.int32], NDArray[np.float32]]: ...


class _Documents:
    """In one array, since a list for each would set off the collector, which stops the loop."""

    def __init__(self) -> None:
        self._terms, self._ends = array("i"), [0]

    def append(self, terms: Iterable[int]) -> None:
        self._terms.extend(terms)
        self._ends.append(len(self._terms))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __iter__(self) -> Iterator[list[int]]:
        return with_breaks(self._terms[start:end].tolist() for start, end in pairwise(self._ends))


class KeywordIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        self.size = len(texts)
        self._ids: dict[str, int] = {}
        stem, documents = functools.cache(stemmer()), _Documents()
        for text in texts:
            documents.append(self._ids.setdefault(stem(w), len(self._ids)) for w in words_of(text))
        if self._ids:
            bm25, corpus = bm25s.BM25(), SimpleNamespace(ids=documents, vocab=self._ids)
            bm25.index(corpus, create_empty_token=False, show_progress=False)
            self._rows, self._starts = bm25.scores["indices"], bm25.scores["indptr"].tolist()
            counts = [end - start for start, end in pairwise(self._starts)]
            rarities = np.array([_rarity(count, self.size) for count in counts], np.float32)
            self._scores = bm25.scores["data"] / rarities.repeat(counts)

    def postings(self, term: str) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The texts that have this term, and its score in each, less its rarity."""
        if (id := self._ids.get(term)) is None:
            return np.empty(0, np.int32), np.empty(0, np.float32)
        start, end = self._starts[id : id + 2]
        return self._rows[start:end], self._scores[start:end]


def terms_of(query: str) -> dict[str, float]:
    """Each with its weight. A long request repeats what it is about."""
    counts = Counter(map(stemmer(), words_of(query)))
    return {term: math.sqrt(counts[term]) for term in sorted(counts)}


def score_together(
    terms: Mapping[str, float], indexes: Sequence[Field]
) -> list[NDArray[np.float32]]:
    """For each index a score for each text, zero if it shares no word with the query.

    A word weighs by how rare it is in all of them, so a small index's scores compare with a large
    one's.
    """
    scores = [np.zeros(index.size, np.float32) for index in indexes]
    size = sum(index.size for index in indexes)
    for term, weight in terms.items():
        found = [index.postings(term) for index in indexes]
        rarity = _rarity(sum(len(rows) for rows, _ in found), size)
        for totals, (rows, values) in zip(scores, found, strict=True):
            np.add.at(totals, rows, values * (rarity * weight))
    return scores


def _rarity(count: int, among: int) -> float:
    """The inverse document frequency, as bm25s has it."""
    return math.log(1 + (among - count + 0.5) / (count + 0.5))


def stemmer() -> Callable[[str], str]:
    """A new one each time, since it keeps state as it works."""
    stem: Callable[[str], str] = snowballstemmer.stemmer("english").stemWord
    return stem


def words_of(text: str) -> list[str]:
    words = _WORD.findall(_UNSPACED.sub(_in_pairs, text.casefold()))
    return [word for word in words if word not in _FILLER]


def _in_pairs(match: re.Match[str]) -> str:
    run = match.group()
    return f" {' '.join(run[i : i + 2] for i in range(max(1, len(run) - 1)))} "
