"""What makes a GRU remember who is speaking, and at which levels. Nothing here changes the network or its loss.

As torch starts a GRU, an update gate halves the state at each character. A marker is asked for only a whole turn after
the last one, so no gradient links the two, however long the window. Latches make that path, and hints keep training
from putting those units to other uses before the head has learned to read them.
"""

import numpy as np

from regdial.gru.alphabet import DIALS, EOS, FIRST_SPEAKER, SLOTS, SYMBOLS
from regdial.gru.folder import Weights

_SHUT = 8.0  # an update gate's bias, at which its state lasts 3,000 characters
_HINTED = 0.9  # share of the run after which no hint is left


def with_latches(first: Weights) -> Weights:
    """Up to eight units of the first layer get an update gate that a marker opens and every other symbol shuts."""
    weights = {name: one.copy() for name, one in first.items()}
    embedding, inputs, width = weights["embedding"], weights["cells.0.weight_ih_l0"], first["head"].shape[1]
    count, unit = min(SLOTS, width // 8), width**-0.5  # the embedding is read at 1 / unit
    markers, is_marker = embedding[FIRST_SPEAKER : len(SYMBOLS)], np.resize([unit, -unit], width)
    embedding -= np.outer(embedding @ is_marker, is_marker)
    inputs[2 * width :][:count] = 4 * unit * (markers - markers.mean(0))[:count]  # unit k takes in "speaker k"
    markers += 2 * is_marker  # a direction that only the markers have
    inputs[width:][:count] = -_SHUT * unit * is_marker
    for name in ("weight_hh", "bias_hh", "bias_ih"):  # they may have been trained for other work
        weights[f"cells.0.{name}_l0"].reshape(3, width, -1)[:, :count] = 0
    weights["cells.0.bias_ih_l0"][width:][:count] = _SHUT
    if len(embedding) > len(SYMBOLS) and width >= 64:
        _latch_levels(weights, count)
    return weights


def _latch_levels(weights: Weights, first: int) -> None:
    """Each level gets a unit and the same axis of the embedding. The unit holds 1 if the turn asks for that level or a
    higher one, and -1 for a lower one. Any marker wipes it to 0, which stands for a free dial."""
    embedding, width = weights["embedding"], weights["head"].shape[1]
    inputs, unit = weights["cells.0.weight_ih_l0"].reshape(3, width, width), width**-0.5
    own = np.s_[first : first + sum(DIALS.values())]
    embedding[:, own], embedding[len(SYMBOLS) :] = 0, np.eye(width)[own]
    for name in ("weight_ih", "weight_hh", "bias_hh", "bias_ih"):
        weights[f"cells.0.{name}_l0"].reshape(3, width, -1)[:, own] = 0
    weights["cells.0.weight_hh_l0"][:, own] = 0
    weights["cells.0.bias_ih_l0"][width:][own], inputs[1, own] = _SHUT, inputs[1, 0]  # a marker opens these too
    for levels in DIALS.values():
        dial, first = np.s_[first : first + levels], first + levels
        inputs[1, dial, dial] = -2 * _SHUT * unit
        inputs[2, dial, dial] = 3 * unit * (2 * np.tri(levels).T - 1)


class Hints:
    """Replaces a `share` of the targets by the next speaker's marker at first, and ever fewer over a run of `steps`."""

    def __init__(self, stream: np.ndarray, share: float, steps: int) -> None:
        self._places = np.flatnonzero((stream == EOS) | (stream >= FIRST_SPEAKER) & (stream < len(SYMBOLS)))
        self._ahead, self._share, self._steps = stream[self._places], share, steps

    def among(self, targets: np.ndarray, places: np.ndarray, step: int) -> np.ndarray:
        """`places` says where in the stream the targets lie. The draw depends on `step` alone, so a resume is exact."""
        share = self._share * (1 - step / (_HINTED * self._steps))
        drawn, hinted = np.random.default_rng(step).random(places.shape) < share, targets.copy()
        ahead = self._ahead.take(self._places.searchsorted(places[drawn]), mode="wrap")
        hinted[drawn] = np.where(ahead == EOS, targets[drawn], ahead)
        return hinted
