"""Formality from 0 to 1, as a sum of named parts. It reads the surface of English text, and nothing of its meaning."""

import math
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

Counts = Mapping[str, Any]  # an array each, for many texts; or a plain number each, for one
# NumPy's functions for plain numbers. Its own take ten times as long on one, and give the same results.
_SCALAR_FUNCTIONS = SimpleNamespace(
    minimum=min,
    maximum=max,
    sqrt=math.sqrt,
    round=lambda value, digits: round(value * 10.0**digits) / 10.0**digits,  # as NumPy does it, and Python does not
    clip=lambda value, low, high: min(max(value, low), high),
    where=lambda holds, then, otherwise: then if holds else otherwise,
)

# Counted things whose rate is a signal.
_RATES = (
    "all capitals", "number", "exclamation", "question", "comma", "colon", "dash", "quote", "bracket",
    "symbol", "connective", "article or preposition", "contraction", "spoken word",
    "swearing", "learned ending", "long word", "slang", "slang?", "abbrev", "emoticon",
)  # fmt: skip
_LONG_SENTENCE = 40  # words; a longer one is more likely a run-on than more formal
WORD_UNIT = 1000  # word weights are whole numbers of this many parts, so that their sum is exact in any order


class Weights(NamedTuple):
    """What a formality score is made of. Without `words` it is the classic score."""

    signals: dict[str, float]
    words: dict[str, int]
    edges: tuple[float, ...]

    @property
    def classic(self) -> bool:
        return not self.words


_CLASSIC_SIGNALS = ("punctuation", "capitals", "word length", "connectives", "no abbreviations")
CLASSIC = Weights(dict.fromkeys(_CLASSIC_SIGNALS, 0.2), {}, (0.30, 0.55, 0.78))


def arithmetic(counts: Counts) -> Any:
    """Choose the functions that suit `counts`: NumPy's for arrays, or Python's for plain numbers."""
    return np if isinstance(counts["words"], np.ndarray) else _SCALAR_FUNCTIONS


def classic_signals(counts: Counts, abbreviations: Any) -> dict[str, Any]:
    """Compute the five signals of the classic score, each from 0 to 1."""
    xp = arithmetic(counts)
    words = xp.maximum(counts["words"], 1)
    values = {
        "punctuation": counts["full stop"] + counts["exclamation"] + counts["question"],
        "capitals": (counts["capitalised"] + counts["all capitals"]) / xp.maximum(words / 12, 1),
        "word length": (counts["letters"] / words - 3) / 3,
        "connectives": counts["connective"] / xp.maximum(words / 60, 1),
        "no abbreviations": 1 - abbreviations / xp.maximum(words / 15, 1),
    }
    return {name: xp.clip(value, 0.0, 1.0) for name, value in values.items()}


def occurrence_worth(counts: Counts) -> Any:
    """Weigh one occurrence of anything. A document counts as its average sentence, so repeating it changes nothing."""
    xp = arithmetic(counts)
    sentences = xp.maximum(counts["sentences"], 1)
    sentences = xp.maximum(sentences, counts["words"] / _LONG_SENTENCE)
    return 1 / (sentences * xp.sqrt(counts["words"] / sentences + 4))


def signals(counts: Counts) -> dict[str, Any]:
    """Compute the signals of the fitted score. All but the base are 0 for a plain sentence of 16 words."""
    xp = arithmetic(counts)
    words = xp.maximum(counts["words"], 1)
    sentences = xp.maximum(counts["sentences"], 1)
    worth = occurrence_worth(counts)
    length = xp.minimum(words / sentences, _LONG_SENTENCE)
    closing_marks = counts["full stop"] + counts["exclamation"] + counts["question"]
    shortness = xp.clip(2 - words / 12, 0, 1)  # a long text without a closing mark was probably cut off
    spare_stops = xp.maximum(counts["full stop"] - sentences - 1, 0)
    return {
        "base": words * 0 + 1.0,  # 1 for each text
        "sentence length": xp.sqrt(length) / 4 - 1,
        "short sentences": 1 / xp.sqrt(length) - 1 / 4,
        "word length": xp.minimum((counts["letters"] + 9) / (words + 2), 7) - 4.5,
        "lower-case openings": counts["lower-case openings"] / sentences,
        "no closing mark": xp.where(closing_marks == 0, shortness, 0.0),
        "ellipsis": xp.minimum((spare_stops + counts["ellipsis"]) * worth, 0.5),
        "stretched letters": xp.minimum(counts["runs"] * worth, 1),
        "emoji": xp.minimum((counts["emoji"] + counts["emote"]) * worth, 1),
        **{name: xp.minimum(counts[name] * worth, 1) for name in _RATES},
    }
