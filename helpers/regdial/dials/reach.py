"""Which requests can be met, and at what length. Only the annotator's arithmetic calls one impossible."""

from functools import cache
from itertools import product

from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.register import Register
from regdial.dials.rulers import LONGEST_NEEDED


@cache
def register_grid(dials: tuple[Dial, ...]) -> tuple[Register, ...]:
    """List every register that sets all of `dials`, the last of them changing fastest."""
    names = [dial.name for dial in dials]
    combinations = product(*(range(dial.levels) for dial in dials))
    return tuple(Register.of(zip(names, levels, strict=True)) for levels in combinations)


ALL_REGISTERS = register_grid(SHIPPED_DIALS)


@cache
def _fewest_tokens(dial: Dial, level: int) -> int:
    return next(tokens for tokens in range(1, LONGEST_NEEDED + 1) if level in dial.reachable_levels(tokens))


def _tokens_needed_by_dial(register: Register, dials: tuple[Dial, ...]) -> dict[str, int]:
    asked = dict(register.items())
    return {dial.name: _fewest_tokens(dial, asked[dial.name]) for dial in dials if dial.name in asked}


def shortest_length(register: Register, dials: tuple[Dial, ...] = SHIPPED_DIALS) -> int:
    """Find the fewest tokens, as the annotator counts them, that every level of `register` needs."""
    return max(_tokens_needed_by_dial(register, dials).values(), default=1)


def distance(asked: Register, measured: Register) -> int:
    """Sum how many levels off `measured` is, over the dials that `asked` sets."""
    found = dict(measured.items())
    return sum(abs(level - found[dial]) for dial, level in asked.items())


def obstacle(annotator: Annotator, register: Register, most_tokens: int | None = None) -> str:
    """Say why no text of at most `most_tokens` can have `register`. The answer is empty if one can."""
    annotator.check(register)
    if not annotator.weights.classic and (register.emoji or 0) >= 2 and (register.formal or 0) >= 2:
        return f"emoji {register.emoji} and formal {register.formal} exclude each other: emoji hold formal to 1"
    if most_tokens is None:
        return ""
    for dial, needed in _tokens_needed_by_dial(register, annotator.dials).items():
        if needed > most_tokens:
            return f"{dial} {register.get(dial)} needs {needed} tokens or more, and there is room for {most_tokens}"
    return ""


def nearest_possible(annotator: Annotator, register: Register, most_tokens: int | None = None) -> Register:
    """Find the closest register that has no obstacle. Of two as close, take the one that allows a shorter text."""
    if not obstacle(annotator, register, most_tokens):
        return register
    asked = tuple(dial for dial in annotator.dials if register.get(dial.name) is not None)
    possible = [other for other in register_grid(asked) if not obstacle(annotator, other, most_tokens)]
    return min(possible, key=lambda other: (distance(register, other), shortest_length(other, asked)))
