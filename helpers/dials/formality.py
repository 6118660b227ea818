"""Formality from 0 to 1, as a sum of named parts. It reads the surface of English text, and nothing of its meaning."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

Counts = Mapping[str, np.ndarray]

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


def classic_signals(counts: Counts, abbreviations: np.ndarray) -> dict[str, np.ndarray]:
    """The five signals of the classic score."""
    words = np.maximum(counts["words"], 1)
    values = (
        counts["full stop"] + counts["exclamation"] + counts["question"],
        (counts["capitalised"] + counts["all capitals"]) / np.maximum(words / 12, 1),
        (counts["letters"] / words - 3) / 3,
        counts["connective"] / np.maximum(words / 60, 1),
        1 - abbreviations / np.maximum(words / 15, 1),
    )
    return dict(zip(CLASSIC.signals, np.clip(values, 0, 1), strict=True))


def scale(counts: Counts) -> np.ndarray:
    """What one occurrence is worth. A document counts as its average sentence, so repeating it changes nothing."""
    sentences = np.maximum(counts["sentences"], 1)
    sentences = np.maximum(sentences, counts["words"] / _LONG_SENTENCE)
    return 1 / (sentences * np.sqrt(counts["words"] / sentences + 4))


def signals(counts: Counts) -> dict[str, np.ndarray]:
    """The signals of the fitted score. All but the base are 0 for a plain sentence of 16 words."""
    words, sentences, worth = np.maximum(counts["words"], 1), np.maximum(counts["sentences"], 1), scale(counts)
    length = np.minimum(words / sentences, _LONG_SENTENCE)
    unclosed = counts["full stop"] + counts["exclamation"] + counts["question"] == 0
    rates = np.minimum(np.array([counts[name] for name in _RATES]) * worth, 1)
    return {
        "base": np.ones(len(words)),
        "sentence length": np.sqrt(length) / 4 - 1,
        "short sentences": 1 / np.sqrt(length) - 1 / 4,
        "word length": np.minimum((counts["letters"] + 9) / (words + 2), 7) - 4.5,
        "lower-case openings": counts["lower-case openings"] / sentences,
        "no closing mark": unclosed * np.clip(2 - words / 12, 0, 1),  # a long text without one was probably cut off
        "ellipsis": np.minimum((np.maximum(counts["full stop"] - sentences - 1, 0) + counts["ellipsis"]) * worth, 0.5),
        "stretched letters": np.minimum(counts["runs"] * worth, 1),
        "emoji": np.minimum((counts["emoji"] + counts["emote"]) * worth, 1),
        **dict(zip(_RATES, rates, strict=True)),
    }
