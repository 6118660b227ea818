"""Conversations side by side on the adapter. Their state stays there; ids go in and logits come out."""

import numpy as np

from regdial.errors import UserError
from regdial.gru.alphabet import PAD, SYMBOLS
from regdial.gru.vulkan.commands import Buffer, Recording
from regdial.gru.vulkan.window import Network, Window

_LONGEST = 64  # times in one submission


class VulkanLanes:
    """The same as `gru.model.TorchLanes`."""

    def __init__(self, network: Network, count: int) -> None:
        if count > network.most_rows:
            raise UserError(f"{network.device.name} takes {network.most_rows:,} conversations at once; give fewer.")
        self._network, self._device = network, network.device
        self._size = network.shape.layers, count, network.shape.width
        self._carry = self._device.zeros(int(np.prod(self._size)))
        self._longest = min(_LONGEST, 2 ** int(np.log2(network.most_rows // count)))
        self._built: dict[int, tuple[Buffer, Recording, Buffer]] = {}  # by length, which is a power of two

    def get_state(self) -> np.ndarray:
        return self._device.read(self._carry).reshape(self._size)

    def set_state(self, state: np.ndarray) -> None:
        self._device.write(self._carry, state.astype(np.float32))

    def _read_window(self, ids: np.ndarray) -> np.ndarray:
        lanes, times = len(ids), 1 << (ids.shape[1] - 1).bit_length()
        if times not in self._built:
            buffer, window = self._device.zeros(lanes * times), Window(self._network, lanes, times)
            self._built[times] = buffer, Recording(window.forward(buffer, self._carry)), window.logits.buffer
        buffer, commands, logits = self._built[times]
        padded = np.pad(ids.T, ((0, times - ids.shape[1]), (0, 0)), constant_values=PAD)
        self._device.write(buffer, padded.astype(np.uint32))
        self._device.run(commands)
        return self._device.read(logits).reshape(times, lanes, len(SYMBOLS))[: ids.shape[1]].swapaxes(0, 1)

    def read(self, ids: np.ndarray) -> np.ndarray:
        starts = range(0, ids.shape[1], self._longest)
        return np.concatenate([self._read_window(ids[:, at : at + self._longest]) for at in starts], axis=1)
