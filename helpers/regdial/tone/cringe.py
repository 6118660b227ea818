"""Whether a draft sounds like its audience, and what is off if not. It judges the style, and never the topic.

Each limit is set by the messages that are nearest to the draft in length: at least 500, or all of a smaller audience. A
term that 1.5% of the messages use is free. A word with an ordinary sense (fire, mid, cap) counts only where it ends a
clause after a word such as "is", or stands by itself.
"""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from regdial.dials.annotator import Annotator, Evidence, Measurement
from regdial.dials.register import MIN_TOKENS, RATE_EDGES, Register
from regdial.tone.manners import Lapse, find_rudeness, find_shouting, total_points
from regdial.tone.spread import DECIMALS, Peers, Table, Test, positions_of
from regdial.tone.vocabulary import DATED, HARMLESS, STIFF, Use, Vocabulary, total_cost

_NEAREST_SHARE = 0.25  # an audience may have several voices, and a draft need match only one
_STALE_LEVELS = {"dead": 1.0, "aging": 0.5}  # what each such term adds to the error
_COST_WORTH_NAMING = 1.0
_MOST_QUOTED = 5
_STIFFER = "It is much stiffer than this audience's messages"
_SAYINGS = {
    Test("slang", 1): "It has more slang than this audience uses",
    Test("emoji", 1): "It has more emoji than this audience uses",
    Test("abbrev", 1): "It has more abbreviations than this audience uses",
    Test("elong", 1): "It stretches more words than this audience does",
    Test("formal", 1): _STIFFER,
    Test("formal", -1): "It is much more casual than this audience's messages",
}


class Blame(NamedTuple):
    """A span of the draft, the dial that it pushed, and why that is out of place."""

    start: int
    end: int
    text: str
    dial: str
    reason: str


class Verdict(NamedTuple):
    """`error` is in levels per dial. `unusual` is the share of the audience's texts of that length that fit better."""

    error: float
    unusual: float
    levels: dict[str, int]
    expected: dict[str, float]
    evidence: list[Blame]


class Finding(NamedTuple):
    """One thing that is off. `kind` is `dated`, `foreign`, `more` or `less`. As a string it is one sentence."""

    kind: str
    says: str
    spans: list[Blame]

    def __str__(self) -> str:
        words = list(dict.fromkeys(f"“{span.text}”" for span in self.spans))
        return f"{self.says}: {', '.join(words[:_MOST_QUOTED])}." if words else f"{self.says}."


@dataclass(frozen=True, repr=False)
class Review:
    """The check's word on a draft. One that is not `flagged` has findings only about dated terms."""

    flagged: bool
    findings: list[Finding]
    aim: Register  # the audience's level for each dial that is off
    strain: float  # the highest of the tests' scores, each over its limit; above 1 is flagged
    verdict: Verdict
    suggestion: str | None = None

    @property
    def headline(self) -> str:
        if self.flagged:
            return "✗ Sounds off"
        return "✓ Fits, with a remark" if self.findings else "✓ Fits"

    def __repr__(self) -> str:
        lines = [f"{self.headline}.", *(f"  {finding}" for finding in self.findings)]
        if self.suggestion:
            lines.append(f"  Try: {self.suggestion}")
        return "\n".join(lines)


class _Draft:
    """A draft's measurements, as a table of one row and as the spans behind them."""

    def __init__(self, text: str, measured: Measurement, uses: list[Use], longest_peer: float) -> None:
        self.text = text
        self.slang = [use for use in uses if use.tier not in STIFF]
        self.stiff = [use for use in uses if use.tier in STIFF]
        self.shouting = find_shouting(text)
        self.rudeness = find_rudeness(text)

        raw = dict(measured.raw)
        harmless = {place for use in uses if use.tier in HARMLESS for place in range(use.start, use.end)}
        self.evidence: list[Evidence] = []
        for span in measured.evidence:
            if span.dial in ("slang", "abbrev") and not harmless.isdisjoint(range(span.start, span.end)):
                raw[span.dial] -= 100 * span.weight / max(measured.tokens, MIN_TOKENS)
            else:
                self.evidence.append(span)

        is_marked = any(span.dial in RATE_EDGES for span in self.evidence)
        self.is_tidy = text[:1].isupper() and text.rstrip().endswith((".", "?", "!")) and not is_marked

        dilution = min(1, longest_peer / max(measured.tokens, 1))  # a draft longer than any message has room for more
        values = {
            "tokens": measured.tokens,
            "words": total_cost(self.slang, dilution),
            "stiffness": total_cost(self.stiff, dilution),
            "loudness": total_points(self.shouting) * max(dilution, 0.5),
            "rudeness": total_points(self.rudeness),
        }
        values |= {f"{dial}_raw": value for dial, value in raw.items()}
        self.row = {name: np.array([round(value, DECIMALS)]) for name, value in values.items()}


class Checker:
    """Compares drafts with an audience's measurements and vocabulary."""

    def __init__(self, table: Table, vocabulary: Vocabulary, annotator: Annotator) -> None:
        self._vocabulary = vocabulary
        self._annotator = annotator
        self._peers_of_length = lru_cache(maxsize=256)(partial(Peers, table, annotator=annotator))

    def review(self, text: str) -> Review:
        measured = self._annotator.measure(text)
        peers = self._peers_of_length(measured.tokens)
        draft = _Draft(text, measured, self._vocabulary.uses(text), peers.longest)
        strains = {test: float(strain[0]) for test, strain in peers.strains(draft.row).items()}
        if draft.is_tidy:  # everyday topic words lower the formality score too
            strains.pop(Test("formal", -1), None)
        failed = [test for test, strain in strains.items() if strain > 1]

        dated = [use for use in draft.slang if use.tier in DATED and use.cost >= _COST_WORTH_NAMING]
        findings = _describe_terms(dated, "dated")
        for test in failed:
            findings += self._explain(test, draft, dated)

        aim = {test.name: self._typical_level(test.name, peers) for test in failed if test.side}
        verdict = self._verdict(draft, measured, peers, dated, findings)
        return Review(bool(failed), _drop_repeats(findings), Register.of(aim), max(strains.values()), verdict)

    def _typical_level(self, dial: str, peers: Peers) -> int:
        return min(max(round(peers.median[dial]), 0), self._annotator.levels[dial] - 1)

    def _explain(self, test: Test, draft: _Draft, dated: Sequence[Use]) -> list[Finding]:
        """Say why `draft` failed a test."""
        if test.side:
            return [self._describe_dial(test, draft.evidence)]
        if test.name == "words":
            least = min(_COST_WORTH_NAMING, max(use.cost for use in draft.slang) / 2)
            return _describe_terms([use for use in draft.slang if use.cost >= least and use not in dated], "foreign")
        if test.name == "stiffness":
            return [Finding("more", _STIFFER, [_blame(use, "more formal than the setting") for use in draft.stiff])]
        if test.name == "loudness":
            return [_describe_lapses(draft.text, draft.shouting, "loud", "louder")]
        return [_describe_lapses(draft.text, draft.rudeness, "rude", "ruder")]

    def _describe_dial(self, test: Test, evidence: Sequence[Evidence]) -> Finding:
        kind = "more" if test.side > 0 else "less"
        spans = [span for span in evidence if span.dial == test.name and span.weight * test.side > 0]
        dial = self._annotator.dials[self._annotator.names.index(test.name)]
        if test.name == "formal":
            spans = []  # the words that weigh most are often its topic's; what is off is the sentence as a whole
        elif not dial.rate_edges:  # nearly every word moves a score a little
            spans = sorted(heapq.nlargest(3, spans, key=lambda span: abs(span.weight)))
        says = _SAYINGS.get(test, f"It is much {kind} “{test.name}” than this audience's messages")
        return Finding(kind, says, [_blame(span, f"{kind} {test.name} than the setting") for span in spans])

    def _verdict(
        self, draft: _Draft, measured: Measurement, peers: Peers, dated: Sequence[Use], findings: Sequence[Finding]
    ) -> Verdict:
        names = self._annotator.names
        position = positions_of(draft.row, self._annotator)[0]
        distances = np.abs(position - peers.positions).sum(1)
        nearest = distances.argsort(kind="stable")[: max(3, int(_NEAREST_SHARE * len(distances)))]
        staleness = sum(_STALE_LEVELS[use.tier] for use in dated)
        error = (float(distances[nearest].mean()) + staleness) / len(names)
        expected = peers.positions[nearest].mean(0).clip(0).round(1).tolist()
        return Verdict(
            error=round(error, 4),
            unusual=round(peers.share_that_fits_better(draft.row), 3),
            levels=dict(measured.levels.items()),
            expected=dict(zip(names, expected, strict=True)),
            evidence=_blame_each_once(findings),
        )


def _blame(span: Use | Evidence, reason: str) -> Blame:
    return Blame(span.start, span.end, span.text, span.dial, reason)


def _describe_terms(uses: Sequence[Use], kind: str) -> list[Finding]:
    """Make one finding of some dated or foreign terms, if there are any."""
    if not uses:
        return []
    how_often = "hardly ever" if any(use.messages for use in uses) else "never"
    if kind == "dated":
        spans = [_blame(use, f"{use.tier} slang") for use in uses]
        return [Finding(kind, f"It has dated slang that this audience {how_often} uses", spans)]
    spans = [_blame(use, "rare in the setting" if use.messages else "not used in the setting") for use in uses]
    return [Finding(kind, f"It has slang that this audience {how_often} uses", spans)]


def _describe_lapses(text: str, lapses: Sequence[Lapse], quality: str, comparative: str) -> Finding:
    """Lapses with only a space between them are quoted together."""
    spans: list[Blame] = []
    for start, end, _ in lapses:
        if spans and not text[spans[-1].end : start].strip(" "):
            start = spans.pop().start
        spans.append(Blame(start, end, text[start:end], quality, f"{comparative} than the setting"))
    return Finding("more", f"It is much {comparative} than this audience's messages", spans)


def _drop_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """A word that is out of place is not also "more slang", nor is the draft then also "more casual"."""
    kept: list[Finding] = []
    for finding in findings:
        named = {span.start for earlier in kept for span in earlier.spans}
        adds_no_span = bool(finding.spans) and all(span.start in named for span in finding.spans)
        is_said = any(earlier.says == finding.says for earlier in kept)
        is_implied = bool(kept) and finding.says == _SAYINGS[Test("formal", -1)]
        if not (adds_no_span or is_said or is_implied):
            kept.append(finding)
    return kept


def _blame_each_once(findings: Iterable[Finding]) -> list[Blame]:
    """Give one reason for each span: that of the first finding to name it."""
    taken: set[int] = set()
    blamed = []
    for span in (span for finding in findings for span in finding.spans):
        places = range(span.start, span.end)
        if taken.isdisjoint(places):
            taken.update(places)
            blamed.append(span)
    return sorted(blamed)
