"""Tokenises for XLM-RoBERTa. Loading its 250,000 pieces takes half a second, so a question loads only its own."""

import json
import sqlite3
from contextlib import closing
from functools import cached_property
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from hermes_tui.system.sqlite import AMONG

_TABLE, _FRAME = "pieces.db", "frame.model"
_IN_FRAME = 8
"""The special pieces, and a few that make it a valid model."""
_LONGEST_PIECE = 16
_TEXTS_BEFORE_LOADING = 30


def split_up(model: Path) -> None:
    """Write its pieces into a table beside it, and the rest into a model to which any of them can be appended."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    whole = ModelProto.FromString(model.read_bytes())
    rows = ((each.piece, at, ModelProto(pieces=[each]).SerializeToString()) for at, each in enumerate(whole.pieces))
    with closing(sqlite3.connect(model.with_name(_TABLE))) as table, table:
        table.execute("CREATE TABLE pieces (piece TEXT PRIMARY KEY, id INT, encoded BLOB) WITHOUT ROWID")
        table.executemany("INSERT INTO pieces VALUES (?, ?, ?)", sorted(row for row in rows if row[1] >= _IN_FRAME))
    del whole.pieces[_IN_FRAME:]
    model.with_name(_FRAME).write_bytes(whole.SerializeToString())


class Pieces:
    def __init__(self, model: Path, most: int) -> None:
        self._model = model
        self._most = most
        self._frame = model.with_name(_FRAME).read_bytes()
        self._texts = 0

    @cached_property
    def _whole(self) -> SentencePieceProcessor:
        return SentencePieceProcessor(model_proto=self._model.read_bytes())

    def _by_own_pieces(self, text: str) -> list[int]:
        plain = SentencePieceProcessor(model_proto=self._frame).normalize(text)
        parts = {plain[at : at + size] for at in range(len(plain)) for size in range(1, _LONGEST_PIECE + 1)}
        with closing(sqlite3.connect(self._model.with_name(_TABLE))) as table:
            rows = table.execute(
                f"SELECT id, encoded FROM pieces WHERE piece {AMONG}", (json.dumps([*parts]),)
            ).fetchall()
        own = SentencePieceProcessor(model_proto=b"".join([self._frame, *(encoded for _id, encoded in rows)]))
        ids = [*range(_IN_FRAME), *(number for number, _encoded in rows)]
        return [ids[each] for each in own.encode(text)]

    def __call__(self, text: str) -> list[int]:
        self._texts += 1
        ids = self._whole.encode(text) if self._texts > _TEXTS_BEFORE_LOADING else self._by_own_pieces(text)
        # The model numbers the pieces one higher. It starts with 0, ends with 2, and has 3 for an unknown piece.
        return [0, *(each + 1 if each else 3 for each in ids[: self._most - 2]), 2]
