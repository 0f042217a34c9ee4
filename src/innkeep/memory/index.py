"""The search index of one scope. It is immutable, and rebuilt from its own parts when the scope changes."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from innkeep.memory.conflicts import ALIKE, RELATED, Claim
from innkeep.memory.records import Memory
from innkeep.memory.text import terms
from innkeep.models.embedder import Vectors

# A memory's score is a weighted sum of signals. In a small scope, a query's own match decides. In a crowded one many
# memories match about equally, and what surrounds them and what they are like tells them apart.
# The second column is fitted by benchmarks/memory_weights.py.
WEIGHTS = {
    "meaning": (7.0, 4.7),  # cosine, once what all the scope's memories have in common is taken away
    "wording": (6.0, 0.7),  # BM25, as a share of the query
    "passage": (0.0, 2.7),  # the share of the query's terms in this statement and the two before it
    "topic": (0.0, 1.9),  # the same, for the statements on both sides
    "best_nearby": (0.0, 1.8),  # the best match among those
    "answers": (0.0, 1.6),  # the match of the statement before, if that one asked something
    "subject": (0.0, 2.0),  # it opens with one of the query's terms
    "says_when": (0.0, 1.8),  # the query asks when, and it names a time
    "length": (0.0, 0.6),
    "dated": (0.0, 0.3),
    "personal": (0.0, 0.6),
    "asks": (0.0, -0.5),
    "names": (0.0, 0.7),  # it names a person, place or title
}
CROWDED = 200
TOPIC_REACH = 5
MAX_QUERY_TERMS = 256
_SMALL, _CROWDED = np.array(list(WEIGHTS.values()), np.float32).T
_K1, _B = 1.2, 0.5
_LEADERS, _RIVALS = 3, 24  # how many results are checked for being out of date, and against how many

_TIME = re.compile(r"\b(yesterday|today|tonight|tomorrow|ago|recently|since|last|next|(week|weekend|month|year)s?"
                   r"|(mon|tues|wednes|thurs|fri|satur|sun)days?|(19|20)\d\d)\b")  # fmt: skip
_WHEN = re.compile(r"\b(when|how long|(what|which) (year|month|date|day))\b", re.IGNORECASE)
_PERSONAL = re.compile(r"\b(i|my|me|we|our)\b")
_NAME = re.compile(r"""[a-z] ["']?[A-Z][a-z]""")


class Entry:
    """A memory, and what ranking reads from its text."""

    __slots__ = ("claim", "memory", "terms", "traits")

    def __init__(self, memory: Memory) -> None:
        text = memory.content.lower()
        self.memory = memory
        hashes = list(map(hash, terms(text)))
        self.terms = np.array(hashes, np.int64)
        self.traits = (
            math.log(min(len(text), 300)),
            bool(_TIME.search(text)),
            bool(_PERSONAL.search(text)),
            "?" in text,
            bool(_NAME.search(memory.content)),
        )
        self.claim = Claim(memory.content, hashes)


@dataclass(frozen=True)
class Query:
    text: str
    vector: Vectors
    trust: float = 1.0
    """How far the embedder can be believed about this text, from 0 to 1."""


class ScopeIndex:
    def __init__(self, entries: Sequence[Entry], vectors: Vectors) -> None:
        """Takes at least one entry, in the order of their creation, and a unit vector for each."""
        # Statements of one conversation lie side by side. A fact written on its own has no neighbours.
        threads: dict[str, int] = {}
        thread = np.array([threads.setdefault(entry.memory.thread, len(threads)) for entry in entries])
        order = np.argsort(thread, kind="stable")
        self.entries, self.vectors, thread = [entries[row] for row in order], vectors[order], thread[order]
        count, rows = len(entries), np.arange(len(entries))
        first, last = np.searchsorted(thread, thread), np.searchsorted(thread, thread, "right") - 1
        self._nearby = np.clip(rows + np.arange(-TOPIC_REACH, TOPIC_REACH + 1)[:, None], first, last)

        self._centre = self.vectors.sum(axis=0) / (count + 4)  # a handful of memories says little about the average
        self._spread = np.maximum(np.linalg.norm(self.vectors - self._centre, axis=1), 1e-6)
        self._traits = np.array([entry.traits for entry in self.entries], np.float32).T
        self._after_question = self._traits[3][self._nearby[TOPIC_REACH - 1]] * (rows > first)
        self._stated_at = np.array([entry.memory.updated_at for entry in self.entries])
        self._weights = _SMALL + (_CROWDED - _SMALL) * min(1.0, count / CROWDED) ** 2
        self._index_terms()

        self.expires_at = min(entry.memory.expires_at or math.inf for entry in entries)
        arrays = (value for value in vars(self).values() if isinstance(value, np.ndarray))
        self.size = sum(array.nbytes for array in arrays) + sum(
            1500 + entry.memory.content.__sizeof__() + entry.terms.nbytes for entry in entries
        )

    def _index_terms(self) -> None:
        """A posting for each term of each memory, sorted by term: the row, the BM25 strength, whether it is first."""
        lengths = np.array([len(entry.terms) for entry in self.entries])
        found = np.concatenate([entry.terms for entry in self.entries])
        order = np.argsort(found, kind="stable")
        found, rows = found[order], np.repeat(np.arange(len(lengths)), lengths)[order]
        fresh = np.ones(len(found), bool)
        fresh[1:] = (found[1:] != found[:-1]) | (rows[1:] != rows[:-1])
        repeats = np.bincount(np.cumsum(fresh) - 1)
        self._terms, rows = found[fresh], rows[fresh]
        damping = _K1 * (1 - _B + _B * lengths[rows] / max(lengths.mean(), 1))
        openings = np.array([entry.terms[0] if len(entry.terms) else 0 for entry in self.entries])
        columns = rows, repeats * (_K1 + 1) / (repeats + damping), openings[rows] == self._terms
        self._postings = np.array(columns, np.float32).T.copy()

    def search(self, query: Query, limit: int) -> list[Memory]:
        signals = self.signals(query)
        ranked = (-self._weights.dot(signals)).argsort(kind="stable")[: max(limit, _RIVALS)]
        return [self.entries[row].memory for row in self._newer_first(ranked, query, signals[1])[:limit]]

    def signals(self, query: Query) -> Vectors:
        """A row for each of WEIGHTS, a column for each memory."""
        direction = query.vector - self._centre
        direction *= query.trust / max(math.sqrt(direction.dot(direction)), 1e-6)
        meaning = (self.vectors.dot(direction) - self._centre.dot(direction)) / self._spread

        wanted = list(dict.fromkeys(map(hash, terms(query.text))))[-MAX_QUERY_TERMS:]
        shares, strengths, opens = self._match(wanted)
        wording = strengths.dot(shares)
        nearby = strengths.astype(bool).take(self._nearby, axis=0)
        match = (meaning + 0.8 * wording).take(self._nearby)
        signals = np.empty((len(WEIGHTS), len(self.entries)), np.float32)
        signals[0], signals[1] = meaning, wording
        signals[2] = np.logical_or.reduce(nearby[TOPIC_REACH - 2 : TOPIC_REACH + 1]).dot(shares)
        signals[3] = np.logical_or.reduce(nearby).dot(shares)
        signals[4] = np.maximum.reduce(match)
        signals[5] = match[TOPIC_REACH - 1] * self._after_question
        signals[6] = opens
        signals[7] = self._traits[1] if _WHEN.search(query.text) else 0
        signals[8:] = self._traits
        return signals

    def _match(self, wanted: list[int]) -> tuple[Vectors, Vectors, NDArray[Any]]:
        """For the terms that occur: each one's share of the query, its strength in each memory, and which they open."""
        count, keys = len(self.entries), np.array(wanted, np.int64)
        starts, ends = self._terms.searchsorted(keys).tolist(), self._terms.searchsorted(keys, "right").tolist()
        spans = [(start, end) for start, end in zip(starts, ends, strict=True) if end > start]
        rarity = [math.log((count + 1) / (end - start + 0.5)) for start, end in spans]
        # A term that no memory has still takes a share, or one chance word would count as a full match.
        total = sum(rarity) + 0.5 * (len(wanted) - len(spans)) * math.log((count + 1) / 1.5)
        postings = np.concatenate([self._postings[start:end] for start, end in spans] or [self._postings[:0]])
        rows = postings[:, 0].astype(np.intp)
        strengths = np.zeros((count, len(spans)), np.float32)
        strengths[rows, np.arange(len(spans)).repeat([end - start for start, end in spans])] = postings[:, 1]
        opens = np.bincount(rows, postings[:, 2], count)
        return np.array([each / total for each in rarity], np.float32), strengths, opens

    def _newer_first(self, ranked: NDArray[np.intp], query: Query, wording: Vectors) -> list[int]:
        """Moves a memory just ahead of an older one that it contradicts, if it too bears on the query."""
        order: list[int] = ranked.tolist()
        rivals = ranked[:_RIVALS]
        vectors, rows = self.vectors.take(rivals, axis=0), order[:_RIVALS]
        relevance, stated_at = vectors.dot(query.vector).tolist(), self._stated_at.take(rivals).tolist()
        fit, moves = wording.take(rivals).tolist(), []
        for old, likeness in enumerate(vectors[:_LEADERS].dot(vectors.T).tolist()):
            claim = self.entries[rows[old]].claim
            least = RELATED if claim.attributes else ALIKE
            moves += [
                (stated_at[new], rows[new], rows[old])
                for new, alike in enumerate(likeness)
                if alike > least
                and stated_at[new] > stated_at[old]
                and relevance[new] > 0.45 * relevance[old]
                and self.entries[rows[new]].claim.outdates(claim, alike, fit[new] >= 0.8 * fit[old])
            ]
        for _, newer, older in sorted(moves):
            if order.index(newer) > order.index(older):
                order.remove(newer)
                order.insert(order.index(older), newer)
        return order
