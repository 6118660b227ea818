"""How a token is drawn from a model's scores, and plain sampling for the models trained from scratch."""

import math
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from regdial.decoding.decoder import Decoder, Ids, log_softmax
from regdial.decoding.guard import draw_guarded
from regdial.errors import UserError
from regdial.llama.config import TEMPERATURE, TOP_K, TOP_P

PLAIN_TOKENS = 48


@dataclass(frozen=True)
class Sampling:
    """But for the guard, the defaults are the published protocol. Temperature 0 is greedy."""

    max_tokens: int | None = None  # None is 48, or under steering as many as the request needs
    temperature: float = TEMPERATURE
    top_k: int = TOP_K
    top_p: float = TOP_P
    guarded: bool = True  # False lets plain sampling write placeholders and listed terms, to measure the bare model

    def __post_init__(self) -> None:
        if self.max_tokens is not None and self.max_tokens < 1:
            raise UserError(f"max_tokens={self.max_tokens} leaves nothing to write; choose 1 or more.")
        if not 0 <= self.temperature < math.inf:
            raise UserError(f"temperature={self.temperature} is out of range; choose 0 or more.")


UNGUARDED = Sampling(guarded=False)  # the published protocol, which evaluation measures


class Draws(Protocol):
    """The part of NumPy's generator that writing uses."""

    def standard_exponential(self, size: tuple[int, ...], /) -> np.ndarray: ...
    def standard_normal(self, size: int, /) -> np.ndarray: ...
    def integers(self, low: int, high: int, /) -> Any: ...


def whole_seed(seed: int | None) -> int:
    """A plain integer that any generator takes; a random one for None."""
    if not isinstance(seed, Integral | None):
        raise UserError(f"seed={seed!r} is not a whole number; give one, or leave it out.")
    return secrets.randbits(64) if seed is None else int(seed) % 2**64


def best_ids(logits: np.ndarray, count: int) -> np.ndarray:
    """The `count` likeliest ids of each row, in order."""
    count = min(count, logits.shape[1])
    ids = np.argpartition(logits, -count)[:, -count:]
    return np.take_along_axis(ids, np.argsort(-np.take_along_axis(logits, ids, 1)), 1)


def draw(logits: np.ndarray, sampling: Sampling, draws: Draws) -> np.ndarray:
    """One id for each row of (rows, vocabulary)."""
    if sampling.temperature == 0 or sampling.top_p == 0:
        return logits.argmax(-1)
    ids = best_ids(logits, sampling.top_k)
    top = np.take_along_axis(logits, ids, 1)
    chances = np.exp(log_softmax((top - top[:, :1]).astype(float) / sampling.temperature))
    chances[chances.cumsum(-1) - chances >= sampling.top_p] = 0  # the id that crosses top_p stays
    winners = (chances / draws.standard_exponential(chances.shape)).argmax(-1)  # each wins as often as its chance
    return ids[np.arange(len(ids)), winners]


def grow(
    decoder: Decoder,
    prompts: Sequence[Ids],
    sampling: Sampling,
    draws: Draws,
    banned: Ids,
    text_with: Callable[[int, int], str] | None = None,
) -> Iterator[list[int]]:
    """Yield the next id of every prompt, until `max_tokens` or the end of the model's context.

    With `text_with`, as `draw_guarded` takes it, the ids are guarded.
    """
    rows = decoder.start(prompts, sampling.max_tokens or PLAIN_TOKENS)
    bias = np.zeros(decoder.vocab_size, np.float32)
    bias[list(banned)] = -math.inf
    for step in range(1, rows.room + 1):
        logits = rows.logits() + bias
        if text_with:
            ids = draw_guarded(logits, lambda _, some: draw(some, sampling, draws), text_with)
        else:
            ids = draw(logits, sampling, draws)
        yield ids.tolist()
        if step < rows.room:
            rows.feed(ids)
