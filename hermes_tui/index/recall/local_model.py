"""Runs an embedding model in this process, on one core."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from hermes_tui.config.embeddings import model_folder
from hermes_tui.index.recall.by_meaning import Vectors
from hermes_tui.index.recall.model_files import (
    FACTS,
    FRAME,
    GRAPH,
    PIECE_TABLE,
    PIECES,
    PIECES_IN_FRAME,
    TOKENIZER,
    reporting_failure,
)
from hermes_tui.system.sqlite import AMONG

if TYPE_CHECKING:
    from sentencepiece import SentencePieceProcessor

_MOST_TOKENS = 512
_LONGEST_PIECE = 16
_TEXTS_BEFORE_LOADING = 30
_LOADING = threading.Lock()


def _processor(model: bytes) -> "SentencePieceProcessor":
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_proto=model)


class Pieces:
    """XLM-RoBERTa's tokenizer. Its 250,000 pieces take half a second to load, so a question loads only its own."""

    def __init__(self, model: Path) -> None:
        self._model = model
        self._frame = model.with_name(FRAME).read_bytes()
        self._texts = 0

    @cached_property
    def _whole(self) -> "SentencePieceProcessor":
        return _processor(self._model.read_bytes())

    def _by_own_pieces(self, text: str) -> list[int]:
        plain = _processor(self._frame).normalize(text)
        parts = {plain[at : at + size] for at in range(len(plain)) for size in range(1, _LONGEST_PIECE + 1)}
        with closing(sqlite3.connect(self._model.with_name(PIECE_TABLE))) as table:
            rows = table.execute(
                f"SELECT id, encoded FROM pieces WHERE piece {AMONG}", (json.dumps([*parts]),)
            ).fetchall()
        own = _processor(b"".join([self._frame, *(encoded for _id, encoded in rows)]))
        ids = [*range(PIECES_IN_FRAME), *(number for number, _encoded in rows)]
        return [ids[each] for each in own.encode(text)]

    def __call__(self, text: str) -> list[int]:
        self._texts += 1
        ids = self._whole.encode(text) if self._texts > _TEXTS_BEFORE_LOADING else self._by_own_pieces(text)
        # The model numbers the pieces one higher. It starts with 0, ends with 2, and has 3 for an unknown piece.
        return [0, *(each + 1 if each else 3 for each in ids[: _MOST_TOKENS - 2]), 2]


def _tokenizer(folder: Path) -> Callable[[str], list[int]]:
    if (folder / PIECES).exists():
        return Pieces(folder / PIECES)
    from tokenizers import Tokenizer, Truncation

    compiled = Tokenizer.from_file(str(folder / TOKENIZER)).compile()
    return lambda text: list(compiled.encode(text, padding=None, truncation=Truncation(_MOST_TOKENS)).ids)


class LocalModel:
    def __init__(self, name: str, folder: Path) -> None:
        # Without this, the runtime reports to its maker as soon as it is imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self._name = name
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._tokens = _tokenizer(folder)
        self._takes_first_token = json.loads((folder / FACTS).read_bytes())["first_token"]

    def _vector(self, text: str) -> Vectors:
        ids = np.array([self._tokens(text)], np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states = np.atleast_2d(self._session.run(None, {name: given[name] for name in self._inputs})[0][0])
        vector = states[0] if self._takes_first_token else states.mean(axis=0)
        return np.asarray(vector / np.linalg.norm(vector), np.float32)

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Give a row of length one for each text. In a batch, each would be rounded by the largest of them all."""
        with reporting_failure(self._name):
            return np.stack([self._vector(text) for text in texts])


_loaded = lru_cache(maxsize=1)(LocalModel)


def local_model(name: str) -> LocalModel:
    """Load an installed model. It stays loaded for the next question."""
    with _LOADING, reporting_failure(name):
        return _loaded(name, model_folder(name))
