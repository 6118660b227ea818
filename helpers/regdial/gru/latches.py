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
_UPDATE = 1  # the place of a gate in a cell's matrices and biases
_NEW = 2


def _by_gate(weights: Weights, name: str) -> np.ndarray:
    """A view of one of the first layer's tensors, as (gate, unit, input). A bias has one input."""
    width = weights["head"].shape[1]
    return weights[f"cells.0.{name}_l0"].reshape(3, width, -1)


def with_latches(first: Weights) -> Weights:
    """A copy of the weights, in which some units of the first layer hold the speaker, and others the levels."""
    weights = {name: one.copy() for name, one in first.items()}
    symbols, width = weights["embedding"].shape
    speaker_units = min(SLOTS, width // 8)
    _latch_speakers(weights, speaker_units)
    if symbols > len(SYMBOLS) and width >= 64:
        _latch_levels(weights, speaker_units)
    return weights


def _latch_speakers(weights: Weights, count: int) -> None:
    """The first `count` units get an update gate that a marker opens and every other symbol shuts."""
    embedding = weights["embedding"]
    width = embedding.shape[1]
    scale = width**-0.5  # the embedding is read at 1 / scale
    markers = embedding[FIRST_SPEAKER : len(SYMBOLS)]
    inputs = _by_gate(weights, "weight_ih")

    marker_direction = np.resize([scale, -scale], width)
    embedding -= np.outer(embedding @ marker_direction, marker_direction)
    inputs[_NEW, :count] = 4 * scale * (markers - markers.mean(0))[:count]  # unit k takes in "speaker k"
    markers += 2 * marker_direction  # which only the markers now have
    inputs[_UPDATE, :count] = -_SHUT * scale * marker_direction
    for name in ("weight_hh", "bias_hh", "bias_ih"):  # they may have been trained for other work
        _by_gate(weights, name)[:, :count] = 0
    _by_gate(weights, "bias_ih")[_UPDATE, :count] = _SHUT


def _latch_levels(weights: Weights, first_unit: int) -> None:
    """Each level gets a unit and the same axis of the embedding.

    The unit holds 1 if the turn asks for that level or a higher one, and -1 for a lower one. Any marker wipes it to 0,
    which stands for a free dial.
    """
    embedding = weights["embedding"]
    width = embedding.shape[1]
    scale = width**-0.5
    inputs = _by_gate(weights, "weight_ih")
    units = slice(first_unit, first_unit + sum(DIALS.values()))

    embedding[:, units] = 0
    embedding[len(SYMBOLS) :] = np.eye(width)[units]
    for name in ("weight_ih", "weight_hh", "bias_hh", "bias_ih"):
        _by_gate(weights, name)[:, units] = 0
    _by_gate(weights, "weight_hh")[:, :, units] = 0  # and no other unit reads them
    _by_gate(weights, "bias_ih")[_UPDATE, units] = _SHUT
    inputs[_UPDATE, units] = inputs[_UPDATE, 0]  # a marker opens these too
    for levels in DIALS.values():
        dial = slice(first_unit, first_unit + levels)
        at_least = 2 * np.tri(levels).T - 1  # (unit, level asked)
        inputs[_UPDATE, dial, dial] = -2 * _SHUT * scale
        inputs[_NEW, dial, dial] = 3 * scale * at_least
        first_unit += levels


class Hints:
    """Replaces a `share` of the targets by the next speaker's marker at first, and ever fewer over a run of `steps`."""

    def __init__(self, stream: np.ndarray, share: float, steps: int) -> None:
        is_marker = (stream >= FIRST_SPEAKER) & (stream < len(SYMBOLS))
        self._turn_ends = np.flatnonzero(is_marker | (stream == EOS))
        self._ending_ids = stream[self._turn_ends]
        self._share = share
        self._steps = steps

    def mix_into(self, targets: np.ndarray, places: np.ndarray, step: int) -> np.ndarray:
        """`places` says where in the stream the targets lie. The draw depends on `step` alone, so a resume is exact."""
        share = self._share * (1 - step / (_HINTED * self._steps))
        drawn = np.random.default_rng(step).random(places.shape) < share
        next_ends = self._turn_ends.searchsorted(places[drawn])
        upcoming = self._ending_ids.take(next_ends, mode="wrap")
        hinted = targets.copy()
        hinted[drawn] = np.where(upcoming == EOS, targets[drawn], upcoming)
        return hinted
