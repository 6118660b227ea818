"""How well the GRU predicts whole conversations, each read from a blank state."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regdial.gru.alphabet import FIRST_SPEAKER, PAD
from regdial.gru.inference import Lanes, log_probabilities, padded_windows

_BATCH = 64  # conversations scored at once


class Scores(NamedTuple):
    """Each field has a sum for each conversation."""

    symbols: np.ndarray  # after BOS
    bits: np.ndarray
    top1: np.ndarray  # symbols that the model ranked first
    top5: np.ndarray
    speaker_changes: np.ndarray  # from the third turn on
    right_speakers: np.ndarray  # those changes at which the model favoured the right speaker

    def total(self) -> "Scores":
        """The sums over all conversations."""
        return Scores(*np.stack(self, axis=1).sum(0))


def score_conversations(open_lanes: Callable[[int], Lanes], conversations: Sequence[np.ndarray]) -> Scores:
    """Encoded conversations of a like length share a batch."""
    sums = np.zeros((len(conversations), len(Scores._fields)))
    by_length = np.argsort([len(ids) for ids in conversations], kind="stable")
    for start in range(0, len(by_length), _BATCH):
        rows = by_length[start : start + _BATCH]
        sums[rows] = _score_batch(open_lanes(len(rows)), [conversations[row] for row in rows])
    return Scores(*sums.T)


def _score_batch(lanes: Lanes, conversations: Sequence[np.ndarray]) -> np.ndarray:
    """A row for each conversation, and a column for each field of `Scores`."""
    input_windows = padded_windows([ids[:-1] for ids in conversations])
    target_windows = padded_windows([ids[1:] for ids in conversations])
    sums = np.zeros((len(conversations), len(Scores._fields)))
    turn_numbers = np.zeros((len(conversations), 1))
    for inputs, targets in zip(input_windows, target_windows, strict=True):
        log_probs = log_probabilities(lanes.read(inputs))
        of_targets = np.take_along_axis(log_probs, targets[..., None], -1)
        ranks = (log_probs > of_targets).sum(-1)

        is_marker = targets >= FIRST_SPEAKER
        turn_numbers = turn_numbers[:, -1:] + is_marker.cumsum(1)
        is_change = is_marker & (turn_numbers > 2)
        favoured_markers = FIRST_SPEAKER + log_probs[..., FIRST_SPEAKER:].argmax(-1)

        by_symbol = Scores(
            symbols=np.ones_like(ranks),
            bits=-of_targets[..., 0] / np.log(2),
            top1=ranks < 1,
            top5=ranks < 5,
            speaker_changes=is_change,
            right_speakers=is_change & (favoured_markers == targets),
        )
        is_real = targets != PAD
        sums += np.stack([(field * is_real).sum(1) for field in by_symbol], axis=1)
    return sums
