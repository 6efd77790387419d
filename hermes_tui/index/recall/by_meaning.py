"""Scores conversations by meaning, in a scan of every vector, and adds that to their scores by words."""

import struct
import zlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hermes_tui.index.catalogue import Catalogue
from hermes_tui.index.recall.ranking import Candidate
from hermes_tui.index.recall.vector_file import VectorFile
from hermes_tui.index.text.documents import Scope
from hermes_tui.query.terms import Hit
from hermes_tui.query.wordforms import script_of

Vectors = NDArray[np.float32]
_BLOCKS_AT_ONCE = 16
"""Few enough to stay in the processor's cache."""
_PULL_TO_ALL = 2
"""A script's mean is taken as if it had this many more passages of the overall mean."""
_SHARPNESS = 1.5
"""Of the soft maximum over a conversation's passages."""
_COVERED, _MEANING = (0.3, 0.6), (0.13, 0.04)
"""The more of the description that some conversation's words cover, the less meaning counts."""
_WELL_COVERED = 0.5
_CLOSE_FROM, _CLOSE_BY_LEAD, _CLOSE_BY_WORDS = 0.58, 0.1, 0.15
_FOREIGN_FROM_LEAD, _FOREIGN, _FOREIGN_AT_MOST = 1.5, 0.15, 0.35
_SHORTLIST = 20


def quantised(vectors: Vectors) -> list[bytes]:
    """Encode each vector as a signed byte for each dimension, and the float that scales them back to length one."""
    rounded = np.rint(vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True)))
    return [row.astype(np.int8).tobytes() + struct.pack("<f", 1 / np.linalg.norm(row)) for row in rounded]


def script_number(text: str) -> int:
    """Give a byte that stands for the script in which the start of a text is mostly written."""
    weights: Counter[str] = Counter()
    for letter in filter(str.isalpha, text[:120]):
        weights[script_of(letter)] += len(letter.encode())
    return zlib.crc32(max(weights, key=weights.__getitem__, default="").encode()) & 0xFF


class Nearest(NamedTuple):
    """How close a conversation is to the description, and its closest passage."""

    lead: float
    """In standard deviations above the other passages of their script."""
    similarity: float
    script: int
    root: str
    block: int
    position: int


def scan(vectors: VectorFile, question: Vectors) -> dict[str, Nearest]:
    """Compare every passage with the question."""
    layout = np.dtype([("bytes", np.int8, len(question)), ("scale", "<f4")])
    blocks, pieces = [], []
    with vectors.file.transaction() as connection, vectors.file.decoding():
        connection.execute(f"PRAGMA mmap_size = {2**30}")  # Reading page by page would take most of the time.
        cursor = connection.execute("SELECT root, number, conversation, scripts, vectors FROM blocks")
        while rows := cursor.fetchmany(_BLOCKS_AT_ONCE):
            blocks += [row[:-1] for row in rows]
            stored = np.frombuffer(b"".join([row[-1] for row in rows]), layout)
            pieces.append(stored["bytes"].astype(np.float32) @ question * stored["scale"])
        if not blocks:
            return {}
        roots, numbers, owners, scripts_by_block = zip(*blocks, strict=True)
        similarity, scripts = np.concatenate(pieces), np.frombuffer(b"".join(scripts_by_block), np.uint8)
        if not np.isfinite(similarity).all():
            raise ValueError("a damaged scale")
        # A model finds any text in the question's language closer than the right one in another.
        sums, counts = np.bincount(scripts, similarity), np.bincount(scripts)
    leads = similarity - ((sums + _PULL_TO_ALL * similarity.mean()) / (counts + _PULL_TO_ALL))[scripts]
    leads /= leads.std() or 1
    keys = {key: at for at, key in enumerate(dict.fromkeys(owners))}
    sizes = np.array([*map(len, scripts_by_block)])
    block_of, owner_of = np.arange(len(blocks)).repeat(sizes), np.repeat([keys[key] for key in owners], sizes)
    # The more passages a conversation has, the closer its best are by luck alone.
    soft_maxima = np.log(np.bincount(owner_of, np.exp(_SHARPNESS * leads)) / np.bincount(owner_of) ** 0.5) / _SHARPNESS
    maxima, best = np.full(len(keys), -np.inf), np.empty(len(keys), np.intp)
    np.maximum.at(maxima, owner_of, leads)
    tops = np.flatnonzero(leads == maxima[owner_of])
    best[owner_of[tops]] = tops
    positions = best - (sizes.cumsum() - sizes)[block_of[best]]
    columns = (each.tolist() for each in (soft_maxima, similarity[best], scripts[best], block_of[best], positions))
    return {
        key: Nearest(lead, alike, script, roots[block], numbers[block], position)
        for key, lead, alike, script, block, position in zip(keys, *columns, strict=True)
    }


class Fusion(NamedTuple):
    """Joins one profile's scores by words and by meaning."""

    vectors: VectorFile
    catalogue: Catalogue
    scope: Scope
    alike_from: float | None
    """The similarity from which this model's texts are on one subject, if that was measured."""

    def fuse(
        self, by_words: Sequence[Candidate], question: Vectors, script: int, allowed: Collection[str], most: int | None
    ) -> list[Candidate]:
        """Add each conversation's lead in meaning to its score, and bring in the closest that words did not find."""
        nearest = scan(self.vectors, question)
        found = {each.conversation: each for each in by_words}
        weight = float(np.interp(max((each.score for each in by_words), default=0), _COVERED, _MEANING))
        leads = {key: weight * max(0, each.lead) for key, each in nearest.items() if key in allowed}
        for key in (key for key in leads if nearest[key].script != script):
            leads[key] += max(0, self._guess_coverage(nearest[key]) - (found[key].score if key in found else 0))
        closest = sorted(filter(leads.get, leads), key=leads.__getitem__, reverse=True)
        for key in closest[: most and max(most, _SHORTLIST)]:
            own = found.get(key, Candidate(key, 0))
            if (not own.hits or leads[key] > 2 * own.score) and (passage := self._passage(own, nearest[key])):
                found[key] = passage
        return [
            each._replace(
                score=each.score + leads.get(key, 0), is_close_in_meaning=self._is_close(each, nearest.get(key))
            )
            for key, each in found.items()
        ]

    def _passage(self, candidate: Candidate, nearest: Nearest) -> Candidate | None:
        """Point a candidate at its closest passage, if the transcript still shows that as it was."""
        in_scope, values = self.scope.sql()
        sql = f"""SELECT d.weight FROM docs d JOIN chains ON chain = number
            WHERE (profile, root, d.message_id, d.piece, d.checksum) = (?, ?, ?, ?, ?) AND {in_scope}"""
        for place in self.vectors.places_of(nearest.root, nearest.block, nearest.position):
            for (weight,) in self.catalogue.file.query(
                sql, (self.catalogue.profile, nearest.root, *place[:3], *values)
            ):
                hit = Hit(candidate.conversation, nearest.root, place.message_id, place.piece, weight)
                return candidate._replace(hits=(hit,), start=place.start)
        return None

    def _guess_coverage(self, nearest: Nearest) -> float:
        """Guess what a chat's words would cover, were it in the description's script. Else chance words beat it."""
        if self.alike_from is None:
            return _FOREIGN * (nearest.lead > _FOREIGN_FROM_LEAD)
        return min(_FOREIGN_AT_MOST, 0.1 + 5 * (nearest.similarity - self.alike_from))

    def _is_close(self, by_words: Candidate, nearest: Nearest | None) -> bool:
        """Whether it is no weak match. What words cover well may lie in a title or a tool's output, with no vector."""
        if nearest is None or by_words.score >= _WELL_COVERED:
            return not by_words.is_weak
        if self.alike_from is None:
            return by_words.score + _CLOSE_BY_LEAD * nearest.lead >= _CLOSE_FROM
        return nearest.similarity + _CLOSE_BY_WORDS * by_words.score >= self.alike_from
