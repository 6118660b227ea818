"""Sampling a turn from the GRU, and drawing it again if it may not be shown."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.gru.alphabet import BOS, DIALS, EOS, FIRST_SPEAKER, PAD, SYMBOLS, UNK, spell
from regdial.gru.blanks import has_blank
from regdial.gru.inference import Lanes, log_probabilities, padded_windows

TEMPERATURE = 0.7
TOP_P = 0.9
REPLY_CHARS = 400
SILENCE = "..."  # the reply when every draw was barred
CANDIDATES = 8  # written side by side for a turn that asks for levels
_ATTEMPTS = 8
_NEVER_WRITTEN = [PAD, BOS, UNK]
_TURN_ENDS = [EOS, *range(FIRST_SPEAKER, len(SYMBOLS))]


def check_sampling(temperature: float, max_chars: int) -> None:
    if not (0 <= temperature < np.inf and max_chars >= 1):
        raise UserError(
            f"temperature={temperature} or max_chars={max_chars} is out of range; choose 0 or more, and 1 or more."
        )


def _read_openings(lanes: Lanes, openings: Sequence[list[int]]) -> np.ndarray:
    """Return the logits that follow each lane's opening."""
    logits = np.zeros((len(openings), len(SYMBOLS)))
    for window in padded_windows(openings):
        lengths = (window != PAD).sum(1)
        rows = np.flatnonzero(lengths)
        logits[rows] = lanes.read(window)[rows, lengths[rows] - 1]
    return logits


def _draw_symbols(logits: np.ndarray, temperature: float, rng: np.random.Generator) -> np.ndarray:
    """One id for each row, by top-p sampling. The symbol that crosses `TOP_P` can still be drawn."""
    rows = np.arange(len(logits))
    shifted = logits - logits.max(-1, keepdims=True)
    probabilities = np.exp(log_probabilities(shifted / max(temperature, 1e-6)))
    likeliest_first = np.argsort(-probabilities, kind="stable")
    cumulative = np.take_along_axis(probabilities, likeliest_first, 1).cumsum(1)
    last_rank = (cumulative < TOP_P).sum(1)
    thresholds = rng.random(len(rows)) * cumulative[rows, last_rank]
    drawn_rank = (cumulative < thresholds[:, None]).sum(1)
    return likeliest_first[rows, drawn_rank]


def write_turns(
    lanes: Lanes, openings: Sequence[list[int]], rng: np.random.Generator, temperature: float, max_chars: int
) -> list[str]:
    """Read each lane's opening, then write until the model hands the turn on. That marker is left for the caller."""
    logits = _read_openings(lanes, openings)
    logits[:, _TURN_ENDS] = -np.inf  # no turn is empty
    written = np.full((len(openings), max_chars), PAD, np.uint8)
    is_writing = np.ones(len(openings), bool)
    for place in range(max_chars):
        logits[:, _NEVER_WRITTEN] = -np.inf
        ids = _draw_symbols(logits, temperature, rng)
        is_writing &= (ids != EOS) & (ids < FIRST_SPEAKER)
        if not is_writing.any():
            break
        written[is_writing, place] = ids[is_writing]
        logits[:] = lanes.read(written[:, place : place + 1])[:, 0]
    return [spell(row[row != PAD]).strip() for row in written]


def pick_nearest(texts: Sequence[str], registers: Sequence[Register], annotator: Annotator) -> np.ndarray:
    """`texts` holds as many candidates for each of `registers` in turn. Returns the place of the nearest to each."""
    candidates = len(texts) // len(registers)
    levels = annotator.annotate_few(texts).select(annotator.names).to_numpy()
    measured = levels.reshape(len(registers), candidates, len(DIALS))
    asked = np.array([[register.get(dial) for dial in annotator.names] for register in registers], float)
    distances = np.nansum(np.abs(measured - asked[:, None]), -1)  # a free dial is NaN
    return np.arange(len(registers)) * candidates + distances.argmin(1)


class Vetting(NamedTuple):
    """A reply never holds a placeholder. The two switches mean what the corpus's settings of these names do."""

    safety: bool = True
    profanity: bool = True

    def barred(self, texts: Sequence[str]) -> np.ndarray:
        is_barred = np.array([has_blank(text) for text in texts])
        if self.safety:
            is_barred |= unsafe_rows(pl.Series(texts), self.profanity).to_numpy()
        return is_barred

    def draw_until_clean(
        self, write: Callable[[np.ndarray, float], list[str]], count: int, temperature: float
    ) -> list[str | None]:
        """`count` texts, with None where every draw was barred. `write(rows, temperature)` draws those rows anew."""
        texts: list[str | None] = [None] * count
        rows = np.arange(count)
        for _ in range(_ATTEMPTS):
            if not len(rows):
                break
            drawn = write(rows, temperature)
            barred = self.barred(drawn)
            for place in np.flatnonzero(~barred):
                texts[rows[place]] = drawn[place]
            rows = rows[barred]
            temperature = max(temperature, TEMPERATURE)  # a cold draw would only come out the same
        return texts
