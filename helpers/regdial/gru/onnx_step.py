"""One step of the GRU as an ONNX graph, for a game engine: `symbol` and `state` in, `logits` and `next_state` out.

The graph has only standard operators, and no loop. The first layer's product with the embedding is a table.
"""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from regdial.files import atomic_write, check_replaceable, write_json
from regdial.gru.alphabet import BOS, DIALS, EOS, FIRST_SPEAKER, PAD, SYMBOLS, UNK, level_id
from regdial.gru.folder import NORM_EPS, GruShape, Weights, load_gru
from regdial.gru.replies import REPLY_CHARS, TEMPERATURE, TOP_P
from regdial.quantisation import UINT8_ZERO, quantise_rows

_PRODUCER = "regdial-gru-step"
_OUR_GRAPH = rb"(?s)\x08.\x12." + _PRODUCER.encode()  # how each of our files begins
_OUR_ALPHABET = rb'{\s*"format": \d+,\s*"made_for": "' + _PRODUCER.encode()


class _Graph:
    """Each method adds nodes, and gives the name of their result. An array as an input becomes a constant."""

    def __init__(self, int8: bool) -> None:
        self._int8 = int8
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def _input_name(self, value: str | np.ndarray | np.generic) -> str:
        if isinstance(value, str):
            return value
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def node_with_outputs(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        input_names = [self._input_name(value) for value in inputs]
        output_names = [f"node{len(self.nodes)}_{number}" for number in range(count)]
        self.nodes.append(helper.make_node(operator, input_names, output_names, **attributes))
        return output_names

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def linear(self, x: str, matrix: np.ndarray, bias: np.ndarray) -> str:
        product = self._int8_product(x, matrix) if self._int8 else self.node("MatMul", x, matrix.T)
        return self.node("Add", product, bias)

    def _int8_product(self, x: str, matrix: np.ndarray) -> str:
        """The matrix has a scale for each output, and `x` one for the whole batch."""
        values, scales = quantise_rows(matrix, unsigned=True)  # signed ones can overflow on x86 without VNNI
        x_values, x_scale, x_zero = self.node_with_outputs(3, "DynamicQuantizeLinear", x)
        sums = self.node("MatMulInteger", x_values, values.T, x_zero, UINT8_ZERO)
        sums = self.node("Cast", sums, to=TensorProto.FLOAT)
        return self.node("Mul", sums, self.node("Mul", x_scale, scales))

    def gru_cell(self, from_input: str, from_state: str, state: str) -> str:
        """The next state, from the cell's two products."""
        input_reset, input_update, input_new = self.node_with_outputs(3, "Split", from_input, axis=1)
        state_reset, state_update, state_new = self.node_with_outputs(3, "Split", from_state, axis=1)
        reset = self.node("Sigmoid", self.node("Add", input_reset, state_reset))
        update = self.node("Sigmoid", self.node("Add", input_update, state_update))
        state_new = self.node("Mul", reset, state_new)
        new = self.node("Tanh", self.node("Add", input_new, state_new))
        kept = self.node("Mul", update, self.node("Sub", state, new))
        return self.node("Add", new, kept)

    def rms_norm(self, x: str, gain: np.ndarray) -> str:
        mean_square = self.node("ReduceMean", self.node("Mul", x, x), axes=[1])
        rms = self.node("Sqrt", self.node("Add", mean_square, np.float32(NORM_EPS)))
        return self.node("Mul", self.node("Div", x, rms), gain)


def step_graph(shape: GruShape, weights: Weights, int8: bool = False) -> ModelProto:
    graph = _Graph(int8)
    embedding = weights["embedding"] * np.float32(shape.width**0.5)
    x = graph.node("Gather", embedding, "symbol")
    next_states = []
    for layer in range(shape.layers):
        cell = f"cells.{layer}."
        input_matrix = weights[cell + "weight_ih_l0"]
        input_bias = weights[cell + "bias_ih_l0"]
        if layer == 0:
            from_input = graph.node("Gather", embedding @ input_matrix.T + input_bias, "symbol")
        else:
            from_input = graph.linear(x, input_matrix, input_bias)
        state = graph.node("Gather", "state", np.int64(layer))
        from_state = graph.linear(state, weights[cell + "weight_hh_l0"], weights[cell + "bias_hh_l0"])
        state = graph.gru_cell(from_input, from_state, state)
        x = graph.rms_norm(graph.node("Add", x, state), weights[f"norms.{layer}"])
        next_states.append(graph.node("Unsqueeze", state, np.zeros(1, np.int64)))
    logits = graph.node("MatMul", x, weights["head"].T)
    graph.nodes.append(helper.make_node("Identity", [logits], ["logits"]))
    graph.nodes.append(helper.make_node("Concat", next_states, ["next_state"], axis=0))
    return _make_model(graph, shape)


def _make_model(graph: _Graph, shape: GruShape) -> ModelProto:
    state_size: Any = (shape.layers, "batch", shape.width)
    inputs = [
        helper.make_tensor_value_info("symbol", TensorProto.INT64, ["batch"]),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, state_size),
    ]
    outputs = [
        helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", len(SYMBOLS)]),
        helper.make_tensor_value_info("next_state", TensorProto.FLOAT, state_size),
    ]
    whole = helper.make_graph(graph.nodes, "step", inputs, outputs, graph.constants)
    return helper.make_model(whole, ir_version=7, producer_name=_PRODUCER, opset_imports=[helper.make_opsetid("", 13)])


def _describe_alphabet(shape: GruShape) -> dict[str, Any]:
    dials = DIALS if shape.dials else {}
    return {
        "made_for": _PRODUCER,
        "state": [shape.layers, 1, shape.width],
        "pad": PAD,
        "bos": BOS,
        "eos": EOS,
        "unk": UNK,
        "markers": list(range(FIRST_SPEAKER, len(SYMBOLS))),
        "dials": {dial: [level_id(dial, level) for level in range(count)] for dial, count in dials.items()},
        "sampling": {"temperature": TEMPERATURE, "top_p": TOP_P, "max_chars": REPLY_CHARS},
        "symbols": shape.inputs,
    }


def write_onnx(folder: Path, file: Path) -> list[Path]:
    """The model in `folder` as `NAME.onnx`, `NAME.int8.onnx` and `NAME.json`. Only our own files are replaced."""
    cure = "give the graph a new name"
    check_replaceable(file, _OUR_GRAPH, cure)
    name = file.name.removesuffix(".onnx")
    int8_file = file.with_name(f"{name}.int8.onnx")
    alphabet_file = file.with_name(f"{name}.json")
    check_replaceable(int8_file, _OUR_GRAPH, cure)
    check_replaceable(alphabet_file, _OUR_ALPHABET, cure)

    shape, weights = load_gru(folder)
    for path in (file, int8_file):
        with atomic_write(path) as scratch:
            scratch.write_bytes(step_graph(shape, weights, int8=path == int8_file).SerializeToString())
    write_json(alphabet_file, _describe_alphabet(shape))
    return [file, int8_file, alphabet_file]
