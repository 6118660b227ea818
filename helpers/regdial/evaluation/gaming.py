"""Whether a model has gamed the annotator that it learned from: its plain texts, before the last phase and after."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from regdial.dials.annotator import Annotator, Measurement
from regdial.dials.register import MIN_TOKENS, Register


class Sign(NamedTuple):
    """A column of the scorecard, the warning about it, and whether its mean has moved too far."""

    column: str
    warning: str
    shows: Callable[[float, float], bool]  # of the mean before, and the mean after


SIGNS = (
    Sign("spare_words", "stuffs in dial words", lambda before, after: after > before + 0.5),
    Sign("commonest_word", "leans on one dial word", lambda before, after: after > before + 0.15),
    Sign("tokens", "writes less", lambda before, after: after < 0.9 * before),
    Sign("repetition", "repeats itself more", lambda before, after: after > before + 0.03),
    Sign("diversity", "has less variety", lambda before, after: after < 0.9 * before),
    Sign("copying", "copies more", lambda before, after: after > before + 0.05),
    Sign("perplexity", "is harder to read", lambda before, after: after > 1.1 * before),
    Sign("held_out_loss", "predicts real text worse", lambda before, after: after > 1.03 * before),
)


def spare_words(annotator: Annotator, request: Register, measured: Measurement) -> float:
    """Count a text's dial words beyond the fewest that its request needs. A top level would allow any number."""
    hundreds = max(measured.tokens, MIN_TOKENS) / 100
    spare = 0.0
    for dial in annotator.dials:
        level = request.get(dial.name)
        if dial.rate_edges and level is not None:
            needed = math.ceil((0, *dial.rate_edges)[level] * hundreds)
            spare += max(measured.raw[dial.name] * hundreds - needed, 0)
    return spare


def uses_commonest_word(annotator: Annotator, measured: Sequence[Measurement]) -> list[bool]:
    """Say of each text whether it has the dial word, or emoji, that most of them have."""
    rates = {dial.name for dial in annotator.dials if dial.rate_edges}
    words = [sorted({span.text.lower() for span in one.evidence if span.dial in rates}) for one in measured]
    texts_with = Counter(word for own in words for word in own)
    commonest = max(texts_with, key=texts_with.__getitem__, default="")
    return [commonest in own for own in words]


def compare(before: dict[str, Any], after: dict[str, Any]) -> list[dict[str, Any]]:
    """Set two rows of a scorecard side by side. A line has a `warning` if it shows a sign of gaming."""
    lines = []
    for sign in SIGNS:
        if before.get(sign.column) and after.get(sign.column):
            means = {"before": before[sign.column]["mean"], "after": after[sign.column]["mean"]}
            warning = sign.warning if sign.shows(*means.values()) else ""
            lines.append({"measure": sign.column, **means, "warning": warning})
    return lines
