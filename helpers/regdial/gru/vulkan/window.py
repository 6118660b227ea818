"""The commands of one window, forwards and backwards. A row of every buffer is one lane at one time, time first."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from regdial.gru.alphabet import SYMBOLS
from regdial.gru.folder import EMBEDDING_DROPOUT, GRADIENT_CLAMP, LAYER_DROPOUT, NORM_EPS, GruShape, Weights
from regdial.gru.vulkan.commands import Buffer, Command, Copy, Dispatch
from regdial.gru.vulkan.device import Gpu
from regdial.gru.vulkan.products import Matrix, fused_product, product

MOST_ROWS = 8192  # llvmpipe ends a shader's loops after 65,535 turns, and some of ours walk every row


class Network(NamedTuple):
    """The weights as the kernels read them. With `half` the matrices are in fp16."""

    device: Gpu
    shape: GruShape
    weights: dict[str, Buffer]
    half: bool

    @classmethod
    def of(cls, device: Gpu, shape: GruShape, weights: Weights, half: bool) -> "Network":
        buffers = {}
        for name, weight in weights.items():
            dtype = np.float16 if half and weight.ndim == 2 else np.float32
            buffers[name] = device.upload(weight.astype(dtype))
        return cls(device, shape, buffers, half)

    def matrix(self, name: str) -> Matrix:
        rows, columns = self.shape.tensors[name]
        return Matrix(self.weights[name], rows, columns, self.half)

    @property
    def most_rows(self) -> int:
        """The most rows that one pass can take: its largest buffer holds four numbers for each unit."""
        return min(MOST_ROWS, self.device.most_bytes // (16 * self.shape.width))


class Window:
    """The activations of `lanes` lanes over `times` steps. Several groups of lanes may take turns in them."""

    def __init__(self, network: Network, lanes: int, times: int, training: bool = False, dropout: bool = False) -> None:
        self._network = network
        self._device = network.device
        self._width = network.shape.width
        self._layers = network.shape.layers
        self._lanes = lanes
        self._times = times
        self._rows = lanes * times
        self._training = training
        self._dropout = dropout
        self._forward_scale = 1.0 if network.half else 0.0  # as `fused_product` takes it

        layers = range(self._layers)
        self.seed = self._device.zeros(1)
        self._x = [self._new_matrix() for _ in range(self._layers + 1)]  # the residual stream, around each layer
        self._cell_inputs = [self._new_matrix() if dropout and layer > 0 else self._x[layer] for layer in layers]
        self._states = [self._new_matrix(rows=self._rows + lanes) for _ in layers]  # the carried one comes first
        self._gates = [self._device.zeros(4 * self._rows * self._width if training else 4) for _ in layers]
        self._from_input = self._new_matrix(columns=3 * self._width)
        self.logits = self._new_matrix(columns=len(SYMBOLS))
        if training:
            self._grad_x = self._new_matrix()
            self._grad_state = self._new_matrix(rows=lanes)
            self._grad_from_input = self._from_input  # which the backward pass has no other use for
            self._grad_from_state = self._new_matrix(columns=3 * self._width)
            self._scratch = self._new_matrix()

    def _new_matrix(self, rows: int = 0, columns: int = 0) -> Matrix:
        """By default it has the size of the residual stream."""
        rows = rows or self._rows
        columns = columns or self._width
        return Matrix(self._device.zeros(rows * columns), rows, columns)

    def _apply_dropout(self, x: Matrix, result: Matrix, group: int, layer: int, add: bool = False) -> Dispatch:
        """The mask before a layer depends on the seed, the group and the layer, so the backward pass redraws it."""
        site = group * (self._layers + 1) + layer
        rate = LAYER_DROPOUT if layer > 0 else EMBEDDING_DROPOUT
        buffers = (self.seed, x.buffer, result.buffer)
        return self._device.dispatch("dropout", (self._width, site, add, rate), buffers, (self._width, self._rows))

    def _norm(self, kernel: str, layer: int, *results: Matrix) -> Dispatch:
        push_constants = (self._width, self._lanes, self._rows, NORM_EPS)
        buffers = [self._x[layer].buffer, self._states[layer].buffer, self._network.weights[f"norms.{layer}"]]
        buffers += [result.buffer for result in results]
        return self._device.dispatch(kernel, push_constants, buffers, (self._rows, 1))

    def _add_column_sums(self, x: Matrix, sums: Buffer) -> Dispatch:
        return self._device.dispatch("column_sums", (x.columns, x.rows), (x.buffer, sums), (x.columns, 1))

    def forward(self, ids: Buffer, carry: Buffer, group: int = 0) -> Iterator[Command]:
        """From `ids` to `logits`. `carry`, (layers, lanes, width), is read first and left holding the last state."""
        network = self._network
        multiply = partial(product, self._device, scale=self._forward_scale)
        embedded = self._scratch if self._dropout else self._x[0]
        buffers = (ids, network.weights["embedding"], embedded.buffer)
        yield self._device.dispatch("embedding", (self._width,), buffers, (self._width, self._rows), network.half)
        for layer, cell_input in enumerate(self._cell_inputs):
            if self._dropout:
                yield self._apply_dropout(self._x[layer] if layer > 0 else embedded, cell_input, group, layer)
            yield multiply(cell_input, network.matrix(f"cells.{layer}.weight_ih_l0").T, self._from_input.buffer)
            yield from self._forward_through_time(layer, ids, carry)
            yield self._norm("norm", layer, self._x[layer + 1])
        yield multiply(self._x[-1], network.matrix("head").T, self.logits.buffer)

    def _forward_through_time(self, layer: int, ids: Buffer, carry: Buffer) -> Iterator[Command]:
        """Fill the layer's states, starting from its part of `carry` and leaving the last one there."""
        cell = f"cells.{layer}."
        states = self._states[layer]
        state_size = self._lanes * self._width
        weight = self._network.matrix(cell + "weight_hh_l0").T
        biases = (self._network.weights[cell + "bias_ih_l0"], self._network.weights[cell + "bias_hh_l0"])
        buffers = (ids, self._from_input.buffer, *biases, states.buffer, self._gates[layer])
        floats_per_unit = 8 if self._training else 4  # training also keeps the gates
        bytes_moved = 4 * (self._lanes + 6 * self._width + state_size * floats_per_unit)

        yield Copy(carry, states.buffer, state_size, source_start=layer * state_size)
        for time in range(self._times):
            previous = states.part(time * self._lanes, self._lanes)
            push_constants = (time, self._training)
            yield fused_product(
                self._device, "step", previous, weight, push_constants, buffers, bytes_moved, self._forward_scale
            )
        yield Copy(
            states.buffer, carry, state_size, source_start=self._times * state_size, target_start=layer * state_size
        )

    def loss(self, targets: Buffer, report: Buffer, smoothing: float, weight: float) -> Iterator[Command]:
        """Add the window's nats and hits to `report`, and turn `logits` into their gradient."""
        scores = self._new_matrix(columns=3)
        push_constants = (len(SYMBOLS), self._rows, smoothing, weight)
        buffers = (targets, self.logits.buffer, scores.buffer)
        yield self._device.dispatch("loss", push_constants, buffers, (self._rows, 1))
        yield self._add_column_sums(scores, report)

    def backward(self, ids: Buffer, gradients: dict[str, Buffer], group: int, fp16_scale: float) -> Iterator[Command]:
        """Add to `gradients`.

        A product that rounds a gradient to fp16 first multiplies it by `fp16_scale`, and undoes that in its sums. So
        every stored gradient is the true one, and so is the one that is clamped.
        """
        scale = fp16_scale if self._network.half else 0.0
        grad_logits = self.logits  # as `loss` left them
        yield product(self._device, grad_logits.T, self._x[-1], gradients["head"], add=True, scale=scale)
        yield product(self._device, grad_logits, self._network.matrix("head"), self._grad_x.buffer, scale=scale)
        for layer in reversed(range(self._layers)):
            yield from self._backward_layer(layer, gradients, group, scale)
        grad_embedded = self._grad_x
        if self._dropout:
            grad_embedded = self._scratch
            yield self._apply_dropout(self._grad_x, grad_embedded, group, layer=0)
        buffers = (ids, grad_embedded.buffer, gradients["embedding"])
        yield self._device.dispatch("embedding_backward", (self._width, self._rows), buffers, (self._width, 1))

    def _backward_layer(self, layer: int, gradients: dict[str, Buffer], group: int, scale: float) -> Iterator[Command]:
        """Turn `_grad_x` from the gradient of the layer's output into that of its input."""
        cell = f"cells.{layer}."
        multiply = partial(product, self._device, scale=scale)
        yield self._norm("norm_backward", layer, self._grad_x, self._scratch)
        yield self._add_column_sums(self._scratch, gradients[f"norms.{layer}"])
        yield from self._backward_through_time(layer, scale)

        previous_states = self._states[layer].part(0, self._rows)
        yield multiply(self._grad_from_input.T, self._cell_inputs[layer], gradients[cell + "weight_ih_l0"], add=True)
        yield self._add_column_sums(self._grad_from_input, gradients[cell + "bias_ih_l0"])
        yield multiply(self._grad_from_state.T, previous_states, gradients[cell + "weight_hh_l0"], add=True)
        yield self._add_column_sums(self._grad_from_state, gradients[cell + "bias_hh_l0"])

        input_matrix = self._network.matrix(cell + "weight_ih_l0")
        if self._dropout and layer > 0:
            yield multiply(self._grad_from_input, input_matrix, self._scratch.buffer)
            yield self._apply_dropout(self._scratch, self._grad_x, group, layer, add=True)
        else:
            yield multiply(self._grad_from_input, input_matrix, self._grad_x.buffer, add=True)

    def _backward_through_time(self, layer: int, scale: float) -> Iterator[Dispatch]:
        """Fill `_grad_from_input` and `_grad_from_state`, the gradients of the cell's two products."""
        lanes = self._lanes
        weight = self._network.matrix(f"cells.{layer}.weight_hh_l0")
        results = (self._grad_state.buffer, self._grad_from_input.buffer, self._grad_from_state.buffer)
        buffers = (self._grad_x.buffer, self._states[layer].buffer, self._gates[layer], *results)
        bytes_moved = 4 * 13 * lanes * self._width
        grad_next = self._grad_from_state._replace(rows=lanes, columns=0)  # no gradient crosses the window's edge
        for time in reversed(range(self._times)):
            push_constants = (time, GRADIENT_CLAMP)
            yield fused_product(
                self._device, "step_backward", grad_next, weight, push_constants, buffers, bytes_moved, scale
            )
            grad_next = self._grad_from_state.part(time * lanes, lanes)
