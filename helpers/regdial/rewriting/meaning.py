"""The check on a candidate: it has its source's facts, adds nothing offensive, and each text entails the other.

Entailment one way catches an added clause, the other way a dropped one, and both a lost negation or swapped roles. The
model that judges it has seen little slang, so it reads both texts in standard spelling.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regdial.corpus import filters
from regdial.decoding.guard import barred
from regdial.rewriting import facts
from regdial.rewriting.edits import standardise
from regdial.rewriting.entailment import Entailment

PASS_MARK = 0.3
_FILLER = re.compile(
    r"\b(?:f+u*c?k+in[g']?|freaking|goddamn|h+m+|(?:ha|he){2,}h?|wow|oh|ugh|please)\b[,.]? ?", re.IGNORECASE
)
_QUESTION_OPENING = re.compile(r"\b(?:who|what|when|where|why|how|(?:can|could|would|will) (?:you|someone|anyone))\b")


class Verdict(NamedTuple):
    score: float  # the lesser of the two chances of entailment
    fault: str  # empty if the rewrite passes


def _for_entailment(text: str) -> str:
    """As the entailment model best reads it: in standard spelling, without fillers, with letters for stand-ins."""
    return re.sub(r"\{([a-z])\}", lambda stand_in: stand_in[1].upper(), _FILLER.sub("", standardise(text)))


def _adds_offence(source: str, rewrite: str) -> bool:
    rewrite_is_barred, source_is_barred = barred([rewrite, source])
    if not source_is_barred:
        return bool(rewrite_is_barred)
    return filters.is_unsafe(rewrite) and not filters.is_unsafe(source)  # worse than the source's swearing


def _loses_question(source: str, rewrite: str) -> bool:
    """A chat message may drop its question mark, and a request may become an order."""
    lost_its_mark = source.rstrip().endswith("?") and "?" not in rewrite
    return lost_its_mark and not _QUESTION_OPENING.search(standardise(source).lower())


def _entailment_fault(forwards: float, backwards: float) -> str:
    if forwards < PASS_MARK and backwards < PASS_MARK:
        return "said something else"
    if forwards < PASS_MARK:
        return "added something"
    return "left something out" if backwards < PASS_MARK else ""


class MeaningCheck:
    def __init__(self, entailment: Entailment) -> None:
        self.entailment = entailment
        self.is_name = entailment.is_name

    def scores(self, sources: Sequence[str], rewrites: Sequence[str]) -> np.ndarray:
        """The lesser of the two chances of entailment, for each pair. Facts are not compared."""
        return self.entailment.both_ways([*map(_for_entailment, sources)], [*map(_for_entailment, rewrites)]).min(0)

    def veto(self, source: str, rewrite: str) -> str:
        """What rules out a rewrite before it is scored; empty if nothing."""
        if fact := facts.changed(source, rewrite, self.is_name):
            return f"changed {fact}"
        if _loses_question(source, rewrite):
            return "turned a question into a statement"
        if "\ufffd" in rewrite and "\ufffd" not in source:
            return "had a broken character"
        return "added an offensive word" if _adds_offence(source, rewrite) else ""

    def judge(self, pairs: Sequence[tuple[str, str]]) -> list[Verdict]:
        """A verdict on each (source, rewrite). Links and the like are stand-ins here."""
        verdicts = {}
        doubtful = {}
        for source, rewrite in pairs:
            readable = (_for_entailment(source), _for_entailment(rewrite))
            if fault := self.veto(source, rewrite):
                verdicts[source, rewrite] = Verdict(0.0, fault)
            elif readable[0].lower() == readable[1].lower():
                verdicts[source, rewrite] = Verdict(1.0, "")
            else:
                doubtful[source, rewrite] = readable
        if doubtful:
            chances = self.entailment.both_ways(*zip(*doubtful.values(), strict=True))
            for pair, (forwards, backwards) in zip(doubtful, chances.T.tolist(), strict=True):
                verdicts[pair] = Verdict(min(forwards, backwards), _entailment_fault(forwards, backwards))
        return [verdicts[pair] for pair in pairs]
