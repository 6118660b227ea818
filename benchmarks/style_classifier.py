"""Tell audiences apart by how they write. regdial never chooses by this, so it can judge regdial's rewrites."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
from scipy import optimize, sparse, special
from wordfreq import top_n_list

from regdial.dials.annotator import Annotator
from regdial.dials.words import token_pattern

# A platform's own marks would give it away with no help from style.
_PLATFORM_MARKS = re.compile(r"https?://\S+|[@#$]\w+|^\S+[:,] |\[[A-Z]+\]")
_FUNCTION_WORDS = 300
_FEWEST_TEXTS = 3  # that have a feature
_PENALTY = 1.0


@cache
def _style_words() -> set[str]:
    marked = {term.term.lower() for term in Annotator.shipped().terms if term.kind in ("abbrev", "emote")}
    return marked | set(top_n_list("en", _FUNCTION_WORDS))


def _mask_topic(token: str) -> str:
    if not token[0].isalnum() or token.lower() in _style_words():
        return token
    if token[0].isdigit():
        return "0"
    if token.islower():
        return "word"
    return "WORD" if token.isupper() else "Word"


def style_features(text: str) -> set[str]:
    """Single tokens and pairs, in which each topic word shows only its case."""
    text = _PLATFORM_MARKS.sub(" ", text).replace("’", "'")
    tokens = ["<start>", *map(_mask_topic, token_pattern().findall(text)), "<end>"]
    return {*tokens, *(" ".join(pair) for pair in pairwise(tokens))}


def character_features(text: str) -> set[str]:
    """Runs of one to three characters. These see the topic too."""
    text = f"\n{' '.join(_PLATFORM_MARKS.sub(' ', text).split())}\n"
    return {text[start : start + size] for size in (1, 2, 3) for start in range(len(text))}


class Classifier:
    """Multinomial logistic regression on the features that a text has."""

    def __init__(self, texts_of: dict[str, list[str]], features: Callable[[str], set[str]]) -> None:
        self._names = list(texts_of)
        self._features = features
        texts = [text for some in texts_of.values() for text in some]
        counts = Counter(feature for text in texts for feature in features(text))
        common = sorted(feature for feature, count in counts.items() if count >= _FEWEST_TEXTS)
        self._columns = {feature: column for column, feature in enumerate(common)}
        inputs = self._encode(texts)
        labels = np.repeat(np.eye(len(texts_of)), [len(some) for some in texts_of.values()], axis=0)
        shape = (len(common), len(texts_of))

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(shape)
            log_chances = special.log_softmax(inputs @ weights, axis=1)
            loss = -(labels * log_chances).sum() + _PENALTY * (weights**2).sum() / 2
            gradient = inputs.T @ (np.exp(log_chances) - labels) + _PENALTY * weights
            return loss, gradient.ravel()

        fit = optimize.minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B", tol=1e-5)
        self._weights = fit.x.reshape(shape)

    def _encode(self, texts: Sequence[str]) -> sparse.csr_array:
        rows = []
        columns = []
        for row, text in enumerate(texts):
            known = sorted(self._columns[feature] for feature in self._features(text) if feature in self._columns)
            rows += [row] * len(known)
            columns += known
        return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(len(texts), len(self._columns)))

    def predict(self, texts: Sequence[str]) -> list[str]:
        return [self._names[best] for best in (self._encode(texts) @ self._weights).argmax(1)]
