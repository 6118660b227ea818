"""Rewrite a list or a column of texts in batches, and give the results back in the same kind of container."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import polars as pl
from tqdm.auto import tqdm

from regdial.errors import UserError
from regdial.rewriting.jobs import Job, Rewrite
from regdial.rewriting.rewriter import Rewriter
from regdial.status import headless


def _is_pandas(column: Any) -> bool:
    return type(column).__module__.startswith("pandas") and hasattr(column, "index")


def texts_in(column: Any, taker: str) -> list[str | None]:
    """List the values of a list or a column. A missing one is None. `taker` is named in an error."""
    is_table = isinstance(column, Mapping) or hasattr(column, "columns") or hasattr(column, "column_names")
    if is_table:
        raise UserError(f'{taker} takes texts, not a table; give it the column that holds them, as frame["text"].')
    if _is_pandas(column):
        column = column.astype(object).where(column.notna(), None)
    if isinstance(column, bytes) or not isinstance(column, Iterable):
        raise UserError(f"{taker} takes texts, and got a value of type {type(column).__name__}; give strings.")
    values = list(column)
    for value in values:
        if not isinstance(value, str | None):
            raise UserError(f"{taker} takes texts, and found a {type(value).__name__}; convert each value with str().")
    return values


def rewrite_texts(jobs: Sequence[Job], rewriter: Rewriter) -> dict[str, Rewrite]:
    """Give each job's text its rewrite, with a progress bar."""
    rewrites: dict[str, Rewrite] = {}
    with tqdm(total=len(jobs), desc="Rewriting", unit="text", disable=headless()) as bar:
        for first in range(0, len(jobs), rewriter.batch_size):
            batch = rewriter.rewrite_all(jobs[first : first + rewriter.batch_size])
            rewrites |= {rewrite.source: rewrite for rewrite in batch}
            bar.update(len(batch))
    return rewrites


def shaped_like(column: Any, rewrites: list[Rewrite | None]) -> Any:
    """A Series gives a Series of plain strings with its name and index. Anything else gives the list."""
    texts = [None if rewrite is None else rewrite.text for rewrite in rewrites]
    if isinstance(column, pl.Series):
        return pl.Series(column.name, texts, pl.String)
    if _is_pandas(column):
        return type(column)(texts, index=column.index, name=column.name)
    return rewrites
