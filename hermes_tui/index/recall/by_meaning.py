"""Recall by meaning: a scan of every vector, and its fusion with recall by words."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from math import log, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hermes_tui.index.recall.endpoint import Vectors
from hermes_tui.index.recall.scoring import Candidate
from hermes_tui.index.recall.vector_file import VectorFile
from hermes_tui.index.text.documents import Scope
from hermes_tui.index.text.text_index import TextIndex
from hermes_tui.query.matches import Hit

_BLOCKS_AT_ONCE = 64
_PULL_TO_ALL = 2
"""A script's mean is taken as if it had this many more passages of the overall mean."""
_LUCK = 0.3
_MEANING = 0.1
_SHORTLIST = 20


class Nearest(NamedTuple):
    """A conversation's closest passage."""

    lead: float
    """In standard deviations above the other passages of its script."""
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
    blocks: list[tuple[str, int, str, bytes]] = []
    pieces: list[Vectors] = []
    with vectors.file.transaction() as connection, vectors.file.decoding():
        cursor = connection.execute("SELECT root, number, conversation, scripts, vectors FROM blocks")
        while rows := cursor.fetchmany(_BLOCKS_AT_ONCE):
            blocks += ((root, number, conversation, scripts) for root, number, conversation, scripts, _vectors in rows)
            matrix = (
                np.frombuffer(b"".join(row[-1] for row in rows), np.int8).reshape(-1, len(question)).astype(np.float32)
            )
            pieces.append(np.einsum("ij,j->i", matrix, question) / np.sqrt(np.einsum("ij,ij->i", matrix, matrix)))
        if not blocks:
            return {}
        leads = _standardised(np.concatenate(pieces), np.frombuffer(b"".join(block[-1] for block in blocks), np.uint8))
    best: dict[str, Nearest] = {}
    counts: dict[str, int] = {}
    remaining = iter(leads.tolist())
    for root, number, conversation, scripts in blocks:
        own = list(islice(remaining, len(scripts)))
        counts[conversation] = counts.get(conversation, 0) + len(own)
        if (lead := max(own)) > (best[conversation].lead if conversation in best else -np.inf):
            best[conversation] = Nearest(lead, root, number, own.index(lead))
    # The more passages a conversation has, the closer its best is by luck alone.
    return {key: each._replace(lead=each.lead - _LUCK * sqrt(2 * log(counts[key]))) for key, each in best.items()}


class Fusion:
    def __init__(self, vectors: VectorFile, index: TextIndex, scope: Scope) -> None:
        self._vectors = vectors
        self._index = index
        self._scope = scope

    def _passage(self, conversation: str, nearest: Nearest) -> Iterator[Candidate]:
        """Its messages that the transcript still shows as they were."""
        block = self._vectors.blocks_of(nearest.root).get(nearest.block, [])
        condition, values = self._scope.sql()
        sql = (
            "SELECT d.weight FROM docs d WHERE d.chain = (SELECT number FROM chains WHERE root = ?)"
            f" AND (d.message_id, d.piece, d.checksum) = (?, ?, ?) AND {condition}"
        )
        for place in block[nearest.position].places if nearest.position < len(block) else ():
            for (weight,) in self._index.file.query(
                sql, (nearest.root, place.message_id, place.piece, place.checksum, *values)
            ):
                hit = Hit(conversation, nearest.root, place.message_id, place.piece, weight)
                yield Candidate(conversation, 0, (hit,), start=place.start)

    def fused(
        self, by_words: Sequence[Candidate], nearest: dict[str, Nearest], allowed: Collection[str], most: int | None
    ) -> list[Candidate]:
        """The share of the description that a conversation's words cover, plus its lead in meaning."""
        found = {each.conversation: each for each in by_words}
        leads = {key: _MEANING * max(0, each.lead) for key, each in nearest.items() if key in allowed}
        closest = sorted(filter(leads.get, leads), key=leads.__getitem__, reverse=True)
        for key in closest[: most and max(most, _SHORTLIST)]:
            score = found[key].score if key in found else 0
            if (key not in found or not found[key].hits or leads[key] > 2 * score) and (
                passage := next(self._passage(key, nearest[key]), None)
            ):
                found[key] = passage._replace(score=score, terms=found[key].terms if key in found else ())
        return [each._replace(score=each.score + leads.get(key, 0)) for key, each in found.items()]
