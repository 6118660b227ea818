"""What the dialogue GRU has to beat: a compressor and a smoothed n-gram model, each given the same training text."""

import lzma
from collections.abc import Sequence

import numpy as np

from ..gru.alphabet import SYMBOLS

_SIZE = len(SYMBOLS)
_MOST_CHARS = 30_000_000  # of training text; the n-gram's tables are sorted in memory


def _joined(conversations: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(conversations[:: -(-sum(map(len, conversations)) // _MOST_CHARS)])


def xz_bits(training: Sequence[np.ndarray], tests: dict[str, list[np.ndarray]]) -> dict[str, float]:
    """Bits per character: by how much each test makes the training text's archive grow."""
    known = _joined(training).tobytes()
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 2 * len(known) + 2**20, "pb": 0}]

    def size(text: bytes) -> int:
        return len(lzma.compress(text, lzma.FORMAT_RAW, filters=filters))

    alone = size(known)
    return {
        name: 8 * (size(known + np.concatenate(test).tobytes()) - alone) / sum(len(ids) - 1 for ids in test)
        for name, test in tests.items()
    }


def _grams(ids: np.ndarray, order: int) -> np.ndarray:
    """Each symbol with those before it, as one number. The first are filled up with PAD."""
    padded = np.concatenate([np.zeros(order - 1, np.int64), ids])
    return sum((padded[at : at + len(ids)] * _SIZE ** (order - 1 - at) for at in range(order)), np.zeros(1, np.int64))


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


class Ngram:
    """Interpolated Kneser-Ney, with a discount for counts of one, two and more, each estimated from the counts."""

    def __init__(self, training: Sequence[np.ndarray], order: int = 6) -> None:
        self._tables, grams = [], _grams(_joined(training), order)
        for length in range(order, 0, -1):
            keys, counts = np.unique(grams, return_counts=True)
            n = np.maximum(np.bincount(counts.clip(max=5), minlength=6), 1)
            guesses = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
            discounts = np.clip(guesses, 0.1, (0.9, 1.9, 2.9))[counts.clip(max=3) - 1]
            contexts, owner = np.unique(keys // _SIZE, return_inverse=True)
            totals = np.bincount(owner, counts)
            kept, freed = (counts - discounts) / totals[owner], np.bincount(owner, discounts) / totals
            self._tables.append((length, keys, kept, contexts, freed))
            grams = keys % _SIZE ** (length - 1)  # a shorter gram counts once for each symbol that it has followed

    def chances(self, ids: np.ndarray) -> np.ndarray:
        """Of each symbol, given those before it."""
        chances = np.full(len(ids), 1 / _SIZE)
        for length, keys, kept, contexts, freed in reversed(self._tables):
            grams = _grams(ids, length)
            weight = _look_up(contexts, freed, grams // _SIZE)
            chances = np.where(weight > 0, _look_up(keys, kept, grams) + weight * chances, chances)
        return chances

    def bits(self, conversation: np.ndarray) -> float:
        """For all after BOS."""
        return float(-np.log2(self.chances(conversation)[1:]).sum())
