"""Two baselines for the dialogue GRU, which get the same training text: the compressor xz, and an n-gram model."""

import lzma
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regdial.gru.alphabet import SYMBOLS
from regdial.gru.trials import thin_out

_BASE = len(SYMBOLS)  # an n-gram is stored as one number, with a digit for each symbol
_MOST_CHARS = 30_000_000  # of training text; the n-gram's tables are sorted in memory


def xz_bits(training: Sequence[np.ndarray], tests: dict[str, list[np.ndarray]]) -> dict[str, float]:
    """Bits per character: by how much each test makes the training text's archive grow."""
    known = np.concatenate(thin_out(training, _MOST_CHARS)).tobytes()
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 2 * len(known) + 2**20, "pb": 0}]

    def compressed_bytes(text: bytes) -> int:
        return len(lzma.compress(text, lzma.FORMAT_RAW, filters=filters))

    known_bytes = compressed_bytes(known)
    bits = {}
    for name, conversations in tests.items():
        growth = compressed_bytes(known + np.concatenate(conversations).tobytes()) - known_bytes
        symbols = sum(len(ids) - 1 for ids in conversations)
        bits[name] = 8 * growth / symbols
    return bits


def _ngrams(ids: np.ndarray, order: int) -> np.ndarray:
    """Each symbol with those before it, as one number. The first are filled up with PAD."""
    return np.convolve(ids, _BASE ** np.arange(order, dtype=np.int64))[: len(ids)]


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The value of each wanted key, or 0 if it is not among the sorted `keys`."""
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """What to take from each count: one amount for 1, for 2 and for more, by Chen and Goodman's estimate."""
    n = np.maximum(np.bincount(counts.clip(max=5), minlength=6), 1)  # n[k] n-grams came k times
    estimates = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
    amounts = np.clip(estimates, 0.1, (0.9, 1.9, 2.9))
    return amounts[counts.clip(max=3) - 1]


class _Table(NamedTuple):
    order: int
    ngrams: np.ndarray
    probabilities: np.ndarray  # of each n-gram's last symbol, after the discount
    contexts: np.ndarray
    backoff_weights: np.ndarray  # what the discounts leave of each context, for the order below


def _count_table(occurrences: np.ndarray, order: int) -> _Table:
    ngrams, counts = np.unique(occurrences, return_counts=True)
    discounts = _discounts(counts)
    contexts, context_of = np.unique(ngrams // _BASE, return_inverse=True)
    totals = np.bincount(context_of, counts)
    probabilities = (counts - discounts) / totals[context_of]
    backoff_weights = np.bincount(context_of, discounts) / totals
    return _Table(order, ngrams, probabilities, contexts, backoff_weights)


class Ngram:
    """Interpolated Kneser-Ney smoothing, over characters."""

    def __init__(self, training: Sequence[np.ndarray], order: int = 6) -> None:
        self._tables = []
        occurrences = _ngrams(np.concatenate(thin_out(training, _MOST_CHARS)), order)
        for length in range(order, 0, -1):
            table = _count_table(occurrences, length)
            self._tables.append(table)
            # A shorter n-gram counts once for each symbol that it has followed.
            occurrences = table.ngrams % _BASE ** (length - 1)

    def probabilities(self, ids: np.ndarray) -> np.ndarray:
        """The probability of each symbol, given those before it."""
        probabilities = np.full(len(ids), 1 / _BASE)
        for table in reversed(self._tables):
            ngrams = _ngrams(ids, table.order)
            backoff = _look_up(table.contexts, table.backoff_weights, ngrams // _BASE)
            interpolated = _look_up(table.ngrams, table.probabilities, ngrams) + backoff * probabilities
            probabilities = np.where(backoff > 0, interpolated, probabilities)
        return probabilities

    def bits(self, conversation: np.ndarray) -> float:
        """The bits of all the symbols after BOS."""
        return float(-np.log2(self.probabilities(conversation)[1:]).sum())
