"""Calibration errors and their intervals. Levels are arrays of (samples, dials)."""

from collections.abc import Sequence

import numpy as np

from ..dials.register import DIALS, reachable_levels

_RESAMPLES = 2000

Interval = dict[str, float]  # mean, low, high


def request_resamples(documents: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Bootstrap rows for requests that share documents: draw documents within each stratum, then their requests."""
    random, rows = np.random.RandomState(0), []
    for members in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
        _, owner, counts = np.unique(documents[members], return_inverse=True, return_counts=True)
        drawn = random.randint(len(counts), size=(_RESAMPLES, len(counts)))[:, owner]
        rows.append(members[np.argsort(owner)][(counts.cumsum() - counts)[drawn] + random.randint(counts[drawn])])
    return np.hstack(rows)


def interval(values: Sequence[float] | np.ndarray, resamples: np.ndarray | None = None) -> Interval:
    """The mean with its 95% percentile-bootstrap interval. For a paired comparison, pass the differences."""
    values = np.asarray(values, dtype=float)
    if resamples is None:
        resamples = np.random.RandomState(0).randint(len(values), size=(_RESAMPLES, len(values)))
    means = values[resamples].mean(axis=1)
    low, high = np.percentile(means, [2.5, 97.5])
    return {"mean": float(values.mean()), "low": float(low), "high": float(high)}


def spread(values: np.ndarray) -> Interval:
    """The first of `values` as the estimate, with the 95% interval of the rest, which are its resamples."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return {"mean": float(values[0]), "low": float(low), "high": float(high)}


def shown(figure: Interval, digits: int = 3) -> str:
    return f"{figure['mean']:.{digits}f} ({figure['low']:.{digits}f} to {figure['high']:.{digits}f})"


def by_dial(errors: np.ndarray, resamples: np.ndarray) -> dict[str, Interval]:
    """Intervals over samples: for `all` dials together, which is the RCE, and for each."""
    columns = {"all": errors.mean(axis=1), **dict(zip(DIALS, errors.T, strict=True))}
    return {name: interval(column, resamples) for name, column in columns.items()}


def shuffled_errors(asked: np.ndarray, measured: np.ndarray, documents: np.ndarray) -> np.ndarray:
    """Each output's error against another document's request, averaged over all of them and not one lucky shuffle."""
    return np.array(
        [
            np.abs(asked[documents != document] - levels).mean(axis=0)
            for levels, document in zip(measured, documents, strict=True)
        ]
    )


def floor_errors(asked: np.ndarray, tokens: Sequence[int]) -> np.ndarray:
    """The error that no text of each output's length could avoid."""
    return np.array(
        [
            [
                min(abs(level - near) for near in reachable_levels(dial, n))
                for dial, level in zip(DIALS, row, strict=True)
            ]
            for row, n in zip(asked.tolist(), tokens, strict=True)
        ]
    )


def ratio(tops: np.ndarray, bottoms: np.ndarray) -> Interval:
    """One sum over another, with the interval from resampling their rows together."""
    rows = np.vstack([np.arange(len(tops)), np.random.RandomState(0).randint(len(tops), size=(_RESAMPLES, len(tops)))])
    return spread(tops[rows].sum(axis=1) / bottoms[rows].sum(axis=1).clip(1))
