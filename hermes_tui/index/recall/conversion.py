"""Converts a BERT or XLM-RoBERTa encoder's published weights to an 8-bit ONNX model, for one text at a time.

Few makers publish such a file, and their exporters need PyTorch. It is half the download of a full ONNX model.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

_RUNTIME = "com.microsoft"
_LARGEST_WEIGHT = 63
"""With all eight bits, sums overflow on x86 processors that lack VNNI."""
_ROWS_AT_ONCE = 8192


def _rounded(rows: NDArray[Any], largest: int) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Give each row as whole numbers, and the factor that restores it."""
    numbers, scales = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        exact = rows[part].astype(np.float32)
        scales[part] = np.maximum(np.abs(exact).max(axis=1), 1e-12) / largest
        numbers[part] = np.rint(exact / scales[part, None])
    return numbers, scales


class _Graph:
    def __init__(self, weights: Mapping[str, NDArray[Any]], config: Mapping[str, Any]) -> None:
        self._weights = weights
        self._config = config
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        """Add a node, and give the name of its result."""
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.constants.append(numpy_helper.from_array(each, f"constant{len(self.constants)}"))
            names.append(each if isinstance(each, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(operator, names, [f"node{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def _exact(self, name: str) -> NDArray[np.float32]:
        return self._weights[name].astype(np.float32)

    def _dense(self, name: str, given: str) -> str:
        numbers, scales = _rounded(self._weights[f"{name}.weight"], _LARGEST_WEIGHT)
        bias = self._exact(f"{name}.bias")
        return self.add("DynamicQuantizeMatMul", given, numbers.T, scales, "", bias, domain=_RUNTIME)

    def _normalised_sum(self, name: str, first: str, second: str) -> str:
        factors = (self._exact(f"{name}.LayerNorm.{part}") for part in ("weight", "bias"))
        total = self.add("Add", first, second)
        return self.add("LayerNormalization", total, *factors, epsilon=self._config["layer_norm_eps"])

    def embedded(self, ids: str) -> str:
        numbers, scales = _rounded(self._weights["embeddings.word_embeddings.weight"], 127)
        words = self.add("Cast", self.add("Gather", numbers, ids), to=TensorProto.FLOAT)
        words = self.add("Mul", words, self.add("Gather", scales[:, None], ids))
        first = 0 if self._config["model_type"] == "bert" else self._config["pad_token_id"] + 1
        places = self._exact("embeddings.position_embeddings.weight")[first:]
        places += self._exact("embeddings.token_type_embeddings.weight")[0]
        own = self.add("Slice", places, np.zeros(1, np.int64), self.add("Shape", ids, start=1))
        return self._normalised_sum("embeddings", words, own)

    def layer(self, name: str, given: str) -> str:
        parts = [self._dense(f"{name}.attention.self.{part}", given) for part in ("query", "key", "value")]
        heard = self.add("MultiHeadAttention", *parts, num_heads=self._config["num_attention_heads"], domain=_RUNTIME)
        heard = self._dense(f"{name}.attention.output.dense", heard)
        given = self._normalised_sum(f"{name}.attention.output", heard, given)
        widened = self.add("Gelu", self._dense(f"{name}.intermediate.dense", given), domain=_RUNTIME)
        return self._normalised_sum(f"{name}.output", self._dense(f"{name}.output.dense", widened), given)


def convert(weights: Path, config: Mapping[str, Any], target: Path) -> None:
    """Write the model. Its large tables go into a file beside `target`, which the runtime maps."""
    graph = _Graph(load_file(weights), config)
    states = graph.embedded("input_ids")
    for number in range(config["num_hidden_layers"]):
        states = graph.layer(f"encoder.layer.{number}", states)
    given = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])
    result = helper.make_tensor_value_info(states, TensorProto.FLOAT, [1, "tokens", config["hidden_size"]])
    model = helper.make_model(
        helper.make_graph(graph.nodes, "encoder", [given], [result], graph.constants),
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)],
        ir_version=8,
    )
    onnx.save(model, target, save_as_external_data=True, location="weights.bin")
