"""BM25. Importing this module and building an index block; scoring takes microseconds."""

import functools
import logging
import re
from collections.abc import Callable, Iterator, Sequence

import bm25s
import numpy as np
import snowballstemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS
from numpy.typing import NDArray

from agentskills._concurrency import with_breaks

logging.getLogger("bm25s").setLevel(logging.NOTSET)  # It sets itself to DEBUG.

# Chinese, Japanese and Korean, which are indexed in overlapping pairs of characters.
_UNSPACED = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")
_WORD = re.compile(r"[^\W_]+")
_FILLER = frozenset([*STOPWORDS_EN_PLUS, "could", "please", "want", "would"])


class _Documents(list[tuple[int, ...]]):
    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return with_breaks(super().__iter__())


class KeywordIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        stem = functools.cache(_stemmer())
        self._size = len(texts)
        self._ids: dict[str, int] = {}
        # Tuples of numbers are no work for the garbage collector, whose pauses stop the loop.
        documents = _Documents(
            tuple([self._ids.setdefault(term, len(self._ids)) for term in map(stem, _words(text))])
            for text in texts
        )
        self._bm25 = bm25s.BM25()
        if self._ids:
            self._bm25.index((documents, self._ids), create_empty_token=False, show_progress=False)

    def scores(self, query: str) -> NDArray[np.float32]:
        """One for each text; zero if it shares no word with the query."""
        terms = map(_stemmer(), _words(query))
        ids = sorted({self._ids[term] for term in terms if term in self._ids})
        scores = self._bm25.get_scores_from_ids(ids) if ids else np.zeros(self._size)
        return np.asarray(scores, np.float32)


def _stemmer() -> Callable[[str], str]:
    """A new one each time, since it keeps state as it works."""
    stem: Callable[[str], str] = snowballstemmer.stemmer("english").stemWord
    return stem


def _words(text: str) -> list[str]:
    words = _WORD.findall(_UNSPACED.sub(_in_pairs, text.casefold()))
    return [word for word in words if word not in _FILLER]


def _in_pairs(match: re.Match[str]) -> str:
    run = match.group()
    return f" {' '.join(run[i : i + 2] for i in range(max(1, len(run) - 1)))} "
