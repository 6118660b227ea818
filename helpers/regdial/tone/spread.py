"""The spread of an audience's measurements, and the limits that it sets for a draft.

Each test has a limit that only a small share of the audience's own messages of about the draft's length go beyond.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import MIN_TOKENS
from regdial.tone.manners import find_rudeness, find_shouting, total_points

Table = Mapping[str, np.ndarray]  # a row for each text: `tokens`, a column for each of MANNERS, and `<dial>_raw`

MOST_ROWS = 3000
DECIMALS = 3
_FEWEST_PEERS = 500  # with fewer, two or three odd messages would set a limit and let forced slang through
_LENGTH_RATIO = 1.3
_LONGEST_MEASURED = 2000  # characters of one of the audience's messages


class Limit(NamedTuple):
    """`alarms` is the share of the audience's messages that may fail. No limit is under `floor`."""

    alarms: float
    floor: float


MANNERS = {
    "words": Limit(0.03, 2.0),
    "stiffness": Limit(0.003, 2.5),
    "loudness": Limit(0.007, 2.5),
    "rudeness": Limit(0.011, 0.5),
}
_RATE = Limit(0.002, 0.1)
_SCORE = Limit(0.003, 0.75)  # levels from the median
_FORMALITY_FLOOR = 1.25  # likewise
_CASUAL_FORMALITY = 0.5  # a position above which a draft is too casual for nobody
_PLAIN_FORMALITY = 2.75  # a position up to which a draft may be plain English on a learned topic
_TOP_FORMALITY = 2.5  # the position at which the highest level begins
_TOP_FORMALITY_COST = 1.2  # what that level adds to the cost of stiff words; alone it is under their floor


class Test(NamedTuple):
    """One of MANNERS, or a dial and the side on which a draft may be off."""

    name: str
    side: int = 0  # 1 for too much of a dial, and -1 for too little


def measure_table(texts: Sequence[str], prices: Sequence[tuple[float, float]], annotator: Annotator) -> Table:
    """Measure an audience's messages. `prices` has the cost of each one's slang, and of its stiff words."""
    annotated = annotator.annotate(pl.Series(texts, dtype=pl.String))
    table = {name: annotated[name].to_numpy() for name in ("tokens", *(f"{dial}_raw" for dial in annotator.names))}
    openings = [text[:_LONGEST_MEASURED] for text in texts]
    table["words"], table["stiffness"] = np.array(prices).T
    table["loudness"] = np.array([total_points(find_shouting(text)) for text in openings])
    table["rudeness"] = np.array([total_points(find_rudeness(text)) for text in openings])
    return {name: column.astype(float).round(DECIMALS) for name, column in table.items()}


def _position(dial: Dial, edges: np.ndarray, raw: np.ndarray) -> np.ndarray:
    if dial.rate_edges:
        return edges.searchsorted(raw, side="right").astype(float)
    return np.interp(raw, (0, *edges, 1), np.arange(len(edges) + 2) - 0.5)


def positions_of(table: Table, annotator: Annotator) -> np.ndarray:
    """Give each row's levels. A score is on a continuous scale, so that a step across an edge is a small one."""
    columns = [_position(dial, annotator.edges[dial.name], table[f"{dial.name}_raw"]) for dial in annotator.dials]
    return np.column_stack(columns)


def _quantile_limit(scores: np.ndarray, limit: Limit) -> float:
    """Find the score that at most the share `alarms` of further messages will pass; of few scores, the highest."""
    rank = min(math.ceil((1 - limit.alarms) * (len(scores) + 1)), len(scores))
    return max(float(np.sort(scores)[rank - 1]), limit.floor) + 10**-DECIMALS  # a tie passes, however it was rounded


class Peers:
    """The audience's messages of about one length, and the limits that they set."""

    def __init__(self, table: Table, tokens: int, annotator: Annotator) -> None:
        distances = np.abs(np.log((table["tokens"] + 1) / (tokens + 1)))
        fewest = min(_FEWEST_PEERS, len(distances))
        reach = max(np.sort(distances)[fewest - 1], math.log(_LENGTH_RATIO))
        rows = {name: column[distances <= reach] for name, column in table.items()}

        self._annotator = annotator
        self.positions = positions_of(rows, annotator)
        self.median = dict(zip(annotator.names, np.median(self.positions, axis=0).tolist(), strict=True))
        self.longest = float(np.quantile(rows["tokens"], 0.9))
        self._limits = {test: _quantile_limit(scores, self._limit(test)) for test, scores in self._scores(rows).items()}
        self._ranks = self._rank(rows)

    def _limit(self, test: Test) -> Limit:
        if not test.side:
            return MANNERS[test.name]
        if test == Test("formal", 1):
            return _SCORE._replace(floor=max(_FORMALITY_FLOOR, _PLAIN_FORMALITY - self.median["formal"]))
        if test == Test("formal", -1):
            return _SCORE._replace(floor=max(_FORMALITY_FLOOR, self.median["formal"] - _CASUAL_FORMALITY))
        dial = self._annotator.dials[self._annotator.names.index(test.name)]
        return _RATE if dial.rate_edges else _SCORE

    def _scores(self, rows: Table) -> dict[Test, np.ndarray]:
        """Score the rows on each test. Only a score can be too low: nobody cringes at a lack of slang."""
        scores = {Test(name): rows[name] for name in MANNERS}
        for dial, position in zip(self._annotator.dials, positions_of(rows, self._annotator).T, strict=True):
            if dial.rate_edges:
                rates = rows[f"{dial.name}_raw"]
                hits = rates * np.maximum(rows["tokens"], MIN_TOKENS) / 100
                scores[Test(dial.name, 1)] = np.where(hits > 0.99, rates, 0)
            else:
                gap = position - self.median[dial.name]
                scores[Test(dial.name, 1)] = gap.clip(0)
                scores[Test(dial.name, -1)] = (-gap).clip(0)
            if dial.name == "formal":
                scores[Test("stiffness")] = rows["stiffness"] + np.where(
                    position < _TOP_FORMALITY, 0, _TOP_FORMALITY_COST
                )
        return scores

    def strains(self, rows: Table) -> dict[Test, np.ndarray]:
        """Give each score over its limit. Above 1 the test is failed."""
        return {test: scores / self._limits[test] for test, scores in self._scores(rows).items()}

    def _rank(self, rows: Table) -> np.ndarray:
        """Rank the rows by their highest strain. The distance from the mean levels breaks ties."""
        highest = np.max(list(self.strains(rows).values()), axis=0)
        distances = np.abs(positions_of(rows, self._annotator) - self.positions.mean(0)).sum(1)
        return np.round(highest + 1e-4 * distances, 9)

    def share_that_fits_better(self, row: Table) -> float:
        rank = self._rank(row)[0]
        return float((self._ranks < rank).mean() + (self._ranks == rank).mean() / 2)
