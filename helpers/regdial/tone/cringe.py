"""Whether a draft sounds like its audience, and what is off if not. It judges the style, not the topic or the tact.

There are two tests, of the draft's words and of its dials. Each limit is set by the audience's own messages of about
the draft's length, so that about one in twenty of those would be flagged.
"""

import heapq
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from regdial.dials.annotator import Annotator, Measurement
from regdial.dials.register import MIN_TOKENS, Register
from regdial.errors import UserError
from regdial.tone.vocabulary import DATED, Use, Vocabulary, strain_of

_T = TypeVar("_T")
FEWEST_TEXTS, ENOUGH_TEXTS, MOST_TEXTS = 10, 200, 100_000
_FEWEST_PEERS = 300  # with fewer, two or three odd messages would set the limit and let forced slang through
_MOST_PEERS, _LENGTH_RATIO = 3000, 1.3
_WORD_ALARMS, _DIAL_ALARMS = 0.035, 0.015  # the shares of the audience's own messages that each test may flag
_WORD_FLOOR, _DIAL_FLOOR = 2.0, 1.5  # the lowest limits, or in a very even room any trifle would be flagged
_ORDINARY = 2.0  # nats: a dial that one message in seven matches adds nothing
_SCORE_STEP = 0.75  # levels from the median, under which a score is not off however even the room is
_NEAREST = 0.25  # a setting may have several voices, and a draft need match only one
_STALE = {"dead": 1.0, "aging": 0.5}  # levels that each such term adds to the error
_WORTH_NAMING = 1.0  # a word's cost, or a dial's surprise
_TOO = {
    "slang": "Too much slang",
    "emoji": "Too many emoji",
    "abbrev": "Too many abbreviations",
    "elong": "Too many stretched words",
    "formal": "Too formal",
    "-formal": "Too casual",
}


class Blame(NamedTuple):
    """A span of the draft, the dial it pushed, and why that is out of place."""

    start: int
    end: int
    text: str
    dial: str
    reason: str


class Verdict(NamedTuple):
    """`error` is in levels per dial. `unusual` is the share of the setting's texts of that length that fit better."""

    error: float
    unusual: float
    levels: dict[str, int]
    expected: dict[str, float]
    evidence: list[Blame]


class Finding(NamedTuple):
    """One thing that is off. `kind` is `dated`, `foreign`, `more` or `less`, and `basis` gives the count behind it."""

    kind: str
    says: str
    basis: str
    spans: list[Blame]

    def __str__(self) -> str:
        words = ", ".join(dict.fromkeys(f"“{span.text}”" for span in self.spans))
        return f"{self.says}{': ' * bool(words)}{words}. {self.basis}"


@dataclass(frozen=True)
class Review:
    """A draft that is not `flagged` has findings only about dated terms. `aim` sets the dials that are off."""

    flagged: bool
    findings: list[Finding]
    aim: Register
    strain: float  # the higher of the two tests' scores, each over its limit; above 1 is flagged
    verdict: Verdict


def sample(texts: Iterable[_T], size: int) -> list[_T]:
    """At most `size` of `texts`, spread over all of them and the same on every run."""
    shuffled = heapq.nsmallest(size, enumerate(texts), key=lambda item: zlib.crc32(str(item[0]).encode()))
    return [text for _, text in shuffled]


def _limit(scores: np.ndarray, alarms: float, floor: float) -> float:
    """The score that at most the share `alarms` of further messages will pass; of few scores, the highest."""
    rank = min(math.ceil((1 - alarms) * (len(scores) + 1)), len(scores))
    return max(float(np.sort(scores)[rank - 1]), floor) + 1e-6  # a tie is not flagged, however it was rounded


class _Peers:
    """The messages of about one length: a row of raw values and of positions for each, and their words' prices."""

    def __init__(
        self, raw: np.ndarray, positions: np.ndarray, tokens: np.ndarray, words: np.ndarray, rates: np.ndarray
    ) -> None:
        self.positions, self.longest, self._rates = positions, np.quantile(tokens, 0.9), rates
        self._sorted, self.median = np.sort(raw, axis=0), np.median(positions, axis=0)
        self._usual, self._mean = np.quantile(positions, [0.05, 0.95], axis=0), positions.mean(0)
        dials = self.surprise(raw, positions, tokens, own=True).sum(1)
        self.limits = _limit(words, _WORD_ALARMS, _WORD_FLOOR), _limit(dials, _DIAL_ALARMS, _DIAL_FLOOR)
        self.ranks = self.rank(np.maximum(words / self.limits[0], dials / self.limits[1]), positions)

    def as_far(self, raw: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """For each row and dial, how many of these messages go at least as far the same way."""
        columns = list(zip(self._sorted.T, raw.T, strict=True))
        above = np.array([len(known) - known.searchsorted(values) for known, values in columns]).T
        below = np.array([known.searchsorted(values, side="right") for known, values in columns]).T
        return np.where(self._rates | (positions > self.median), above, below)

    def surprise(self, raw: np.ndarray, positions: np.ndarray, tokens: np.ndarray, own: bool = False) -> np.ndarray:
        """In nats, for each row and dial. Only a score can be too low: nobody cringes at a lack of slang."""
        nats = -np.log((self.as_far(raw, positions) - own + 0.5) / (len(self.positions) + 1))
        beyond = np.maximum(positions - self._usual[1], (self._usual[0] - positions) * ~self._rates).clip(0)
        hits = raw * np.maximum(tokens, MIN_TOKENS)[:, None] / 100
        counts = np.where(self._rates, hits > 0.99, np.abs(positions - self.median) >= _SCORE_STEP)
        return counts * (nats - _ORDINARY + beyond / 2).clip(0)

    def rank(self, strain: np.ndarray | float, positions: np.ndarray) -> np.ndarray:
        """What `unusual` orders by. Most messages have no strain, so the distance from the mean breaks ties."""
        return np.round(strain + 1e-4 * np.abs(positions - self._mean).sum(-1), 9)


class Setting:
    """A community's texts: `size` of them, with their terms in `vocabulary`."""

    def __init__(self, texts: Iterable[str], annotator: Annotator) -> None:
        self.annotator, texts = annotator, sample(texts, MOST_TEXTS)
        if len(texts) < FEWEST_TEXTS:
            raise UserError(f"the setting has {len(texts)} texts; give at least {FEWEST_TEXTS}, one on each line.")
        frame, self.size = annotator.annotate(texts), len(texts)
        self.vocabulary = Vocabulary(texts, annotator)
        self._rates = np.array([bool(dial.rate_edges) for dial in annotator.dials])
        self._raw = frame.select(f"{name}_raw" for name in annotator.names).to_numpy().round(6)
        self._positions = self._placed(self._raw, frame.select(annotator.names).to_numpy())
        self._tokens = frame["tokens"].to_numpy()
        self._peers = lru_cache(maxsize=256)(self._of_length)

    def _placed(self, raw: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """The levels, with scores on a continuous scale so that a step across an edge is a small one."""
        positions = levels.astype(float)
        for column in np.flatnonzero(~self._rates):
            edges = (0, *self.annotator.edges[self.annotator.names[column]], 1)
            positions[:, column] = np.interp(raw[:, column], edges, np.arange(len(edges)) - 0.5)
        return positions

    def _of_length(self, tokens: int) -> _Peers:
        apart = np.abs(np.log((self._tokens + 1) / (tokens + 1)))
        fewest = min(_FEWEST_PEERS, self.size) - 1
        reach = max(np.partition(apart, fewest)[fewest], math.log(_LENGTH_RATIO))
        rows = np.flatnonzero(apart <= reach)[:_MOST_PEERS]  # the texts are shuffled
        words = self.vocabulary.strain[rows]
        return _Peers(self._raw[rows], self._positions[rows], self._tokens[rows], words, self._rates)

    def judge(self, draft: str) -> Verdict:
        """Score one draft, and name the words to blame. `review` also says whether it fits, and why not."""
        return self.review(draft).verdict

    def review(self, draft: str) -> Review:
        """Whether one draft fits, and what is off."""
        measured, names = self.annotator.measure(draft), self.annotator.names
        levels, peers = dict(measured.levels.items()), self._peers(measured.tokens)
        raw = np.array([[measured.raw[name] for name in names]]).round(6)
        position = self._placed(raw, np.array([[levels[name] for name in names]]))
        surprise, uses = peers.surprise(raw, position, np.array([measured.tokens]))[0], self.vocabulary.uses(draft)
        by_words = strain_of(uses, min(1, peers.longest / max(measured.tokens, 1))) / peers.limits[0]
        strain = float(max(by_words, surprise.sum() / peers.limits[1]))

        stale = [use for use in uses if use.tier in DATED and use.cost >= _WORTH_NAMING]
        findings, aim = self._of_words(stale, "dated"), {}
        if strain > 1:
            bar = min(_WORTH_NAMING, max(use.cost for use in uses) / 2) if by_words > 1 else _WORTH_NAMING
            findings += self._of_words([use for use in uses if use.cost >= bar and use not in stale], "foreign")
            bar = min(_WORTH_NAMING, surprise.max() / 2) if by_words <= 1 else _WORTH_NAMING
            for column in np.flatnonzero(surprise >= bar).tolist():
                side = 1 if self._rates[column] or position[0, column] > peers.median[column] else -1
                counts = int(peers.as_far(raw, position)[0, column]), len(peers.positions)
                if not (findings and names[column] == "formal" and side < 0):  # slang is casual, and was named
                    findings.append(self._of_dial(measured, column, side, *counts))
                aim[names[column]] = int(
                    np.clip(round(peers.median[column]), 0, self.annotator.dials[column].levels - 1)
                )

        gaps = position - peers.positions
        nearest = gaps[np.abs(gaps).sum(1).argsort(kind="stable")[: max(3, int(_NEAREST * len(gaps)))]]
        error = (np.abs(nearest).sum(1).mean() + sum(_STALE[use.tier] for use in stale)) / len(names)
        expected = dict(zip(names, (position[0] - nearest.mean(0)).clip(0).round(1).tolist(), strict=True))
        rank = peers.rank(strain, position[0])
        unusual = (peers.ranks < rank).mean() + (peers.ranks == rank).mean() / 2
        evidence = sorted(_each_once(findings))
        verdict = Verdict(round(float(error), 4), round(float(unusual), 3), levels, expected, evidence)
        return Review(strain > 1, list(_without_repeats(findings)), Register.of(aim), strain, verdict)

    def _of_words(self, uses: Sequence[Use], kind: str) -> list[Finding]:
        findings = []
        for seen in (False, True):
            if some := [use for use in uses if bool(use.messages) == seen]:
                several = len({use.text.lower() for use in some}) > 1
                one = "A phrase" if " " in some[0].text else "A word"
                what = "Dated slang" if kind == "dated" else "Words" if several else one
                plural = several and kind != "dated"
                how = f"{'are' if plural else 'is'} rare here" if seen else "nobody here uses"
                most = max(use.messages for use in some)
                among = f"of the audience's {self.size:,} messages"
                basis = f"{'Each is in at most' if several else 'It is in'} {most:,} {among}."
                basis = basis if seen else f"None {among} has {'any of them' if several else 'it'}."
                reason = "rare in the setting" if seen else "not used in the setting"
                spans = [Blame(*use[:3], use.dial, f"{use.tier} slang" if kind == "dated" else reason) for use in some]
                findings.append(Finding(kind, f"{what} that {how}", basis, spans))
        return findings

    def _of_dial(self, measured: Measurement, column: int, side: int, as_far: int, peers: int) -> Finding:
        name, kind = self.annotator.names[column], "more" if side > 0 else "less"
        spans = [at for at in measured.evidence if at.dial == name and at.weight * side > 0]
        if not self._rates[column]:  # nearly every word moves a score a little
            spans = [at for at in spans if len(at.text) > 5 or name != "formal" or side < 0]  # not "we" or "will"
            spans = sorted(heapq.nlargest(3, spans, key=lambda at: abs(at.weight)))
        says = _TOO.get("-" * (side < 0) + name, f"Too {'high' if side > 0 else 'low'} on “{name}”")
        among = f"the audience's {peers:,} messages" + (" nearest in length" if peers < self.size else "")
        basis = f"{f'Only {as_far:,}' if as_far else 'None'} of {among} {'go' if as_far > 1 else 'goes'} as far."
        blamed = [Blame(*at[:4], f"{kind} {name} than the setting") for at in spans]
        return Finding(kind, f"{says} for this audience", basis, blamed)


def _without_repeats(findings: Iterable[Finding]) -> Iterator[Finding]:
    """One word that is out of place is not also "too much slang"."""
    named = set[int]()
    for finding in findings:
        if not (len(finding.spans) == 1 and finding.spans[0].dial != "formal" and finding.spans[0].start in named):
            yield finding
        named.update(span.start for span in finding.spans)


def _each_once(findings: Iterable[Finding]) -> Iterator[Blame]:
    """One reason for each span: its age, else a rate that it raised, else its rarity or a score."""
    taken = set[int]()
    spans = [(finding.kind, span) for finding in findings for span in finding.spans]
    for _, span in sorted(spans, key=lambda pair: (pair[0] != "dated", pair[1].dial == "formal", pair[0] != "more")):
        if taken.isdisjoint(places := range(span.start, span.end)):
            taken.update(places)
            yield span
