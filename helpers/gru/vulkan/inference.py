"""Conversations side by side on the adapter. Their state stays there; ids go in and logits come out."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...errors import UserError
from ..alphabet import PAD, SYMBOLS, Turn
from ..folder import GruShape, Weights
from ..talk import PARITY_LOSS, Talker
from .device import Buffer, Command, shared_device
from .window import Network, Window

_LONGEST = 64  # times in one submission
_PROBE = [
    Turn("a", "Hi! How was your weekend? I finally saw that film everyone keeps talking about."),
    Turn("b", "It was good, thanks. We drove to the coast, but it rained, so we played cards until 2 am."),
]


class VulkanLanes:
    """The same as `gru.model.TorchLanes`."""

    def __init__(self, network: Network, count: int) -> None:
        if count > network.most_rows:
            raise UserError(f"{network.device.name} takes {network.most_rows:,} conversations at once; give fewer.")
        self._network, self._device = network, network.device
        self._size = network.shape.layers, count, network.shape.width
        self._carry = self._device.zeros(int(np.prod(self._size)))
        self._longest = min(_LONGEST, 2 ** int(np.log2(network.most_rows // count)))
        self._built: dict[int, tuple[Buffer, list[Command], Buffer]] = {}  # by length, which is a power of two

    def get_state(self) -> np.ndarray:
        return self._device.read(self._carry).reshape(self._size)

    def set_state(self, state: np.ndarray) -> None:
        self._device.write(self._carry, state.astype(np.float32))

    def _read_window(self, ids: np.ndarray) -> np.ndarray:
        lanes, times = len(ids), 1 << (ids.shape[1] - 1).bit_length()
        if times not in self._built:
            buffer, window = self._device.zeros(lanes * times), Window(self._network, lanes, times)
            self._built[times] = buffer, list(window.forward(buffer, self._carry)), window.logits.buffer
        buffer, commands, logits = self._built[times]
        padded = np.pad(ids.T, ((0, times - ids.shape[1]), (0, 0)), constant_values=PAD)
        self._device.write(buffer, padded.astype(np.uint32))
        self._device.run(commands)
        return self._device.read(logits).reshape(times, lanes, len(SYMBOLS))[: ids.shape[1]].swapaxes(0, 1)

    def read(self, ids: np.ndarray) -> np.ndarray:
        starts = range(0, ids.shape[1], self._longest)
        return np.concatenate([self._read_window(ids[:, at : at + self._longest]) for at in starts], axis=1)


def open_lanes(shape: GruShape, weights: Weights, half: bool = False) -> Callable[[int], VulkanLanes]:
    """Put `weights` on the adapter. In fp16 they must first score a short conversation as they do in fp32."""
    lanes = partial(VulkanLanes, Network.of(shared_device(), shape, weights, half))
    if half:
        full = Talker(shape, open_lanes(shape, weights)).score([_PROBE])["bits_per_char"]
        rounded = Talker(shape, lanes).score([_PROBE])["bits_per_char"]
        if not (gap := abs(rounded - full) * np.log(2)) <= PARITY_LOSS:
            raise UserError(f"fp16 moves this model's loss by {gap:.3g}, past the gate of {PARITY_LOSS}; use fp32.")
    return lanes
