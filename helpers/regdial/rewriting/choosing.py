"""Pick one choice for each part of a text. Levels belong to the whole text, so the parts cannot pick alone."""

import math
from collections.abc import Container, Sequence
from typing import NamedTuple

from regdial.dials.annotator import Annotator
from regdial.dials.register import MIN_TOKENS, Register
from regdial.rewriting.edits import measured

# One level off on a dial that was asked for costs 1.
_KEPT_DIAL = 0.4  # one level off on a dial that was to stay
_PER_HIT = 0.3  # each emoji or the like too many or too few: with many parts, one part alone may not change a level
_GIVEN_BEFORE = 3.0
_BLOCK = 40  # parts that are measured together, or the time would grow with the square of the length


class Choice(NamedTuple):
    text: str
    price: float
    meaning: float | None = None  # None for the source and its safe edits


def _missed(annotator: Annotator, text: str, request: Register, aim: Register, many: bool) -> float:
    """What a text pays for its register."""
    found, price = measured(annotator, text), 0.0
    levels, wanted = dict(found.levels.items()), dict(aim.items())
    for dial in annotator.dials:
        missed: float = abs(levels[dial.name] - (level := wanted[dial.name]))
        if many and dial.rate_edges:
            rate, (low, high) = found.raw[dial.name], (0, *dial.rate_edges, math.inf)[level : level + 2]
            missed += _PER_HIT * max(low - rate, rate - high, 0) * max(found.tokens, MIN_TOKENS) / 100
        price += missed * (_KEPT_DIAL if request.get(dial.name) is None else 1)
    return price


def choose(
    annotator: Annotator, choices: Sequence[list[Choice]], request: Register, aim: Register, avoid: Container[str]
) -> list[Choice]:
    """Each part in turn takes its best choice beside the others. `aim` is `request` with every dial set."""
    if len(choices) > _BLOCK:
        blocks = (choices[first : first + _BLOCK] for first in range(0, len(choices), _BLOCK))
        return [choice for block in blocks for choice in choose(annotator, block, request, aim, ())]
    chosen = [min(some, key=lambda choice: choice.price) for some in choices]
    places = [place for place, some in enumerate(choices) if len(some) > 1]
    many = len(places) > 1
    for place in places * (2 if many else 1):
        head, tail = ("".join(choice.text for choice in side) for side in (chosen[:place], chosen[place + 1 :]))
        prices = [
            one.price + _missed(annotator, text, request, aim, many) + _GIVEN_BEFORE * (text in avoid)
            for one, text in ((one, head + one.text + tail) for one in choices[place])
        ]
        chosen[place] = choices[place][prices.index(min(prices))]
    return chosen
