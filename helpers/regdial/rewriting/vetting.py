"""Which of a model's candidates may be offered, and how far each is to be trusted.

Entailment is a coarse sieve: it passes a garbled sentence, and one near word for another. So those that pass are also
weighed by their writer's own doubts, and by the rare words that they lost or brought.
"""

import math
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import emoji
import numpy as np

from regdial.corpus import filters
from regdial.decoding.guard import barred
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.dials.words import emoji_pattern
from regdial.rewriting import facts
from regdial.rewriting.edits import edited, mood_of, plain
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.proposing import Proposer

_TRIES = 2
_MOST_WEIGHED = 6  # candidates a try; weighing one takes a pass of the model
_LEAST_TRUST = 0.2
_DISTRUST = 3.0  # the levels that we would miss by, rather than give a text that is sure to be bad
_COMMON_SIGNS = "😭🙏😩🎉😤👀😬🚫🤔😱🙌📝⏰🙅💸💰⏳🔥📅⚠️✨💛🚨🙄😰😅🙈💪🤝🤷💔😳🥹😂😔🤦😊😍😢😞👏👋🥺💡"
_CHEER = re.compile(r"[😂🎉😍🙌😊✨🔥😅]|\b(?:lol|lmao|haha|yay)", re.IGNORECASE)
_STUTTER = re.compile(r"\b(fyi|btw|ngl|tbh|smh|fr|yo|fam|bruh|deadass|lowkey)\b.*\b\1\b", re.IGNORECASE)


class Signs(NamedTuple):
    """What is known of a candidate that has passed the meaning check."""

    entailment: float  # in log-odds
    doubt: float  # its writer's surprise at it, in nats a token
    recall: float  # the writer's surprise at the source, given the candidate, in nats a word
    lost: float  # the rarity of the source's words that it lacks
    brought: float  # and of its own that the source lacks


_BASE, _WEIGHTS = 1.25, Signs(0.35, -1.22, -1.26, -0.44, -0.42)  # fitted by benchmarks/rewrite_trust.py


class Vetted(NamedTuple):
    text: str
    meaning: float
    signs: Signs

    @property
    def trust(self) -> float:
        """The chance that a reader finds it faithful and well written."""
        return 1 / (1 + math.exp(min(-_BASE - np.dot(_WEIGHTS, self.signs), 50)))

    @property
    def price(self) -> float:
        """In levels missed."""
        return _DISTRUST * (1 - self.trust)


def _without_stray_emoji(text: str, source: str) -> str:
    """A small model often pictures the wrong thing. Common signs stay, and those that the source has or names."""
    words, seen = set(re.findall(r"[a-z]{3,}", source.lower())), set()

    def fitting(at: re.Match[str]) -> str:
        named = words.intersection(emoji.demojize(at[0]).strip(":").split("_")) - {"and", "with", "the"}
        fits = at[0] not in seen and (at[0] in source or at[0] in _COMMON_SIGNS or named)
        seen.add(at[0])
        return at[0] if fits else ""

    return " ".join(emoji_pattern().sub(fitting, text).split())


def stutters(text: str, source: str) -> bool:
    """Whether it has one filler twice, where the source does not."""
    return bool(_STUTTER.search(text) and not _STUTTER.search(source))


def _offends(text: str, source: str) -> bool:
    """Whether it cheers at bad news, or has what the guard bars, where the source does not."""
    cheers = _CHEER.search(text) and not _CHEER.search(source) and mood_of(source) in ("grave", "bad")
    text_barred, source_barred = barred([text, source])
    worse_than_swearing = source_barred and filters.is_unsafe(text) and not filters.is_unsafe(source)
    return bool(cheers or (text_barred and not source_barred) or worse_than_swearing)


@dataclass(frozen=True)
class Vetter:
    proposer: Proposer
    check: MeaningCheck
    annotator: Annotator

    def candidates(self, source: str, aim: Register, random: np.random.Generator) -> tuple[list[Vetted], str]:
        """Those that may stand for one line; or none, and the fault of the one that came nearest."""
        # The model reads better what is spelled out, and keeps a name better if it has its capital.
        unwanted = Register.of({dial: 0 for dial in ("slang", "emoji", "abbrev", "elong") if not aim.get(dial)})
        source, fault = edited(source, unwanted, self.annotator), ""
        source = facts.with_named_capitals(source, plain(source), self.check.is_name)
        for _ in range(_TRIES):
            found, fault = self._try(source, aim, random, fault)
            if trusted := [one for one in found if one.trust >= _LEAST_TRUST]:
                return trusted, ""
        return [], fault

    def _try(self, source: str, aim: Register, random: np.random.Generator, advice: str) -> tuple[list[Vetted], str]:
        doubts = {
            facts.as_written(_without_stray_emoji(text, source), source, self.check.is_name): doubt
            for text, doubt in self.proposer.propose(source, aim, random, advice)
            if text and not _offends(text, source)
        }
        findings = dict(zip(doubts, self.check.judge(source, list(doubts)), strict=True))
        passed, original = [], plain(source)
        for text, (score, fault) in findings.items():
            if not fault:
                odds, words = math.log(score / (1.005 - score)), plain(text)
                rarities = facts.unshared(original, words), facts.unshared(words, original)
                lost, brought = (self.proposer.word_risk * sum(some) for some in rarities)
                passed.append(Vetted(text, score, Signs(odds, doubts[text], 0, lost, brought)))
        if not passed:
            return [], max(findings.values()).fault if findings else "was empty, endless or offensive"
        levels = self.annotator.registers(self.annotator.annotate_few([one.text for one in passed]))
        wording = replace(aim, emoji=None, abbrev=None, elong=None)  # those can be set right by an edit
        misses = {one.text: reach.distance(wording, got) for one, got in zip(passed, levels, strict=True)}
        passed = sorted(passed, key=lambda one: misses[one.text] + one.price)[:_MOST_WEIGHED]
        nats = self.proposer.recall(source, self.annotator.measure(source).levels, [one.text for one in passed])
        return [
            one._replace(signs=one.signs._replace(recall=own / len(source.split())))
            for one, own in zip(passed, nats, strict=True)
        ], "strayed from the wording"
