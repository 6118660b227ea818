"""Sampling a turn from the GRU, and drawing it again if it may not be shown."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.gru.alphabet import BOS, DIALS, EOS, FIRST_SPEAKER, PAD, SYMBOLS, UNK, log_chances, spell
from regdial.gru.blanks import has_blank

TEMPERATURE, TOP_P, REPLY_CHARS = 0.7, 0.9, 400
SILENCE = "..."  # the reply when every draw was barred
CANDIDATES = 8  # written side by side for a turn that asks for levels
_DRAWS = 8
_WINDOW = 128  # symbols read at a time


class Lanes(Protocol):
    """What a back end offers: see `model.TorchLanes`."""

    def read(self, ids: np.ndarray) -> np.ndarray: ...
    def get_state(self) -> np.ndarray: ...
    def set_state(self, state: np.ndarray) -> None: ...


def windows(rows: Sequence[Sequence[int] | np.ndarray]) -> Iterator[np.ndarray]:
    """`rows` side by side, filled up with PAD, a window at a time."""
    for at in range(0, max(map(len, rows)), _WINDOW):
        parts = [row[at : at + _WINDOW] for row in rows]
        width = max(map(len, parts))
        yield np.array([[*part, *[PAD] * (width - len(part))] for part in parts], np.int64)


def check_sampling(heat: float, most: int) -> None:
    if not (0 <= heat < np.inf and most >= 1):
        raise UserError(f"temperature={heat} or max_chars={most} is out of range; choose 0 or more, and 1 or more.")


def fill(lanes: Lanes, openings: Sequence[list[int]], random: np.random.Generator, heat: float, most: int) -> list[str]:
    """Read each lane's opening, then write until the model hands the turn on. That marker is left for the caller."""
    logits = np.zeros((len(openings), len(SYMBOLS)))
    for window in windows(openings):
        counts, read = (window != PAD).sum(1), lanes.read(window)
        logits[counts > 0] = read[counts > 0, counts[counts > 0] - 1]
    written, going = np.zeros((len(openings), most), np.uint8), np.ones(len(openings), bool)
    for place in range(most):
        logits[:, [PAD, BOS, UNK] if place else [PAD, BOS, UNK, EOS, *range(FIRST_SPEAKER, logits.shape[1])]] = -np.inf
        chances = np.exp(log_chances((logits - logits.max(-1, keepdims=True)) / max(heat, 1e-6)))
        order = np.argsort(-chances, kind="stable")
        totals = np.take_along_axis(chances, order, 1).cumsum(1)
        kept = totals[np.arange(len(totals)), (totals < TOP_P).sum(1)]  # the symbol that crosses TOP_P stays
        ids = order[np.arange(len(order)), (totals < (random.random(len(order)) * kept)[:, None]).sum(1)]
        going &= (ids != EOS) & (ids < FIRST_SPEAKER)
        if not going.any():
            break
        written[going, place] = ids[going]
        logits = lanes.read(written[:, place : place + 1])[:, 0].astype(np.float64)
    return [spell(row[row != PAD]).strip() for row in written]


def nearest(texts: Sequence[str], registers: Sequence[Register], annotator: Annotator) -> np.ndarray:
    """`texts` holds as many candidates for each of `registers` in turn. Returns the place of the nearest to each."""
    levels = annotator.annotate_few(texts).select(annotator.names).to_numpy().reshape(len(registers), -1, len(DIALS))
    asked = np.array([[register.get(dial) for dial in annotator.names] for register in registers], float)
    return np.nansum(np.abs(levels - asked[:, None]), -1).argmin(1) + np.arange(len(registers)) * levels.shape[1]


class Vetting(NamedTuple):
    """A reply never holds a placeholder. The two switches mean what the corpus's settings of these names do."""

    safety: bool = True
    profanity: bool = True

    def barred(self, texts: Sequence[str]) -> np.ndarray:
        blank = np.array([has_blank(text) for text in texts])
        return blank | unsafe_rows(pl.Series(texts), self.profanity).to_numpy() if self.safety else blank

    def passed(self, write: Callable[[np.ndarray, float], list[str]], count: int, heat: float) -> list[str | None]:
        """`count` texts, with None where every draw was barred. `write(rows, heat)` draws those rows from the start."""
        texts, rows = np.full(count, None), np.arange(count)
        for _ in range(_DRAWS):
            if not len(rows):
                break
            barred = self.barred(drawn := write(rows, heat))
            texts[rows[~barred]] = np.array(drawn, object)[~barred]
            rows, heat = rows[barred], max(heat, TEMPERATURE)  # a cold draw would only come out the same
        return texts.tolist()
