"""Fit a ruler of phrases to scored texts, by ridge regression.

It sees wording and not meaning, so it also learns the topics that go with high and low scores in its data.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse.linalg import lsqr

from regdial.dials.rulers import GAP, Phrases, phrases_of
from regdial.errors import UserError

_MOST_PHRASES = 3000
_PENALTIES = (0.25, 1.0, 2.5, 8.0)
# How freely a phrase's weight may grow, by its number of words. These and the constants of `_scale_columns` were chosen
# by cross-validation on the training part of the politeness ratings.
_FREEDOM = (1.0, 0.7, 0.5)
_GAP_FREEDOM = 0.5
_PLACEHOLDER = re.compile(r"<[a-z]+>|\[[A-Z]+\]")  # other people's, such as <url>, which no user types


class FittedRuler(NamedTuple):
    ruler: Phrases  # learned from all the texts
    unseen_values: np.ndarray  # of each text, under a ruler that never saw its part of five
    influence: dict[str, float]  # of each phrase: its weight, scaled up by how many texts have it


def _build_table(texts: Sequence[str]) -> tuple[sparse.csr_array, list[str]]:
    """Make a row for each text and a column for each phrase that two texts have, holding its worth there."""
    column_of: dict[str, int] = {}
    rows = []
    worths = []
    for text in texts:
        phrases, worth = phrases_of(_PLACEHOLDER.sub(" ", text))
        rows.append(np.array([column_of.setdefault(phrase, len(column_of)) for phrase in phrases], np.int32))
        worths.append(worth)
    sizes = [len(row) for row in rows]
    columns = np.concatenate(rows)
    row_starts = np.r_[0, np.cumsum(sizes)]
    table = sparse.csr_array((np.repeat(worths, sizes), columns, row_starts), (len(texts), len(column_of)))

    uses = np.bincount(columns, minlength=len(column_of))
    shared = sorted(phrase for phrase, column in column_of.items() if uses[column] >= 2)
    return table[:, [column_of[phrase] for phrase in shared]].sorted_indices(), shared


def _scale_columns(present: sparse.csr_array, uses: np.ndarray, scores: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Scale up a phrase whose texts lean one way, so that the penalty shrinks it less."""
    standard_scores = (scores - scores.mean()) / (scores.std() or 1)
    mean_lean = np.abs(present.T @ standard_scores) / (uses + 10)
    leaning = np.where(uses >= 2, (mean_lean + 0.05) ** 0.75, 0)
    typical_leaning = np.sqrt((leaning**2 @ uses) / max(uses.sum(), 1))
    return freedom * leaning / (typical_leaning or 1)


def _solve_ridge(
    table: sparse.csr_array, scores: np.ndarray, freedom: np.ndarray, penalty: float
) -> tuple[np.ndarray, float]:
    """Find a weight for each phrase, and the base. Only the weightiest phrases are kept."""
    present = (table > 0).astype(float)
    uses = present.sum(0)
    scale = _scale_columns(present, uses, scores, freedom)
    base_column = np.full((len(scores), 1), 5.0)  # large, so that the base is hardly shrunk
    system = sparse.hstack([table * scale, base_column]).tocsr()
    solution = lsqr(system, scores - scores.mean(), damp=penalty**0.5, atol=1e-5, btol=1e-5)[0]
    weights = solution[:-1] * scale
    weightiest_first = np.argsort(-np.abs(weights) * np.sqrt(uses), kind="stable")
    weights[weightiest_first[_MOST_PHRASES:]] = 0
    return weights, float((scores - table @ weights).mean())


def _cross_validate(
    table: sparse.csr_array, scores: np.ndarray, folds: np.ndarray, freedom: np.ndarray, penalty: float
) -> np.ndarray:
    """Predict each row's score from the rows of the other folds."""
    values = np.zeros(len(scores))
    for fold in np.unique(folds):
        seen = np.flatnonzero(folds != fold)
        left_out = np.flatnonzero(folds == fold)
        weights, base = _solve_ridge(table[seen], scores[seen], freedom, penalty)
        values[left_out] = table[left_out] @ weights + base
    return values


def _choose_penalty(table: sparse.csr_array, scores: np.ndarray, folds: np.ndarray, freedom: np.ndarray) -> float:
    def squared_error(penalty: float) -> float:
        return np.square(_cross_validate(table, scores, folds, freedom, penalty) - scores).sum()

    return min(_PENALTIES, key=squared_error)


def _place_edges(values: np.ndarray, levels: int) -> list[float]:
    """Put edges halfway between the levels' means (Lloyd's method), so that a skewed score keeps a rare top level."""
    low, high = np.quantile(values, (0.02, 0.98))
    edges = np.linspace(low, high, levels + 1)[1:-1]
    for _ in range(50):
        level = edges.searchsorted(values, side="right")
        if len(np.unique(level)) < levels:
            break
        means = np.bincount(level, values) / np.bincount(level)
        edges = (means[1:] + means[:-1]) / 2
    edges = edges.round(3)
    if np.diff([0, *edges, 1]).min() > 0:
        return edges.tolist()
    return np.linspace(0, 1, levels + 1)[1:-1].round(3).tolist()


def fit_phrases(rated: pl.DataFrame, levels: int) -> FittedRuler:
    """Fit a ruler to a frame of `text`, `score` and `part`. Part 0 of the five is held out to judge it."""
    table, phrases = _build_table(rated["text"].to_list())
    scores = rated["score"].to_numpy()
    parts = rated["part"].to_numpy()
    freedom = np.array([_GAP_FREEDOM if GAP in phrase else _FREEDOM[phrase.count(" ")] for phrase in phrases])

    training = np.flatnonzero(parts > 0)  # the held-out part has no say in the penalty either
    if not phrases or len(np.unique(parts[training])) < 2 or len(training) == len(parts):
        raise UserError("these texts share too few words, or are near repeats; give more texts, and more varied ones.")
    penalty = _choose_penalty(table[training], scores[training], parts[training], freedom)
    values = _cross_validate(table, scores, parts, freedom, penalty)
    weights, base = _solve_ridge(table, scores, freedom, penalty)

    low, high = np.quantile(values, (0.005, 0.995))  # these become 0.05 and 0.95
    stretch = 0.9 / max(high - low, 1e-9 * scores.std())
    values = (values - low) * stretch + 0.05
    base = round(float((base - low) * stretch + 0.05), 4)
    weights = (weights * stretch).round(4)

    largest_first = np.argsort(-np.abs(weights), kind="stable")
    kept = {phrases[column]: weights[column].item() for column in largest_first if weights[column]}
    if not kept:
        raise UserError("no wording goes with these scores; give more texts.")
    ruler = Phrases(base, _place_edges(values.clip(0, 1), levels), kept)
    influence = weights * (table > 0).sum(0) ** 0.25
    return FittedRuler(ruler, values, dict(zip(phrases, influence, strict=True)))
