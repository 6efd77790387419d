"""Runs an embedding model in this process, on one core."""

import json
import os
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from hermes_tui.config.embeddings import model_folder
from hermes_tui.index.recall.by_meaning import Vectors
from hermes_tui.index.recall.model_files import FACTS, GRAPH, PIECES, TOKENIZER, reporting_failure

_MOST_TOKENS = 512
_LOADING = threading.Lock()


def _tokenizer(folder: Path) -> Callable[[str], list[int]]:
    if (folder / PIECES).exists():
        from hermes_tui.index.recall.pieces import Pieces

        return Pieces(folder / PIECES, _MOST_TOKENS)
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
