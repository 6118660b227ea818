"""Documents that begin alike compute alike, so their common beginning goes through the blocks once.

Every document opens with the tokens of its register. Among short messages those are a fifth of all tokens, and a batch
holds few different registers. A *row* is one vector of the residual stream, which serves one token or several.
"""

from dataclasses import dataclass

import numpy as np

_SHARED_TOKENS = 12  # how far into the documents a common beginning is looked for
_ROW_MULTIPLE = 64  # leaves few shapes, and a CPU keeps a kernel for each


@dataclass(frozen=True)
class Rows:
    """Tokens are numbered through all the windows of a batch."""

    row_of: np.ndarray  # for each token
    token_of: np.ndarray  # for each row, the first token that it serves; a spare row at the end repeats token 0


def own_rows(token_count: int) -> Rows:
    """Give each token a row of its own."""
    numbers = np.arange(token_count)
    return Rows(numbers, numbers)


def positions_in_documents(starts: np.ndarray) -> np.ndarray:
    """Return how far each token is from the start of its document."""
    numbers = np.arange(starts.size)
    return numbers - np.maximum.accumulate(np.where(starts.ravel(), numbers, 0))


def shared_rows(ids: np.ndarray, starts: np.ndarray) -> Rows:
    """Give one row to the tokens whose documents are equal up to and including them."""
    ids = ids.ravel()
    positions = positions_in_documents(starts)
    first_equal = np.arange(len(ids))
    for position in range(_SHARED_TOKENS):
        tokens = np.flatnonzero(positions == position)
        before = first_equal[tokens - 1] if position else 0
        beginnings = ids[tokens] * len(ids) + before
        _, firsts, kinds = np.unique(beginnings, return_index=True, return_inverse=True)
        first_equal[tokens] = tokens[firsts[kinds]]
    token_of, row_of = np.unique(first_equal, return_inverse=True)
    spare = min(-len(token_of) % _ROW_MULTIPLE, len(ids) - len(token_of))
    return Rows(row_of, np.pad(token_of, (0, spare)))
