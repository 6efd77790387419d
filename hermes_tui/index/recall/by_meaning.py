"""Recall by meaning: a scan of every vector, and its fusion with recall by words."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from math import inf, log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hermes_tui.index.recall.local_model import Vectors
from hermes_tui.index.recall.scoring import Candidate
from hermes_tui.index.recall.vector_file import VectorFile
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.text_index import TextIndex
from hermes_tui.query.matches import Hit

_BLOCKS_AT_ONCE = 8
"""Few enough to stay in the processor's cache."""
_MAPPED_BYTES = 2**30
_PULL_TO_ALL = 2
"""A script's mean is taken as if it had this many more passages of the overall mean."""
_LUCK = 0.3
_BEST_PASSAGES = 3
_BEHIND_THE_BEST = 1.5
"""The lead that a passage is taken to have less than the best, in a conversation that is too short to have it."""
_COVERED, _MEANING = (0.3, 0.6), (0.15, 0.04)
"""The more of the description that some conversation's words cover, the less meaning counts."""
_SURE_FROM, _SURE_BY_LEAD, _SURE_BY_WORDS = 0.58, 0.1, 0.15
_FOREIGN_FROM_LEAD, _FOREIGN, _FOREIGN_AT_MOST = 2, 0.15, 0.35
_WELL_COVERED = 0.45
_SHORTLIST = 20


class Nearest(NamedTuple):
    """A conversation's closest passage."""

    lead: float
    """Of it and the next closest, in standard deviations above the other passages of their script."""
    similarity: float
    script: int
    root: str
    block: int
    position: int


def _standardised(similarity: Vectors, scripts: NDArray[np.uint8]) -> NDArray[np.float64]:
    """A model finds any text in the question's language closer than the right one in another."""
    means = (np.bincount(scripts, similarity) + _PULL_TO_ALL * similarity.mean()) / (
        np.bincount(scripts) + _PULL_TO_ALL
    )
    centred = similarity - means[scripts]
    return np.asarray(centred / (centred.std() or 1), dtype=np.float64)


def scan(vectors: VectorFile, question: Vectors) -> dict[str, Nearest]:
    layout = np.dtype([("bytes", np.int8, len(question)), ("scale", "<f4")])
    blocks: list[tuple[str, int, str, bytes]] = []
    pieces: list[Vectors] = []
    with vectors.file.transaction() as connection, vectors.file.decoding():
        connection.execute(f"PRAGMA mmap_size = {_MAPPED_BYTES}")  # Reading page by page would take most of the time.
        cursor = connection.execute("SELECT root, number, conversation, scripts, vectors FROM blocks")
        while rows := cursor.fetchmany(_BLOCKS_AT_ONCE):
            blocks += [(root, number, conversation, scripts) for root, number, conversation, scripts, _vectors in rows]
            stored = np.frombuffer(b"".join([vectors for *_block, vectors in rows]), layout)
            pieces.append(stored["bytes"].astype(np.float32) @ question * stored["scale"])
        if not blocks:
            return {}
        all_scripts = np.frombuffer(b"".join(scripts for *_block, scripts in blocks), np.uint8)
        if not np.isfinite(similarity := np.concatenate(pieces)).all():
            raise ValueError("a damaged scale")
        leads = _standardised(similarity, all_scripts)
    sizes = np.array([len(scripts) for *_block, scripts in blocks])
    starts = sizes.cumsum() - sizes
    tops, places = _tops(leads, starts, sizes)
    counts: Counter[str] = Counter()
    closest: dict[str, tuple[int, list[float]]] = {}
    for at, own in sorted(enumerate(tops.T.tolist()), key=lambda each: -each[1][0]):
        conversation = blocks[at][2]
        counts[conversation] += len(blocks[at][3])
        closest.setdefault(conversation, (at, []))[1].extend(own)
    scripts_at = all_scripts[places].tolist()
    positions, similarities = (places - starts).tolist(), similarity[places].tolist()
    return {
        conversation: Nearest(
            _lead(own, counts[conversation]), similarities[at], scripts_at[at], *blocks[at][:2], positions[at]
        )
        for conversation, (at, own) in closest.items()
    }


def _tops(
    leads: NDArray[np.float64], starts: NDArray[np.int64], sizes: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Take each block's highest leads out of `leads`, and say where its very highest was."""
    tops, places = [], []
    for _rank in range(_BEST_PASSAGES):
        tops.append(np.maximum.reduceat(leads, starts))
        at_top = np.flatnonzero(leads == tops[-1].repeat(sizes))
        places.append(at_top[at_top.searchsorted(starts)])
        leads[places[-1]] = -inf
    return np.array(tops), places[0]


def _lead(leads: list[float], passages: int) -> float:
    best = sorted(leads, reverse=True)[:_BEST_PASSAGES]
    mean = sum(best[0] - _BEHIND_THE_BEST if each == -inf else each for each in best) / _BEST_PASSAGES
    # The more passages a conversation has, the closer its best are by luck alone.
    return (best[0] + mean) / 2 - _LUCK * sqrt(2 * log(passages))


class Fusion:
    def __init__(self, vectors: VectorFile, index: TextIndex, scope: Scope, alike_from: float | None) -> None:
        """`alike_from` is the similarity from which this model's texts are on one subject, if that was measured."""
        self._alike_from = alike_from
        self._vectors = vectors
        self._index = index
        self._scope = scope

    def _passage(self, conversation: str, nearest: Nearest) -> Iterator[Candidate]:
        """Its messages that the transcript still shows as they were."""
        block = self._vectors.blocks_of(nearest.root).get(nearest.block, [])
        condition, values = self._scope.sql()
        sql = (
            "SELECT d.weight FROM docs d JOIN chains ON chain = number"
            f" WHERE profile = {self._index.profile} AND root = ?"
            f" AND (d.message_id, d.piece, d.checksum) = (?, ?, ?) AND {condition}"
        )
        for place in block[nearest.position].places if nearest.position < len(block) else ():
            for (weight,) in self._index.file.query(
                sql, (nearest.root, place.message_id, place.piece, place.checksum, *values)
            ):
                hit = Hit(conversation, nearest.root, place.message_id, place.piece, weight)
                yield Candidate(conversation, 0, (hit,), start=place.start)

    def _for_want_of_words(self, nearest: Nearest) -> float:
        """Guess what its words would cover, were it in the description's script. Else chance words would beat it."""
        if self._alike_from is None:
            return _FOREIGN * (nearest.lead > _FOREIGN_FROM_LEAD)
        return min(_FOREIGN_AT_MOST, 0.1 + 5 * (nearest.similarity - self._alike_from))

    def fused(
        self,
        by_words: Sequence[Candidate],
        nearest: dict[str, Nearest],
        script: int,
        allowed: Collection[str],
        most: int | None,
    ) -> list[Candidate]:
        """The share of the description that a conversation's words cover, plus its lead in meaning."""
        found = {each.conversation: each for each in by_words}
        weight = float(np.interp(max((each.score for each in by_words), default=0), _COVERED, _MEANING))
        leads = {key: weight * max(0, each.lead) for key, each in nearest.items() if key in allowed}
        for key in (key for key in leads if nearest[key].script != script):
            leads[key] += max(0, self._for_want_of_words(nearest[key]) - (found[key].score if key in found else 0))
        closest = sorted(filter(leads.get, leads), key=leads.__getitem__, reverse=True)
        for key in closest[: most and max(most, _SHORTLIST)]:
            score = found[key].score if key in found else 0
            if (key not in found or not found[key].hits or leads[key] > 2 * score) and (
                passage := next(self._passage(key, nearest[key]), None)
            ):
                found[key] = passage._replace(score=score, terms=found[key].terms if key in found else ())
        return [
            each._replace(score=each.score + leads.get(key, 0), weak=self._is_weak(each, nearest.get(key)))
            for key, each in found.items()
        ]

    def _is_weak(self, by_words: Candidate, nearest: Nearest | None) -> bool:
        """What the words cover well is never weak: it may lie in a title or a tool's output, which have no vector."""
        if nearest is None or by_words.score >= _WELL_COVERED:
            return by_words.is_weak
        if self._alike_from is None:
            return by_words.score + _SURE_BY_LEAD * nearest.lead < _SURE_FROM
        return nearest.similarity + _SURE_BY_WORDS * by_words.score < self._alike_from
