"""Lists of words as arrays of numbers, so that a batch of texts needs no loop over its words."""

from collections.abc import Iterator

import numpy as np
import polars as pl


def number_distinct(words: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """Return the distinct words, and each word's number among them. They are told apart by their 64-bit hashes."""
    hashes = words.hash()
    firsts = hashes.arg_unique()
    distinct = hashes.gather(firsts).to_frame("hash").with_row_index("number")
    numbered = hashes.to_frame("hash").join(distinct, on="hash", how="left", maintain_order="left")
    return words.gather(firsts), numbered["number"].to_numpy()


def rectangles(lengths: np.ndarray, most_words: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Group texts of equal `lengths`, whose words lie end to end in one array. Texts without words are left out.

    Yields the numbers of some texts, and the places of their words in that array: (words, texts).
    """
    starts = lengths.cumsum(dtype=np.int64) - lengths
    for length in np.unique(lengths[lengths > 0]).tolist():
        alike = np.flatnonzero(lengths == length)
        at_once = max(most_words // length, 1)
        for first in range(0, len(alike), at_once):
            texts = alike[first : first + at_once]
            yield texts, starts[texts] + np.arange(length)[:, None]
