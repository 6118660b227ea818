"""Spearman's correlation between a ruler and people's scores, with its bootstrap interval."""

from collections.abc import Sequence

import numpy as np
import polars as pl

Estimate = tuple[float, float, float]  # a figure, and the ends of its 95% interval


def spearman(first: str, second: str) -> pl.Expr:
    """Correlate the ranks of two columns. The result is 0 where either does not vary."""
    return pl.corr(first, second, method="spearman").fill_nan(0).fill_null(0)


def bootstrap_spearman(
    frame: pl.DataFrame, columns: Sequence[str], against: str, draws: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Correlate each of `columns` with `against`: first in the frame itself, then in the same `draws` resamples."""
    count = len(frame)
    rows = np.concatenate([np.arange(count), rng.integers(count, size=draws * count)])
    resampled = frame.select(*columns, against)[rows].with_columns(draw=np.arange(len(rows)) // count)
    by_draw = resampled.group_by("draw").agg(spearman(column, against) for column in columns).sort("draw")
    return [by_draw[column].to_numpy() for column in columns]


def to_estimate(values: np.ndarray) -> Estimate:
    """Summarise one array of `bootstrap_spearman`."""
    low, high = np.quantile(values[1:], (0.025, 0.975)).tolist()
    return float(values[0]), low, high
