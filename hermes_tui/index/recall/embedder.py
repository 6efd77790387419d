"""Giving passages their vectors, a block at a time, so that work that is stopped resumes."""

import struct
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from hermes_tui.archive.reading import Records
from hermes_tui.config.embeddings import EmbeddingModel
from hermes_tui.errors import CancelCheck
from hermes_tui.index.catalogue import Catalogue, Chain
from hermes_tui.index.recall.local_model import Vectors
from hermes_tui.index.recall.passages import EmbeddingInput, passages
from hermes_tui.index.recall.vector_file import BLOCK_SIZE, Embedded, VectorFile
from hermes_tui.index.text.documents import documents
from hermes_tui.query.wordforms import script_of
from hermes_tui.secrets.masker import Masker

_TEXTS_PER_REQUEST = 10
"""The most that some hosted services take."""
_LETTERS_FOR_SCRIPT = 120


class Encoder(Protocol):
    """An endpoint, or a model in this process."""

    def embed(self, texts: Sequence[str]) -> Vectors: ...

    def close(self) -> None: ...


def quantised(vectors: Vectors) -> list[bytes]:
    """A signed byte for each dimension, then the float that scales them back to length one."""
    rounded = np.rint(vectors * (127 / np.abs(vectors).max(axis=1, keepdims=True)))
    return [row.astype(np.int8).tobytes() + struct.pack("<f", 1 / np.linalg.norm(row)) for row in rounded]


def script_number(text: str) -> int:
    weights: Counter[str] = Counter()
    for letter in filter(str.isalpha, text[:_LETTERS_FOR_SCRIPT]):
        weights[script_of(letter)] += len(letter.encode())
    return zlib.crc32(max(weights, key=weights.__getitem__, default="").encode()) & 0xFF


def masked_passages(records: Records, chain: Chain, secrets: Sequence[str]) -> list[EmbeddingInput]:
    masker, transcript = Masker(secrets), records.transcript(chain.parts)
    # A key that a tool printed by name may stand bare in a reply, so all is read once beforehand.
    for batch in records.batches(transcript.entries, lambda entry: [entry.id]):
        for row in records.rows([entry.id for entry in batch]).values():
            masker.learn_row(row)
    return passages(documents(transcript), masker.text)


class Embedder:
    def __init__(
        self, records: Records, file: VectorFile, model: EmbeddingModel, client: Encoder, secrets: Sequence[str]
    ) -> None:
        self._records = records
        self._file = file
        self._model = model
        self._client = client
        self._secrets = secrets

    def _embedded(self, new: Sequence[EmbeddingInput], check_cancelled: CancelCheck) -> Iterator[Embedded]:
        for start in range(0, len(new), _TEXTS_PER_REQUEST):
            check_cancelled()
            batch = new[start : start + _TEXTS_PER_REQUEST]
            vectors = self._client.embed([self._model.passage_prefix + passage.text for passage in batch])
            for passage, vector in zip(batch, quantised(vectors), strict=True):
                yield Embedded(tuple(passage.places), script_number(passage.text), vector)

    def update(self, chain: Chain, catalogue: Catalogue, check_cancelled: CancelCheck) -> Iterator[None]:
        """Yields after each block that it writes. A passage that has its vector is not sent again."""
        stored = self._file.blocks_of(chain.root)
        known = {each.places: each for block in stored.values() for each in block}
        wanted = masked_passages(self._records, chain, self._secrets)
        starts = range(0, len(wanted), BLOCK_SIZE)
        for number, start in enumerate(starts):
            own = wanted[start : start + BLOCK_SIZE]
            new = list(self._embedded([each for each in own if tuple(each.places) not in known], check_cancelled))
            known.update((each.places, each) for each in new)
            block = [known[tuple(each.places)] for each in own]
            if block == stored.get(number):
                continue
            # It may have been deleted, and its vectors purged, while the endpoint was at work.
            if [each.revision for each in catalogue.chains("number = ? AND signature > ''", chain.number)] != [
                chain.revision
            ]:
                return
            if new and self._file.start_afresh_unless("size", len(new[-1].vector)):
                return
            self._file.write_block(chain.root, chain.conversation, number, block)
            yield
        self._file.finish(chain, len(starts))
