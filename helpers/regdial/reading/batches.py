"""Work through a stream of rows a batch at a time, on every core, in a bounded amount of memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import polars as pl

from regdial.reading.records import Row

_BATCH_ROWS = 10_000
_CHARS_PER_ROW = 150  # a batch of longer rows has fewer
_FIRST_ROWS = 2000
_THREAD_ROWS = 30_000  # Polars compiles its patterns again for each batch, so larger ones are quicker
_MOST_THREADS = 4  # one thread reads for all of them, and cannot feed more

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def split_batches(rows: Iterable[Row], most_rows: int = _BATCH_ROWS) -> Iterator[list[Row]]:
    """`rows` in lists of bounded size."""
    most_chars = most_rows * _CHARS_PER_ROW
    batch = []
    chars = 0
    for row in rows:
        batch.append(row)
        chars += len(row.text)
        if len(batch) == most_rows or chars >= most_chars:
            yield batch
            batch = []
            chars = 0
    if batch:
        yield batch


def map_in_threads(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Yield what `work` makes of each item, in order. It should use Polars and NumPy, which let other threads run."""
    threads = min(pl.thread_pool_size(), _MOST_THREADS)
    pending: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


def map_batches(work: Callable[[list[Row]], _Result], rows: Iterable[Row]) -> Iterator[_Result]:
    """Yield what `work` makes of each batch, in order.

    A small batch goes first and alone, so that what `work` loads on its first use is loaded once.
    """
    rows = iter(rows)
    yield from map(work, islice(split_batches(rows, _FIRST_ROWS), 1))
    yield from map_in_threads(work, split_batches(rows, _THREAD_ROWS))
