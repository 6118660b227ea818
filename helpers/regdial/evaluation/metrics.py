"""Calibration errors and their intervals. Levels are arrays of (samples, dials)."""

from collections.abc import Sequence

import numpy as np

from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.register import DIALS

_RESAMPLES = 2000

Interval = dict[str, float]  # mean, low, high


def request_resamples(documents: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Bootstrap rows for requests that share documents: draw documents within each stratum, then their requests."""
    rng = np.random.RandomState(0)
    columns = []
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        _, document_of, counts = np.unique(documents[members], return_inverse=True, return_counts=True)
        by_document = members[np.argsort(document_of)]
        first_request = counts.cumsum() - counts  # each document's place in `by_document`
        drawn = rng.randint(len(counts), size=(_RESAMPLES, len(counts)))[:, document_of]
        columns.append(by_document[first_request[drawn] + rng.randint(counts[drawn])])
    return np.hstack(columns)


def _plain_resamples(count: int) -> np.ndarray:
    return np.random.RandomState(0).randint(count, size=(_RESAMPLES, count))


def interval(values: Sequence[float] | np.ndarray, resamples: np.ndarray | None = None) -> Interval:
    """Return the mean with its 95% percentile-bootstrap interval. To compare pairs, pass their differences."""
    values = np.asarray(values, dtype=float)
    rows = _plain_resamples(len(values)) if resamples is None else resamples
    return percentile_interval(np.append(values.mean(), values[rows].mean(axis=1)))


def percentile_interval(values: np.ndarray) -> Interval:
    """Take the first of `values` as the estimate, with the 95% interval of the rest, which are its resamples."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return {"mean": float(values[0]), "low": float(low), "high": float(high)}


def format_interval(figure: Interval, digits: int = 3) -> str:
    return f"{figure['mean']:.{digits}f} ({figure['low']:.{digits}f} to {figure['high']:.{digits}f})"


def by_dial(errors: np.ndarray, resamples: np.ndarray, names: Sequence[str] = DIALS) -> dict[str, Interval]:
    """Return intervals for `all` dials together, which is the RCE, and for each."""
    columns = {"all": errors.mean(axis=1), **dict(zip(names, errors.T, strict=True))}
    return {name: interval(column, resamples) for name, column in columns.items()}


def shuffled_errors(asked: np.ndarray, measured: np.ndarray, documents: np.ndarray) -> np.ndarray:
    """Return each text's mean error against all other documents' requests, which no lucky shuffle can change."""
    others = (asked[documents != document] for document in documents)
    return np.array([np.abs(requests - own).mean(axis=0) for requests, own in zip(others, measured, strict=True)])


def floor_errors(asked: np.ndarray, tokens: Sequence[int], dials: Sequence[Dial] = SHIPPED_DIALS) -> np.ndarray:
    """Return the error that no text of each output's length could avoid."""
    errors = np.zeros_like(asked)
    for (row, column), level in np.ndenumerate(asked):
        errors[row, column] = min(abs(level - near) for near in dials[column].reachable_levels(tokens[row]))
    return errors


def resampled_ratios(tops: np.ndarray, bottoms: np.ndarray) -> np.ndarray:
    """Divide one sum by another: for the rows as they are, then for resamples that depend only on their count."""
    rows = np.vstack([np.arange(len(tops)), _plain_resamples(len(tops))])
    return tops[rows].sum(axis=1) / bottoms[rows].sum(axis=1).clip(1)


def ratio(tops: np.ndarray, bottoms: np.ndarray) -> Interval:
    """Divide one sum by another, with the interval from resampling their rows together."""
    return percentile_interval(resampled_ratios(tops, bottoms))
