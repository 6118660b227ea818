"""One step of the GRU as an ONNX graph, for a game engine: `symbol` and `state` in, `logits` and `next_state` out.

The graph has only standard operators, and no loop. The first layer's product with the embedding is a table.
"""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from regdial.files import atomic_write, check_replaceable, write_json
from regdial.gru.alphabet import BOS, DIALS, EOS, FIRST_SPEAKER, PAD, SYMBOLS, UNK
from regdial.gru.folder import NORM_EPS, GruShape, Weights, load_gru
from regdial.gru.replies import REPLY_CHARS, TEMPERATURE, TOP_P

_PRODUCER = "regdial-gru-step"
_ZERO = np.uint8(128)  # unsigned weights, as signed ones can overflow on x86 without VNNI


class _Graph:
    """Each method adds nodes, and gives the name of their result. An array as an input becomes a constant."""

    def __init__(self, int8: bool) -> None:
        self._int8, self.nodes, self.constants = int8, list[Any](), list[Any]()

    def _name(self, value: str | np.ndarray | np.generic) -> str:
        if not isinstance(value, str):
            self.constants.append(numpy_helper.from_array(np.asarray(value), value := f"constant{len(self.constants)}"))
        return value

    def several(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        names = [f"node{len(self.nodes)}_{number}" for number in range(count)]
        self.nodes.append(helper.make_node(operator, list(map(self._name, inputs)), names, **attributes))
        return names

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(1, operator, *inputs, **attributes)[0]

    def linear(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        """In int8 a weight has a scale for each output, and `x` one for the whole batch."""
        if not self._int8:
            return self.node("Add", self.node("MatMul", x, matrix.T), bias)
        scales = np.maximum(np.abs(matrix).max(1), 1e-20) / 127
        codes, step, zero = self.several(3, "DynamicQuantizeLinear", x)
        sums = self.node("MatMulInteger", codes, (np.rint(matrix.T / scales) + _ZERO).astype(np.uint8), zero, _ZERO)
        scaled = self.node("Mul", self.node("Cast", sums, to=TensorProto.FLOAT), self.node("Mul", step, scales))
        return self.node("Add", scaled, bias)

    def cell(self, from_input: str, from_state: str, state: str) -> str:
        node, (own, old) = self.node, (self.several(3, "Split", gates, axis=1) for gates in (from_input, from_state))
        reset, update = (node("Sigmoid", node("Add", own[gate], old[gate])) for gate in range(2))
        new = node("Tanh", node("Add", own[2], node("Mul", reset, old[2])))
        return node("Add", new, node("Mul", update, node("Sub", state, new)))

    def normed(self, x: str, gain: np.ndarray) -> str:
        square = self.node("ReduceMean", self.node("Mul", x, x), axes=[1])
        return self.node(
            "Mul", self.node("Div", x, self.node("Sqrt", self.node("Add", square, np.float32(NORM_EPS)))), gain
        )


def step_graph(shape: GruShape, weights: Weights, int8: bool = False) -> ModelProto:
    graph, embedding, states = _Graph(int8), weights["embedding"] * np.float32(shape.width**0.5), []
    node, x = graph.node, graph.node("Gather", embedding, "symbol")
    for layer in range(shape.layers):
        input_side, state_side = (
            [weights[f"cells.{layer}.{kind}_{side}_l0"] for kind in ("weight", "bias")] for side in ("ih", "hh")
        )
        if layer:
            from_input = graph.linear(x, *input_side)
        else:
            from_input = node("Gather", embedding @ input_side[0].T + input_side[1], "symbol")
        state = node("Gather", "state", np.int64(layer))
        state = graph.cell(from_input, graph.linear(state, *state_side), state)
        x = graph.normed(node("Add", x, state), weights[f"norms.{layer}"])
        states.append(node("Unsqueeze", state, np.zeros(1, np.int64)))
    graph.nodes.append(helper.make_node("Identity", [node("MatMul", x, weights["head"].T)], ["logits"]))
    graph.nodes.append(helper.make_node("Concat", states, ["next_state"], axis=0))

    def floats(name: str, *size: str | int) -> Any:
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, size)

    size: Any = shape.layers, "batch", shape.width
    reads = [helper.make_tensor_value_info("symbol", TensorProto.INT64, ["batch"]), floats("state", *size)]
    gives = [floats("logits", "batch", len(SYMBOLS)), floats("next_state", *size)]
    whole = helper.make_graph(graph.nodes, "step", reads, gives, graph.constants)
    return helper.make_model(whole, ir_version=7, producer_name=_PRODUCER, opset_imports=[helper.make_opsetid("", 13)])


def _alphabet(shape: GruShape) -> dict[str, Any]:
    dials = DIALS.items() if shape.dials else ()
    return {
        "made_for": _PRODUCER,
        "state": [shape.layers, 1, shape.width],
        **{"pad": PAD, "bos": BOS, "eos": EOS, "unk": UNK},
        "markers": list(range(FIRST_SPEAKER, len(SYMBOLS))),
        "dials": {dial: [shape.inputs.index(f"<{dial}{level}>") for level in range(count)] for dial, count in dials},
        "sampling": {"temperature": TEMPERATURE, "top_p": TOP_P, "max_chars": REPLY_CHARS},
        "symbols": shape.inputs,
    }


def write_onnx(folder: Path, file: Path) -> list[Path]:
    """The model in `folder` as `NAME.onnx`, `NAME.int8.onnx` and `NAME.json`. Only our own files are replaced."""
    cure = "give the graph a new name"
    check_replaceable(file, opening := rb"(?s)\x08.\x12." + _PRODUCER.encode(), cure)
    small, alphabet = (file.with_name(file.name.removesuffix(".onnx") + end) for end in (".int8.onnx", ".json"))
    check_replaceable(small, opening, cure)
    check_replaceable(alphabet, rb'{\s*"format": \d+,\s*"made_for": "' + _PRODUCER.encode(), cure)
    shape, weights = load_gru(folder)
    for path in (file, small):
        with atomic_write(path) as scratch:
            scratch.write_bytes(step_graph(shape, weights, int8=path == small).SerializeToString())
    write_json(alphabet, _alphabet(shape))
    return [file, small, alphabet]
