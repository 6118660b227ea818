"""What talking and scoring ask of a back end, and how conversations of uneven length are fed to one."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from regdial.decoding.decoder import log_softmax
from regdial.gru.alphabet import PAD

_WINDOW = 128  # symbols read at a time


class Lanes(Protocol):
    """Conversations side by side, each with its state. PAD, which may only end a row, leaves a state as it is."""

    def read(self, ids: np.ndarray) -> np.ndarray:
        """(lanes, time, symbols): the logits of what follows each of (lanes, time) `ids`."""

    def get_state(self) -> np.ndarray:
        """A copy of the state, as (layers, lanes, width)."""

    def set_state(self, state: np.ndarray) -> None: ...


def padded_windows(rows: Sequence[Sequence[int] | np.ndarray]) -> Iterator[np.ndarray]:
    """`rows` side by side, filled up with PAD, a window at a time."""
    longest = max(map(len, rows))
    for start in range(0, longest, _WINDOW):
        window = np.full((len(rows), min(_WINDOW, longest - start)), PAD, np.int64)
        for lane, row in enumerate(rows):
            part = row[start : start + _WINDOW]
            window[lane, : len(part)] = part
        yield window


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Along the last axis, and in double precision."""
    return log_softmax(logits.astype(np.float64))


def target_log_probabilities(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return np.take_along_axis(log_probabilities(logits), targets[..., None], -1)[..., 0]
