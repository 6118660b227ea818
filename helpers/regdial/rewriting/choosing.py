"""Pick one choice for each part of a text. Levels belong to the whole text, so the parts cannot pick alone."""

import math
from collections.abc import Container, Sequence
from itertools import product
from typing import NamedTuple

from regdial.dials.annotator import Measurement
from regdial.dials.dial import Dial
from regdial.dials.register import MIN_TOKENS, Register
from regdial.rewriting.measuring import Measurements

# Prices. One level off on a dial that was asked for costs 1.
_KEPT_DIAL_PRICE = 0.4  # one level off on a dial that was to stay
_HIT_PRICE = 0.3  # each emoji or the like too many or too few: with many parts, one part alone may not change a level
_REPEAT_PRICE = 3.0  # a text that was given before
_MOST_COMBINATIONS = 32
_BLOCK = 40  # parts that are measured together, or the time would grow with the square of the length


class Choice(NamedTuple):
    """A text that may stand for one part, with its price before the register is counted."""

    text: str
    price: float
    meaning: float | None = None  # None for the source and its safe edits


def _hits_off(measurement: Measurement, dial: Dial, level: int) -> float:
    """Count how many hits a text has too many or too few for one level of a rate."""
    bounds = (0, *dial.rate_edges, math.inf)
    rate = measurement.raw[dial.name]
    rate_off = max(bounds[level] - rate, rate - bounds[level + 1], 0)
    return rate_off * max(measurement.tokens, MIN_TOKENS) / 100


def _register_price(measured: Measurements, text: str, request: Register, aim: Register, count_hits: bool) -> float:
    measurement = measured[text]
    levels = dict(measurement.levels.items())
    wanted = dict(aim.items())
    asked = dict(request.items())
    price = 0.0
    for dial in measured.annotator.dials:
        miss: float = abs(levels[dial.name] - wanted[dial.name])
        if count_hits and dial.rate_edges:
            miss += _HIT_PRICE * _hits_off(measurement, dial, wanted[dial.name])
        if dial.name in asked:
            price += miss
        else:
            # In a short text, one word that an asked dial needs can move a kept rate by two levels.
            price += _KEPT_DIAL_PRICE * math.sqrt(miss)
    return price


def likely_texts(choices: Sequence[list[Choice]]) -> list[str]:
    """List the whole texts that `choose` may ask about, if they are few enough to be measured ahead."""
    if math.prod(map(len, choices)) > _MOST_COMBINATIONS:
        return []
    return ["".join([choice.text for choice in combination]) for combination in product(*choices)]


def _choose_in_block(
    measured: Measurements, choices: Sequence[list[Choice]], request: Register, aim: Register, avoid: Container[str]
) -> list[Choice]:
    chosen = [min(options, key=lambda choice: choice.price) for options in choices]
    open_places = [place for place, options in enumerate(choices) if len(options) > 1]
    has_several = len(open_places) > 1
    passes = 2 if has_several else 1
    for place in open_places * passes:
        head = "".join(choice.text for choice in chosen[:place])
        tail = "".join(choice.text for choice in chosen[place + 1 :])
        prices = []
        for choice in choices[place]:
            text = head + choice.text + tail
            price = choice.price + _register_price(measured, text, request, aim, count_hits=has_several)
            if text in avoid:
                price += _REPEAT_PRICE
            prices.append(price)
        chosen[place] = choices[place][prices.index(min(prices))]
    return chosen


def choose(
    measured: Measurements, choices: Sequence[list[Choice]], request: Register, aim: Register, avoid: Container[str]
) -> list[Choice]:
    """Let each part in turn take its best choice beside the others. `aim` is `request` with every dial set."""
    if len(choices) <= _BLOCK:
        return _choose_in_block(measured, choices, request, aim, avoid)
    chosen = []
    for first in range(0, len(choices), _BLOCK):
        chosen += _choose_in_block(measured, choices[first : first + _BLOCK], request, aim, avoid=())
    return chosen
