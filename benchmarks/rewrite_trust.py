"""Fit the weights of a candidate's trust, for helpers/regdial/rewriting/vetting.py.

rewrite_trust.jsonl has the signs of candidates for 50 tuning messages, on other topics than the test's. Whether each is
faithful and natural is model-labelled.
"""

import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.stats import mannwhitneyu

from regdial.rewriting.vetting import Signs

rows = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text(encoding="utf-8").splitlines()]
signs, good = np.array([[1, *row["signs"]] for row in rows]), np.array([row["good"] for row in rows])
BOUNDS = [(None, None), (0, None), *[(None, 0)] * 4]  # only entailment may count in a candidate's favour


def fitted(chosen: np.ndarray) -> np.ndarray:
    def loss(weights: np.ndarray) -> float:
        margins = np.where(good[chosen], 1, -1) * (signs[chosen] @ weights)
        return np.logaddexp(0, -margins).sum() + 0.5 * weights[1:] @ weights[1:]

    return minimize(loss, np.zeros(signs.shape[1]), bounds=BOUNDS).x


def area(scores: np.ndarray) -> float:
    return mannwhitneyu(scores[good], scores[~good]).statistic / good.sum() / (~good).sum()


sources, left_out = np.array([row["source"] for row in rows]), np.zeros(len(rows))
for source in set(sources):
    left_out[sources == source] = signs[sources == source] @ fitted(sources != source)
base, *weights = fitted(np.ones(len(rows), bool)).round(2).tolist()
print(f"base {base}, {Signs(*weights)}")
print(f"AUC, each message left out in turn: {area(left_out):.2f}; entailment alone {area(signs[:, 1]):.2f}")
