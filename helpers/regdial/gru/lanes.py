"""The GRU's batches. Each row is a lane, which goes on where its last window ended."""

import math
from collections.abc import Sequence

import numpy as np

from regdial.gru.alphabet import BOS, SYMBOLS
from regdial.gru.latches import Hints
from regdial.settings import Settings
from regdial.tokens.loader import Batch

STAGE = "dialogue"  # the only one


class LaneLoader:
    """The conversations are dealt to the lanes in turn, so that a batch is all easy or all hard. Nothing is shuffled.

    The lanes lie end to end in one stream, and each comes round to its own start after an epoch.
    """

    def __init__(self, ordered: Sequence[np.ndarray], lanes: int, span: int, hints: float = 0, steps: int = 1) -> None:
        self._stream = np.concatenate([ids for lane in range(lanes) for ids in ordered[lane::lanes]])
        self._span = span
        self._lane_length = math.ceil(len(self._stream) / lanes)
        self._hints = Hints(self._stream, hints, steps) if hints else None
        self.windows = {STAGE: math.ceil(self._lane_length / span) * lanes}
        self.cursor = {STAGE: 0}  # windows served, over all lanes

    def take(self, stage: str, count: int) -> Batch:
        """The next `span` ids of each of the `count` lanes."""
        step = self.cursor[stage] // count
        self.cursor[stage] += count
        lane_starts = np.arange(count)[:, None] * self._lane_length
        offsets = (step * self._span + np.arange(self._span)) % self._lane_length
        places = lane_starts + offsets
        inputs = self._ids_at(places)
        target_places = self._skip_levels(places + 1)
        targets = self._ids_at(target_places)
        if self._hints:
            targets = self._hints.mix_into(targets, target_places, step)
        return Batch(inputs, targets, inputs == BOS)

    def _ids_at(self, places: np.ndarray) -> np.ndarray:
        return self._stream.take(places, mode="wrap").astype(np.int64)

    def _skip_levels(self, places: np.ndarray) -> np.ndarray:
        """A level is never a target: the text after it is."""
        while True:
            is_level = self._ids_at(places) >= len(SYMBOLS)
            if not is_level.any():
                return places
            places[is_level] += 1


def random_batch(settings: Settings) -> Batch:
    """One step's worth of random symbols, always the same, for timing and for comparing back ends."""
    length = settings.step_tokens // settings.batch
    ids = np.random.RandomState(0).randint(1, len(SYMBOLS), (settings.batch, length + 1))
    inputs = ids[:, :-1]
    return Batch(inputs, ids[:, 1:], inputs == BOS)
