"""Conversations side by side on the adapter. Their state stays there; ids go in and logits come out."""

import math
from typing import NamedTuple

import numpy as np

from regdial.errors import UserError
from regdial.gru.alphabet import PAD, SYMBOLS
from regdial.gru.vulkan.commands import Buffer, Recording
from regdial.gru.vulkan.window import Network, Window

_LONGEST = 64  # times in one submission


class _Pass(NamedTuple):
    """The recorded forward pass of a window of one length."""

    ids: Buffer
    commands: Recording
    logits: Buffer


class VulkanLanes:
    """`gru.inference.Lanes` on Vulkan."""

    def __init__(self, network: Network, count: int) -> None:
        if count > network.most_rows:
            raise UserError(f"{network.device.name} takes {network.most_rows:,} conversations at once; give fewer.")
        self._network = network
        self._device = network.device
        self._count = count
        self._state_shape = (network.shape.layers, count, network.shape.width)
        self._carry = self._device.zeros(math.prod(self._state_shape))
        self._longest = min(_LONGEST, 2 ** int(np.log2(network.most_rows // count)))
        self._passes: dict[int, _Pass] = {}  # by length, which is a power of two

    def get_state(self) -> np.ndarray:
        return self._device.read(self._carry).reshape(self._state_shape)

    def set_state(self, state: np.ndarray) -> None:
        self._device.write(self._carry, state.astype(np.float32))

    def _forward_pass(self, times: int) -> _Pass:
        if times not in self._passes:
            ids = self._device.zeros(self._count * times)
            window = Window(self._network, self._count, times)
            self._passes[times] = _Pass(ids, Recording(window.forward(ids, self._carry)), window.logits.buffer)
        return self._passes[times]

    def _read_window(self, ids: np.ndarray) -> np.ndarray:
        lanes, length = ids.shape
        times = 2 ** math.ceil(math.log2(length))
        forward = self._forward_pass(times)
        padded = np.pad(ids.T, ((0, times - length), (0, 0)), constant_values=PAD)
        self._device.write(forward.ids, padded.astype(np.uint32))
        self._device.run(forward.commands)
        logits = self._device.read(forward.logits).reshape(times, lanes, len(SYMBOLS))
        return logits[:length].swapaxes(0, 1)

    def read(self, ids: np.ndarray) -> np.ndarray:
        starts = range(0, ids.shape[1], self._longest)
        return np.concatenate([self._read_window(ids[:, at : at + self._longest]) for at in starts], axis=1)
