"""Which requests can be met, and at what length. Only the annotator's arithmetic calls one impossible."""

from functools import cache
from itertools import product

from .annotator import Annotator
from .register import DIALS, LEVELS, Register, reachable_levels

ALL_SETTINGS = tuple(Register(*levels) for levels in product(*map(range, LEVELS.values())))


@cache
def _shortest(dial: str, level: int) -> int:
    return next(tokens for tokens in range(1, 200) if level in reachable_levels(dial, tokens))


def shortest_length(register: Register) -> int:
    """The fewest tokens, as the annotator counts them, that every level of `register` needs."""
    return max((_shortest(dial, level) for dial, level in register.items()), default=1)


def distance(asked: Register, measured: Register) -> int:
    """Levels off, summed over the dials that `asked` sets."""
    return sum(abs(level - getattr(measured, dial)) for dial, level in asked.items())


def obstacle(annotator: Annotator, register: Register, most_tokens: int | None = None) -> str:
    """Why no text of at most `most_tokens` can have `register`; empty if one can."""
    if not annotator.weights.classic and (register.emoji or 0) >= 2 and (register.formal or 0) >= 2:
        return f"emoji {register.emoji} and formal {register.formal} exclude each other: emoji hold formal to 1"
    for dial, level in register.items():
        if most_tokens is not None and _shortest(dial, level) > most_tokens:
            return f"{dial} {level} needs {_shortest(dial, level)} tokens or more, and there is room for {most_tokens}"
    return ""


def nearest_possible(annotator: Annotator, register: Register, most_tokens: int | None = None) -> Register:
    """`register`, or else the closest one that has no obstacle; of two as close, the one that allows a shorter text."""
    if not obstacle(annotator, register, most_tokens):
        return register
    asked = dict(register.items())
    choices = product(*(range(LEVELS[dial]) if dial in asked else [None] for dial in DIALS))
    possible = [other for levels in choices if not obstacle(annotator, other := Register(*levels), most_tokens)]
    return min(possible, key=lambda other: (distance(register, other), shortest_length(other)))
