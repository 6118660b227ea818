"""Whether a rewrite says what its source says: the same facts, and each text entails the other.

Entailment one way catches an added clause, the other way a dropped one, and both a lost negation or swapped roles. The
model that judges it has seen little slang, so it reads both texts in standard spelling.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regdial.rewriting import facts
from regdial.rewriting.edits import plain
from regdial.rewriting.entailment import Entailment

PASS_MARK = 0.6
_REQUEST = re.compile(r"\b(?:can|could|would|will) (?:you|someone|anyone)\b", re.I)  # may become an order


class Finding(NamedTuple):
    """`score` runs from 0 to 1, and `fault` is empty if the rewrite passes."""

    score: float
    fault: str


def _readable(spelt_out: str) -> str:
    """As the entailment model best reads it, with a word in place of each stand-in."""
    return re.sub(r"\{([a-z])\}", lambda at: at[1].upper(), spelt_out)


class MeaningCheck:
    def __init__(self, entailment: Entailment) -> None:
        self.entailment, self.is_name = entailment, entailment.is_name

    def scores(self, sources: Sequence[str], rewrites: Sequence[str]) -> np.ndarray:
        """The lesser of the two chances of entailment, for each pair. Facts are not compared."""
        firsts, seconds = ([_readable(plain(text)) for text in side] for side in (sources, rewrites))
        return self.entailment.both_ways(firsts, seconds).min(0)

    def veto(self, source: str, rewrite: str) -> str:
        """What rules out a rewrite before it is scored; empty if nothing. Both are in standard spelling."""
        if fact := facts.changed(source, rewrite, self.is_name):
            return f"changed {fact}"
        lost_question = "?" in source and "?" not in rewrite and not _REQUEST.search(source)
        return "turned a question into a statement" if lost_question else ""

    def judge(self, source: str, rewrites: Sequence[str]) -> list[Finding]:
        """Links and the like are stand-ins here. Rewrites that differ only in their marks are judged once."""
        original, plains = plain(source), [plain(rewrite) for rewrite in rewrites]
        found = {original: Finding(1.0, "")}
        for text in set(plains) - {original}:
            if fault := self.veto(original, text):
                found[text] = Finding(0.0, fault)
        if doubtful := sorted(set(plains) - set(found)):
            chances = self.entailment.both_ways([_readable(original)] * len(doubtful), [*map(_readable, doubtful)])
            for text, (forwards, backwards) in zip(doubtful, chances.T.tolist(), strict=True):
                found[text] = Finding(min(forwards, backwards), _fault(forwards, backwards))
        return [found[text] for text in plains]


def _fault(forwards: float, backwards: float) -> str:
    if forwards < PASS_MARK:
        return "said something else" if backwards < PASS_MARK else "added something"
    return "dropped something" if backwards < PASS_MARK else ""
