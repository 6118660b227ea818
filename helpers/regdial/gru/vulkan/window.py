"""The commands of one window, forwards and backwards. A row of every buffer is one lane at one time, time first."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from regdial.gru.alphabet import SYMBOLS
from regdial.gru.folder import EMBEDDING_DROPOUT, GRADIENT_CLAMP, LAYER_DROPOUT, NORM_EPS, GruShape, Weights
from regdial.gru.vulkan.commands import Buffer, Command, Copy, Dispatch
from regdial.gru.vulkan.device import Gpu
from regdial.gru.vulkan.products import Matrix, multiplying, product

MOST_ROWS = 8192  # llvmpipe ends a shader's loops after 65,535 turns, and some of ours walk every row


class Network(NamedTuple):
    """The weights as the kernels read them. With `half` the matrices are in fp16."""

    device: Gpu
    shape: GruShape
    weights: dict[str, Buffer]
    half: bool

    @classmethod
    def of(cls, device: Gpu, shape: GruShape, weights: Weights, half: bool) -> "Network":
        kinds = {name: np.float16 if half and one.ndim == 2 else np.float32 for name, one in weights.items()}
        buffers = {name: device.holding(one.astype(kinds[name])) for name, one in weights.items()}
        return cls(device, shape, buffers, half)

    def matrix(self, name: str) -> Matrix:
        rows, columns = self.shape.tensors[name]
        return Matrix(self.weights[name], rows, columns, self.half)

    @property
    def most_rows(self) -> int:
        """That one pass can take: its largest buffer holds four numbers for each unit."""
        return min(MOST_ROWS, self.device.most_bytes // (16 * self.shape.width))


class Window:
    """The activations of `lanes` lanes over `times` steps. Several groups of lanes may take turns in them."""

    def __init__(self, network: Network, lanes: int, times: int, training: bool = False, dropout: bool = False) -> None:
        self._net, self._device, self._width = network, network.device, network.shape.width
        self._lanes, self._times, self._rows = lanes, times, lanes * times
        self._training, self._dropout, layers = training, dropout, range(network.shape.layers)
        self.seed = self._device.zeros(1)
        self._x = [self._matrix() for _ in range(len(layers) + 1)]  # the residual stream, before and after each layer
        self._inputs = [self._matrix() if dropout and layer else self._x[layer] for layer in layers]
        self._states = [self._matrix(rows=self._rows + lanes) for _ in layers]
        self._gates = [self._device.zeros(4 * self._rows * self._width if training else 4) for _ in layers]
        self._from_input = self._matrix(3)
        self.logits = Matrix(self._device.zeros(self._rows * len(SYMBOLS)), self._rows, len(SYMBOLS))
        if training:
            self._by_x, self._spare, self._by_state = self._matrix(), self._matrix(), self._matrix(rows=lanes)
            self._from_state = self._matrix(3)

    def _matrix(self, widths: int = 1, rows: int = 0) -> Matrix:
        rows, columns = rows or self._rows, widths * self._width
        return Matrix(self._device.zeros(rows * columns), rows, columns)

    def _drop(self, x: Matrix, y: Matrix, rate: float, site: int, add: bool = False) -> Dispatch:
        sizes = self._width, site, add, rate
        return self._device.dispatch("dropout", sizes, (self.seed, x.buffer, y.buffer), (self._width, self._rows))

    def _norm(self, kernel: str, layer: int, *results: Matrix) -> Dispatch:
        buffers = self._x[layer].buffer, self._states[layer].buffer, self._net.weights[f"norms.{layer}"]
        sizes = self._width, self._lanes, self._rows, NORM_EPS
        return self._device.dispatch(kernel, sizes, (*buffers, *(one.buffer for one in results)), (self._rows, 1))

    def _sums(self, x: Matrix, sums: Buffer) -> Dispatch:
        return self._device.dispatch("column_sums", (x.columns, x.rows), (x.buffer, sums), (x.columns, 1))

    def forward(self, ids: Buffer, carry: Buffer, group: int = 0) -> Iterator[Command]:
        """From `ids` to `logits`. `carry`, (layers, lanes, width), is read first and left holding the last state."""
        device, net, lanes, width, site = self._device, self._net, self._lanes, self._width, group * len(self._x)
        multiply = partial(product, device, scale=net.half)
        looked_up = self._spare if self._dropout else self._x[0]
        buffers = ids, net.weights["embedding"], looked_up.buffer
        yield device.dispatch("embedding", (width,), buffers, (width, self._rows), net.half)
        for layer, (states, cell) in enumerate((one, f"cells.{n}.") for n, one in enumerate(self._states)):
            if self._dropout:
                x, rate = (self._x[layer], LAYER_DROPOUT) if layer else (looked_up, EMBEDDING_DROPOUT)
                yield self._drop(x, self._inputs[layer], rate, site + layer)
            yield Copy(carry, states.buffer, lanes * width, source_start=layer * lanes * width)
            yield multiply(self._inputs[layer], net.matrix(f"{cell}weight_ih_l0").T, self._from_input.buffer)
            weight, biases = net.matrix(f"{cell}weight_hh_l0").T, (f"{cell}bias_ih_l0", f"{cell}bias_hh_l0")
            bound = ids, self._from_input.buffer, *map(net.weights.get, biases), states.buffer, self._gates[layer]
            moved = 4 * (lanes + 6 * width + lanes * width * (8 if self._training else 4))
            for time in range(self._times):
                before = states.part(time * lanes, lanes)
                yield multiplying(device, "step", before, weight, (time, self._training), bound, moved, net.half)
            yield Copy(states.buffer, carry, lanes * width, self._rows * width, layer * lanes * width)
            yield self._norm("norm", layer, self._x[layer + 1])
        yield multiply(self._x[-1], net.matrix("head").T, self.logits.buffer)

    def loss(self, targets: Buffer, report: Buffer, smoothing: float, weight: float) -> Iterator[Command]:
        """Add the window's nats and hits to `report`, and turn `logits` into their gradient."""
        scores = Matrix(self._device.zeros(3 * self._rows), self._rows, 3)
        sizes, buffers = (len(SYMBOLS), self._rows, smoothing, weight), (targets, self.logits.buffer, scores.buffer)
        yield self._device.dispatch("loss", sizes, buffers, (self._rows, 1))
        yield self._sums(scores, report)

    def backward(
        self, ids: Buffer, gradients: dict[str, Buffer], group: int = 0, scale: float = 1
    ) -> Iterator[Command]:
        """Add to `gradients`. A product that rounds a gradient to fp16 first multiplies it by `scale`, and undoes that
        in its sums. So every stored gradient is the true one, and so is the one that is clamped."""
        device, net, width, site = self._device, self._net, self._width, group * len(self._x)
        by_x, spare, scale = self._by_x, self._spare, scale * net.half
        multiply = partial(product, device, scale=scale)
        yield multiply(self.logits.T, self._x[-1], gradients["head"], add=True)
        yield multiply(self.logits, net.matrix("head"), by_x.buffer)
        for layer in reversed(range(len(self._states))):
            cell, before = f"cells.{layer}.", self._states[layer].part(0, self._rows)
            yield self._norm("norm_backward", layer, by_x, spare)
            yield self._sums(spare, gradients[f"norms.{layer}"])
            yield from self._back_through_time(layer, scale)
            sides = {"ih": (self._from_input, self._inputs[layer]), "hh": (self._from_state, before)}
            for side, (by_gates, x) in sides.items():
                yield multiply(by_gates.T, x, gradients[f"{cell}weight_{side}_l0"], add=True)
                yield self._sums(by_gates, gradients[f"{cell}bias_{side}_l0"])
            if self._dropout and layer:
                yield multiply(self._from_input, net.matrix(f"{cell}weight_ih_l0"), spare.buffer)
                yield self._drop(spare, by_x, LAYER_DROPOUT, site + layer, add=True)
            else:
                yield multiply(self._from_input, net.matrix(f"{cell}weight_ih_l0"), by_x.buffer, add=True)
        if self._dropout:
            yield self._drop(by_x, spare, EMBEDDING_DROPOUT, site)
        buffers = ids, (spare if self._dropout else by_x).buffer, gradients["embedding"]
        yield device.dispatch("embedding_backward", (width, self._rows), buffers, (width, 1))

    def _back_through_time(self, layer: int, scale: float) -> Iterator[Dispatch]:
        """Leaves the gradients of the cell's two products in `_from_input` and `_from_state`."""
        lanes, weight = self._lanes, self._net.matrix(f"cells.{layer}.weight_hh_l0")
        results = self._by_state.buffer, self._from_input.buffer, self._from_state.buffer
        bound = self._by_x.buffer, self._states[layer].buffer, self._gates[layer], *results
        by_next = self._from_state._replace(rows=lanes, columns=0)  # no gradient crosses the window's edge
        for time in reversed(range(self._times)):
            sizes, moved = (time, GRADIENT_CLAMP), 4 * 13 * lanes * self._width
            yield multiplying(self._device, "step_backward", by_next, weight, sizes, bound, moved, scale)
            by_next = self._from_state.part(time * lanes, lanes)
