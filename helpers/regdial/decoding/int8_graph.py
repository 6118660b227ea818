"""Turn a Llama's safetensors into an 8-bit graph for ONNX Runtime, with NumPy alone.

Weights have one scale for each output, and activations one for each token, so that rows do not affect each other and
each product is one integer kernel. A few huge channels would use up such a scale, so both sides of every product are
rotated alike, which spreads those out and leaves the product as it was. RMSNorm does not see a rotation, so that of the
residual stream is folded into the weights and costs nothing (QuaRot, Ashkboos et al. 2024).
"""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save_model
from onnxruntime import InferenceSession
from scipy.fft import dct
from scipy.linalg import hadamard

from regdial.llama.config import Shape

_GROUP = 64  # channels that are rotated together, where that is done while the model runs
_CLIP = 4.5  # standard deviations; a normed and rotated token is close to standard normal
_ZERO = np.uint8(128)
_CONTRIB = ("GroupQueryAttention", "MatMulIntegerToFloat", "QuickGelu")  # ONNX Runtime's own operators


def _rotated(x: np.ndarray) -> np.ndarray:
    """Each row under one fixed rotation that mixes all channels: random signs, then a cosine transform."""
    return dct(x * np.random.RandomState(0).choice(np.array([-1, 1], np.float32), x.shape[-1]), norm="ortho")


@cache
def _signed_sums_overflow() -> bool:
    """Without VNNI, an x86 core adds pairs of signed products in 16 bits. Unsigned weights give the true sums there."""
    factors = {"a": np.full((1, 64), 255, np.uint8), "b": np.full((64, 64), 127, np.int8)}
    sums = helper.make_tensor_value_info("sums", TensorProto.INT32, None)
    constants = [numpy_helper.from_array(value, name) for name, value in factors.items()]
    graph = helper.make_graph([helper.make_node("MatMulInteger", ["a", "b"], ["sums"])], "trial", [], [sums], constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    return InferenceSession(model.SerializeToString()).run(None, {})[0].min() < 255 * 127 * 64


class _Graph:
    """Each method adds nodes, and gives the name of their result. An array as an input becomes a constant."""

    def __init__(self, file: BinaryIO, norm_eps: float) -> None:
        self._file, self._norm_eps, self.nodes, self.constants = file, norm_eps, list[Any](), list[Any]()

    def constant(self, value: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        if value.nbytes < 2**16:
            self.constants.append(numpy_helper.from_array(value, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        tensor = TensorProto(name=name, dims=value.shape, data_type=kind, data_location=TensorProto.EXTERNAL)
        self._file.write(bytes(-self._file.tell() % 4096))  # on a page's edge, where it can be mapped into memory
        place = {"location": Path(self._file.name).name, "offset": self._file.tell(), "length": value.nbytes}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._file.write(value.tobytes())
        self.constants.append(tensor)
        return name

    def node(self, operator: str, *inputs: Any, more: tuple[str, ...] = (), **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self.constant(np.asarray(one)) for one in inputs]
        name, domain = f"node{len(self.nodes)}", "com.microsoft" if operator in _CONTRIB else ""
        self.nodes.append(helper.make_node(operator, names, [name, *more], domain=domain, **attributes))
        return name

    def _product(self, codes: str, step: float, matrix: np.ndarray) -> str:
        scales = np.maximum(np.abs(matrix).max(1), 1e-20) / 127
        whole, zeros = np.rint(matrix / scales[:, None]).T, [_ZERO]
        if _signed_sums_overflow():
            whole, zeros = (whole + _ZERO).astype(np.uint8), [_ZERO, _ZERO]
        else:
            whole = whole.astype(np.int8)
        return self.node("MatMulIntegerToFloat", codes, whole, np.float32(step), scales, *zeros)

    def read(self, stream: str, norm: np.ndarray, *matrices: np.ndarray) -> list[str]:
        """The residual stream after RMSNorm, through each matrix."""
        x = self.node("SimplifiedLayerNormalization", stream, np.ones_like(norm), epsilon=self._norm_eps)
        codes = self.node("QuantizeLinear", x, np.float32(_CLIP / 127), _ZERO)
        return [self._product(codes, _CLIP / 127, _rotated(matrix * norm)) for matrix in matrices]

    def write(self, stream: str, x: str, matrix: np.ndarray) -> str:
        """The residual stream plus `x` through `matrix`."""
        size = math.gcd(matrix.shape[1], _GROUP)
        rotation = (hadamard(size) / math.sqrt(size)).astype(np.float32)
        matrix = (_rotated(matrix.T).T.reshape(-1, size) @ rotation).reshape(matrix.shape)
        x = self.node("MatMul", self.node("Reshape", x, [-1, size]), rotation)
        x = self.node("Reshape", x, [-1, matrix.shape[1]])
        largest = self.node("Max", self.node("ReduceMax", self.node("Abs", x), [1]), np.float32(1e-20))
        codes = self.node("QuantizeLinear", self.node("Div", x, largest), np.float32(1 / 127), _ZERO)
        return self.node("Add", stream, self.node("Mul", self._product(codes, 1 / 127, matrix), largest))


def _projected(graph: _Graph, shape: Shape, x: str, weight: Callable[[str], np.ndarray], block: str) -> list[str]:
    """A block's queries, keys and values: as one, or apart where the first two are normed."""
    norm, matrix = weight(block + "attention_norm"), weight(block + "qkv")
    if shape.family != "qwen3":
        (qkv,) = graph.read(x, norm, matrix)
        return [graph.node("Add", qkv, weight(block + "qkv_bias")) if shape.family == "qwen2" else qkv]
    parts = graph.read(x, norm, *np.split(matrix, [shape.query_width, -shape.kv_heads * shape.head_dim]))
    for at, name in enumerate(("q_norm", "k_norm")):
        by_head = graph.node("Reshape", parts[at], [-1, shape.head_dim])
        parts[at] = graph.node("SimplifiedLayerNormalization", by_head, weight(block + name), epsilon=shape.norm_eps)
    return parts


def write_graph(shape: Shape, weight: Callable[[str], np.ndarray], graph_file: Path, weights_file: Path) -> None:
    """`weight` gives a tensor in fp32 by our name for it.

    The graph reads `ids` (rows, time), each row's `last` position and the `length` of the longest, and adds to each
    block's keys and values. It gives `logits` only for the places in the flattened ids that are `wanted`.
    """
    rates = shape.rope_theta ** -(np.arange(0, shape.head_dim, 2) / shape.head_dim) / shape.rope_slowing
    angles = np.outer(np.arange(shape.context), rates)
    with weights_file.open("wb") as file:
        graph = _Graph(file, shape.norm_eps)
        node = graph.node
        rope = [graph.constant(turn(angles).astype(np.float32)) for turn in (np.cos, np.sin)]
        by_rows = node("Concat", node("Shape", "ids"), [-1], axis=0)
        x = node("Gather", _rotated(weight("embedding")).astype(np.float16), node("Reshape", "ids", [-1]))
        x = node("Cast", x, to=TensorProto.FLOAT)
        for layer in range(shape.layers):
            block, kept = f"blocks.{layer}.", (f"cache{2 * layer}", f"cache{2 * layer + 1}")
            qkv = [node("Reshape", part, by_rows) for part in _projected(graph, shape, x, weight, block)]
            inputs = *qkv, *[""] * (3 - len(qkv)), *kept, "last", "length", *rope
            heads = {"num_heads": shape.heads, "kv_num_heads": shape.kv_heads, "do_rotary": 1}
            attended = node("GroupQueryAttention", *inputs, more=tuple(f"new_{name}" for name in kept), **heads)
            x = graph.write(x, attended, weight(block + "out"))
            gate, up = graph.read(x, weight(block + "ffn_norm"), *np.split(weight(block + "gate_up"), 2))
            opened = node("Mul", node("QuickGelu", gate, alpha=1.0), up)  # with alpha 1 it is SiLU
            x = graph.write(x, opened, weight(block + "down"))
        head = weight("embedding" if shape.tied else "untied_head")
        head -= head.mean(0)  # what all rows share moves no probability, and would use up their scales
        (logits,) = graph.read(node("Gather", x, "wanted"), weight("norm"), head)
    caches = {f"cache{number}": TensorProto.FLOAT for number in range(2 * shape.layers)}
    given = dict.fromkeys(("ids", "wanted"), TensorProto.INT64) | dict.fromkeys(("last", "length"), TensorProto.INT32)
    made = {logits: TensorProto.FLOAT} | {f"new_{name}": kind for name, kind in caches.items()}
    reads, gives = ([helper.make_tensor_value_info(*io, None) for io in end.items()] for end in (given | caches, made))
    versions = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    whole = helper.make_graph(graph.nodes, "llama", reads, gives, graph.constants)
    save_model(helper.make_model(whole, ir_version=8, opset_imports=versions), graph_file)
