"""Fetches an embedding model from the Hugging Face hub or a folder, and stores it ready to run."""

import json
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hermes_tui.config.embeddings import DEFAULT_MODEL, model_folder, source_folder
from hermes_tui.errors import UserError
from hermes_tui.system.folders import make_private_folder
from hermes_tui.text.i18n import _
from hermes_tui.text.safe import one_line

GRAPH, TOKENIZER, PIECES, FACTS = "model.onnx", "tokenizer.json", "sentencepiece.bpe.model", "facts.json"
PIECE_TABLE, FRAME = "pieces.db", "frame.model"
PIECES_IN_FRAME = 8
"""The special pieces, and a few that make it a valid model."""
_CONFIG, _POOLING, _WEIGHTS = "config.json", "1_Pooling/config.json", "model.safetensors"
# The smallest first.
_MODELS = ("onnx/model_quantized.onnx", _WEIGHTS, "onnx/model.onnx", "model_quantized.onnx", GRAPH)
_DEFAULT_REVISION = "d6cffd338414d6a1c1f5decfad5fec62eebc90d5"
_DEFAULT_BYTES = 219_100_000
"""Known here, so that the hub hears nothing before the user agrees."""


class ModelFailure(UserError):
    def __init__(self, name: str, reason: object) -> None:
        message = _("The model {name} cannot be used ({reason}).")
        super().__init__(message.format(name=name, reason=one_line(str(reason) or type(reason).__name__, 300)))


@contextmanager
def reporting_failure(name: str) -> Iterator[None]:
    """Turn any error into one for the user. These libraries raise plain `Exception`s for a damaged file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise ModelFailure(name, error) from error


def _needed(name: str, present: Collection[str], read_config: Callable[[], Mapping[str, Any]]) -> list[str]:
    """List the files to take: the model, its tokenizer, and those that describe them."""
    config = read_config() if _CONFIG in present else {}
    kind = (config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute"))
    can_convert = kind in (("bert", "gelu", "absolute"), ("xlm-roberta", "gelu", "absolute"))
    model = next((each for each in _MODELS if each in present and (each != _WEIGHTS or can_convert)), None)
    # With XLM-RoBERTa's 250,000 pieces, tokenizer.json takes most of a second to load.
    tokenizer = PIECES if kind[0] == "xlm-roberta" and PIECES in present else TOKENIZER
    if model is None or tokenizer not in present:
        raise ModelFailure(name, _("it needs tokenizer.json, and an ONNX file or a BERT's model.safetensors"))
    return [model, tokenizer, *(each for each in (_CONFIG, _POOLING) if each in present)]


def _read(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.exists() else {}


class _Hub:
    def __init__(self, name: str, scratch: Path) -> None:
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        from huggingface_hub import HfApi, logging

        logging.set_verbosity_error()  # type: ignore[no-untyped-call]
        self._api = HfApi(token=False)
        self._name, self._scratch = name, scratch
        model = self._api.model_info(name, revision=_DEFAULT_REVISION if name == DEFAULT_MODEL else None, timeout=30)
        self._revision = model.sha
        self.needed = _needed(name, [each.rfilename for each in model.siblings or ()], lambda: _read(self.get(_CONFIG)))

    def get(self, file: str) -> Path:
        return Path(self._api.hf_hub_download(self._name, file, revision=self._revision, local_dir=self._scratch))

    def size(self, file: str) -> int:
        from huggingface_hub import hf_hub_url

        return self._api.get_hf_file_metadata(url=hf_hub_url(self._name, file, revision=self._revision)).size or 0


@contextmanager
def _scratch_for(name: str) -> Iterator[Path]:
    with (
        reporting_failure(name),
        tempfile.TemporaryDirectory(prefix=".partial-", dir=make_private_folder(model_folder(name).parent)) as scratch,
    ):
        yield Path(scratch)


def download_size(name: str) -> int:
    if name == DEFAULT_MODEL:
        return _DEFAULT_BYTES
    with _scratch_for(name) as scratch:
        hub = _Hub(name, scratch)
        return sum(map(hub.size, hub.needed))


def _split_up(model: Path) -> None:
    """Write a tokenizer's pieces into a table, and the rest into a model to which any of them can be appended."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    whole = ModelProto.FromString(model.read_bytes())
    rows = ((each.piece, at, ModelProto(pieces=[each]).SerializeToString()) for at, each in enumerate(whole.pieces))
    with closing(sqlite3.connect(model.with_name(PIECE_TABLE))) as table, table:
        table.execute("CREATE TABLE pieces (piece TEXT PRIMARY KEY, id INT, encoded BLOB) WITHOUT ROWID")
        table.executemany(
            "INSERT INTO pieces VALUES (?, ?, ?)", sorted(row for row in rows if row[1] >= PIECES_IN_FRAME)
        )
    del whole.pieces[PIECES_IN_FRAME:]
    model.with_name(FRAME).write_bytes(whole.SerializeToString())


def install(name: str, *, quietly: bool = True) -> None:
    """Fetch and convert a model. Its folder appears whole or not at all."""
    with _scratch_for(name) as scratch:
        if source := source_folder(name):
            present = [each for each in (*_MODELS, TOKENIZER, PIECES, _CONFIG, _POOLING) if (source / each).is_file()]
            needed = _needed(name, present, lambda: _read(source / _CONFIG))
        else:
            hub = _Hub(name, source := scratch / "download")
            from huggingface_hub.utils.tqdm import disable_progress_bars, enable_progress_bars

            (disable_progress_bars if quietly else enable_progress_bars)()
            for file in (needed := hub.needed):
                hub.get(file)
        ready, (model, tokenizer, *_rest) = make_private_folder(scratch / "ready"), needed
        if model == _WEIGHTS:
            from hermes_tui.index.recall.conversion import convert

            convert(source / model, _read(source / _CONFIG), ready / GRAPH)
        else:
            shutil.copyfile(source / model, ready / GRAPH)
        shutil.copyfile(source / tokenizer, ready / tokenizer)
        if tokenizer == PIECES:
            _split_up(ready / PIECES)
        pooling = _read(source / _POOLING)
        facts = {"first_token": bool(pooling.get("pooling_mode_cls_token") or pooling.get("pooling_mode") == "cls")}
        (ready / FACTS).write_text(json.dumps(facts), encoding="utf-8")
        for path in ready.iterdir():
            path.chmod(0o600)
        if not model_folder(name).exists():  # Another process may have been quicker.
            ready.rename(model_folder(name))
