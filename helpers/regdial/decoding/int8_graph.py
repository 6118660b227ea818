"""Turn a Llama's safetensors into an 8-bit graph for ONNX Runtime, with NumPy alone.

Weights have one scale for each output, and activations one for each token, so that rows do not affect each other and
each product is one integer kernel. A few huge channels would use up such a scale, so both sides of every product are
rotated alike, which spreads those out and leaves the product as it was. RMSNorm does not see a rotation, so that of the
residual stream is folded into the weights and costs nothing (QuaRot, Ashkboos et al. 2024).
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper, save_model
from scipy.fft import dct
from scipy.linalg import hadamard

from regdial.decoding.int8_sums import signed_sums_overflow
from regdial.llama.config import Shape
from regdial.quantisation import INT8_MAX, UINT8_ZERO, quantise_rows

_GROUP = 64  # channels that are rotated together, where that is done while the model runs
_CLIP = 4.5  # standard deviations; a normed and rotated token is close to standard normal
_CONTRIB = ("GroupQueryAttention", "MatMulIntegerToFloat", "QuickGelu")  # ONNX Runtime's own operators
_INLINE_BYTES = 2**16  # a larger constant goes into the weights' file
_PAGE_BYTES = 4096

_WeightReader = Callable[[str], np.ndarray]


def _rotate(x: np.ndarray) -> np.ndarray:
    """Each row under one fixed rotation that mixes all channels: random signs, then a cosine transform."""
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), x.shape[-1])
    return dct(x * signs, norm="ortho")


class _Graph:
    """Each method adds nodes, and gives the name of their result. An array as an input becomes a constant."""

    def __init__(self, weights_file: BinaryIO, norm_eps: float) -> None:
        self._file = weights_file
        self._norm_eps = norm_eps
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        if value.nbytes < _INLINE_BYTES:
            self.constants.append(numpy_helper.from_array(value, name))
        else:
            self.constants.append(self._store_in_file(value, name))
        return name

    def _store_in_file(self, value: np.ndarray, name: str) -> TensorProto:
        """Write `value` at the edge of a page, where it can be mapped into memory."""
        data_type = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor = TensorProto(name=name, dims=value.shape, data_type=data_type, data_location=TensorProto.EXTERNAL)
        padding = -self._file.tell() % _PAGE_BYTES
        self._file.write(bytes(padding))
        place = {"location": Path(self._file.name).name, "offset": self._file.tell(), "length": value.nbytes}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._file.write(value.tobytes())
        return tensor

    def node(self, operator: str, *inputs: Any, more_outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        input_names = [one if isinstance(one, str) else self.constant(np.asarray(one)) for one in inputs]
        name = f"node{len(self.nodes)}"
        domain = "com.microsoft" if operator in _CONTRIB else ""
        self.nodes.append(helper.make_node(operator, input_names, [name, *more_outputs], domain=domain, **attributes))
        return name

    def _multiply(self, codes: str, step: float, matrix: np.ndarray) -> str:
        """Activations that are `codes` times `step`, through `matrix`."""
        unsigned = signed_sums_overflow()
        values, scales = quantise_rows(matrix, unsigned)
        zero_points = [UINT8_ZERO, UINT8_ZERO] if unsigned else [UINT8_ZERO]
        return self.node("MatMulIntegerToFloat", codes, values.T, np.float32(step), scales, *zero_points)

    def read_stream(self, stream: str, norm: np.ndarray, *matrices: np.ndarray) -> list[str]:
        """The residual stream after RMSNorm, through each matrix."""
        step = _CLIP / INT8_MAX
        normed = self.node("SimplifiedLayerNormalization", stream, np.ones_like(norm), epsilon=self._norm_eps)
        codes = self.node("QuantizeLinear", normed, np.float32(step), UINT8_ZERO)
        return [self._multiply(codes, step, _rotate(matrix * norm)) for matrix in matrices]

    def add_to_stream(self, stream: str, x: str, matrix: np.ndarray) -> str:
        """The residual stream plus `x` through `matrix`."""
        group = math.gcd(matrix.shape[1], _GROUP)
        rotation = (hadamard(group) / math.sqrt(group)).astype(np.float32)
        matrix = _rotate(matrix.T).T  # its outputs, as the stream is rotated
        matrix = (matrix.reshape(-1, group) @ rotation).reshape(matrix.shape)  # its inputs, as `x` is next
        x = self.node("Reshape", x, [-1, group])
        x = self.node("MatMul", x, rotation)
        x = self.node("Reshape", x, [-1, matrix.shape[1]])

        largest = self.node("ReduceMax", self.node("Abs", x), [1])
        largest = self.node("Max", largest, np.float32(1e-20))
        step = 1 / INT8_MAX
        codes = self.node("QuantizeLinear", self.node("Div", x, largest), np.float32(step), UINT8_ZERO)
        product = self.node("Mul", self._multiply(codes, step, matrix), largest)
        return self.node("Add", stream, product)


def _add_rope_tables(graph: _Graph, shape: Shape) -> list[str]:
    """The cosine and the sine of each position's angles."""
    exponents = np.arange(0, shape.head_dim, 2) / shape.head_dim
    frequencies = shape.rope_theta**-exponents / shape.rope_slowing
    angles = np.outer(np.arange(shape.context), frequencies)
    return [graph.constant(table.astype(np.float32)) for table in (np.cos(angles), np.sin(angles))]


def _add_embedding(graph: _Graph, weight: _WeightReader) -> str:
    table = _rotate(weight("embedding")).astype(np.float16)
    flat_ids = graph.node("Reshape", "ids", [-1])
    return graph.node("Cast", graph.node("Gather", table, flat_ids), to=TensorProto.FLOAT)


def _add_qkv(graph: _Graph, shape: Shape, weight: _WeightReader, block: str, x: str) -> list[str]:
    """A block's queries, keys and values: as one, or apart where the first two are normed."""
    norm = weight(block + "attention_norm")
    matrix = weight(block + "qkv")
    if shape.family != "qwen3":
        (qkv,) = graph.read_stream(x, norm, matrix)
        if shape.family == "qwen2":
            qkv = graph.node("Add", qkv, weight(block + "qkv_bias"))
        return [qkv]
    matrices = np.split(matrix, [shape.query_width, -shape.kv_heads * shape.head_dim])
    parts = graph.read_stream(x, norm, *matrices)
    for at, name in enumerate(("q_norm", "k_norm")):
        by_head = graph.node("Reshape", parts[at], [-1, shape.head_dim])
        parts[at] = graph.node("SimplifiedLayerNormalization", by_head, weight(block + name), epsilon=shape.norm_eps)
    return parts


def _add_attention(graph: _Graph, shape: Shape, layer: int, qkv: list[str], rope: list[str]) -> str:
    caches = (f"cache{2 * layer}", f"cache{2 * layer + 1}")  # the keys and the values
    left_out = [""] * (3 - len(qkv))  # keys and values that are packed with the queries
    return graph.node(
        "GroupQueryAttention",
        *qkv,
        *left_out,
        *caches,
        "last",
        "length",
        *rope,
        more_outputs=tuple(f"new_{name}" for name in caches),
        num_heads=shape.heads,
        kv_num_heads=shape.kv_heads,
        do_rotary=1,
    )


def _add_feed_forward(graph: _Graph, weight: _WeightReader, block: str, x: str) -> str:
    gate, up = graph.read_stream(x, weight(block + "ffn_norm"), *np.split(weight(block + "gate_up"), 2))
    silu = graph.node("QuickGelu", gate, alpha=1.0)  # with alpha 1 it is SiLU
    return graph.add_to_stream(x, graph.node("Mul", silu, up), weight(block + "down"))


def _add_head(graph: _Graph, shape: Shape, weight: _WeightReader, x: str) -> str:
    head = weight("embedding" if shape.tied else "untied_head")
    head -= head.mean(0)  # what all rows share moves no probability, and would use up their scales
    (logits,) = graph.read_stream(graph.node("Gather", x, "wanted"), weight("norm"), head)
    return logits


def _make_model(graph: _Graph, shape: Shape, logits: str) -> ModelProto:
    def declare(names: list[str], data_type: int) -> list[Any]:
        return [helper.make_tensor_value_info(name, data_type, None) for name in names]

    caches = [f"cache{number}" for number in range(2 * shape.layers)]
    inputs = [
        *declare(["ids", "wanted"], TensorProto.INT64),
        *declare(["last", "length"], TensorProto.INT32),
        *declare(caches, TensorProto.FLOAT),
    ]
    outputs = declare([logits, *(f"new_{name}" for name in caches)], TensorProto.FLOAT)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    whole = helper.make_graph(graph.nodes, "llama", inputs, outputs, graph.constants)
    return helper.make_model(whole, ir_version=8, opset_imports=opsets)


def write_graph(shape: Shape, weight: _WeightReader, graph_file: Path, weights_file: Path) -> None:
    """`weight` gives a tensor in fp32 by our name for it.

    The graph reads `ids` (rows, time), each row's `last` position and the `length` of the longest, and adds to each
    block's keys and values. It gives `logits` only for the places in the flattened ids that are `wanted`.
    """
    with weights_file.open("wb") as file:
        graph = _Graph(file, shape.norm_eps)
        rope = _add_rope_tables(graph, shape)
        by_rows = graph.node("Concat", graph.node("Shape", "ids"), [-1], axis=0)  # (rows, time, -1)
        x = _add_embedding(graph, weight)
        for layer in range(shape.layers):
            block = f"blocks.{layer}."
            qkv = [graph.node("Reshape", part, by_rows) for part in _add_qkv(graph, shape, weight, block, x)]
            attended = _add_attention(graph, shape, layer, qkv, rope)
            x = graph.add_to_stream(x, attended, weight(block + "out"))
            x = _add_feed_forward(graph, weight, block, x)
        logits = _add_head(graph, shape, weight, x)
    save_model(_make_model(graph, shape, logits), graph_file)
