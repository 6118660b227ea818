"""Keep the scrubber's placeholders and the safety list's terms out of what a model writes.

A list of words cannot stop an offensive thought, and now and then it bars an innocent word.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.placeholders import PLACEHOLDERS

_LEAD_IN_CHARS = 40


def barred(texts: Sequence[str]) -> np.ndarray:
    """Whether each text holds a placeholder, a slur, a sexual term or swearing."""
    column = pl.Series(texts, dtype=pl.String)
    has_placeholder = column.str.contains_any(list(PLACEHOLDERS))
    return (has_placeholder | unsafe_rows(column, profanity=False)).to_numpy()


def lead_in(prompt: str) -> str:
    """The end of a prompt, to be checked with its continuation, since a term may span the border between them.

    It is empty if it is barred itself. What the user wrote is not held against the model.
    """
    tail = prompt.rstrip(" ")[-_LEAD_IN_CHARS:]
    tail = tail.encode(errors="replace").decode()  # Polars refuses a lone surrogate
    return "" if barred([tail])[0] else tail


def draw_guarded(
    logits: np.ndarray, draw_rows: Callable[[np.ndarray, np.ndarray], np.ndarray], text_with: Callable[[int, int], str]
) -> np.ndarray:
    """An id for each row of `logits`. One that would make its row's text barred is struck out, and another is drawn.

    `draw_rows(rows, their_logits)` samples, and `text_with(row, id)` is a row's text with that id added. The text is
    clean after every id, so it can be streamed.
    """
    logits = logits.copy()
    ids = np.zeros(len(logits), int)
    rows = np.arange(len(logits))
    while len(rows):
        ids[rows] = draw_rows(rows, logits[rows])
        texts = [text_with(int(row), int(ids[row])) for row in rows]
        rows = rows[barred(texts)]
        logits[rows, ids[rows]] = -np.inf
    return ids
