"""Say the same thing in another register. A model proposes, the meaning check strikes out, and the annotator chooses.

Meaning comes before register: the source and its safe edits are always among the choices, and nothing else is unless it
has passed the check.
"""

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from regdial.corpus import routing
from regdial.decoding.writer import whole_seed
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.rewriting import facts, hiding, parts
from regdial.rewriting.choosing import Choice, choose
from regdial.rewriting.edits import edited, measured
from regdial.rewriting.tones import toned
from regdial.rewriting.upstream import Upstream
from regdial.rewriting.vetting import Vetted, Vetter, stutters

MAX_CHARS = 20_000
_LONGEST_PART = 600  # characters; a longer sentence gets safe edits only
# The price of a choice. One level off on a dial that was asked for costs 1.
_MENDED = 0.15  # a candidate whose emoji, abbreviations or stretches were edited; twice that if its words were too
_EDITS_ONLY = 1.2  # the source after safe edits, which is faithful but seldom sounds the part


@dataclass(frozen=True)
class Kept:
    """What the meaning check found. It is not `ok` if nothing that a model wrote passed. `reason` says so in words."""

    ok: bool
    meaning: float | None  # the lowest score of any part that a model wrote
    spans: list[str]  # the facts that were carried over
    unchanged: bool
    reason: str


class Rewrite(str):
    """The rewritten text, as a string that also knows how it came about."""

    source: str
    request: Register
    levels: Register
    kept: Kept

    @property
    def text(self) -> str:
        return str(self)

    def as_dict(self) -> dict[str, Any]:
        registers = {"request": dict(self.request.items()), "levels": dict(self.levels.items())}
        return {"source": self.source, "text": self.text, **registers, "kept": vars(self.kept)}


def register_of(to: str | Register) -> Register:
    if isinstance(to, Register):
        return to
    if not isinstance(to, str) or to not in PRESETS:
        raise UserError(f"{to!r} is not a register; choose from {', '.join(PRESETS)}, or give a Register.")
    return PRESETS[to]


def check_length(text: str) -> None:
    if not isinstance(text, str):
        raise UserError(f"a {type(text).__name__} cannot be rewritten; give one text, as a string.")
    if len(text) > MAX_CHARS:
        raise UserError(f"that text has {len(text):,} characters; rewrite at most {MAX_CHARS:,} at a time.")


def _has_words(text: str) -> bool:
    return bool(re.search(r"[^\W\d_]", hiding.OPAQUE.sub(" ", text)))


@dataclass(frozen=True)
class Rewriter:
    """With no `vetter` it makes safe edits only."""

    annotator: Annotator
    vetter: Vetter | None = None

    def with_dials(self, dials: Iterable[Dial | str | Path]) -> "Rewriter":
        """This rewriter with more dials, or their files. It moves them by choosing, and by the changes of `tones`."""
        annotator = self.annotator.with_dials(dials)
        vetter = self.vetter and replace(self.vetter, annotator=annotator)
        if vetter and isinstance(vetter.proposer, Upstream):
            vetter = replace(vetter, proposer=vetter.proposer.told_of(annotator.dials))
        return Rewriter(annotator, vetter)

    def rewrite(self, text: str, to: str | Register, seed: int = 0, avoid: Container[str] = ()) -> Rewrite:
        """`text` in the register `to`, whose unset dials stay as they are. A text in `avoid` is the last choice."""
        check_length(text)
        request, before = self.annotator.check(register_of(to)), measured(self.annotator, text).levels
        pieces = [part._replace(prose=part.prose and _has_words(part.text)) for part in parts.cut(text)]
        prose = [part.text for part in pieces if part.prose]
        if not reach.distance(request, before) and prose:
            return self._result(text, text, request, before, True, "it is already in that register")
        if not prose or not routing.is_english(hiding.OPAQUE.sub(" ", " ".join(prose))):
            reason = (
                "it is not in English" if prose else "it has no words to rewrite" if text.strip() else "it is empty"
            )
            return self._result(text, text, request, before, True, reason)

        aim, random = self._aim(request, before), np.random.default_rng(whole_seed(seed))
        found = [
            self._choices(part, request, aim, random, len(prose) > 1) if is_prose else ([Choice(part, 0)], "")
            for part, is_prose in pieces
        ]
        chosen = choose(self.annotator, [choices for choices, _ in found], request, aim, avoid)
        levels = measured(self.annotator, written := "".join(choice.text for choice in chosen)).levels
        fault = next((fault for _, fault in found if fault), "")
        reason = fault and f"no candidate kept the meaning (the nearest {fault}), so only safe edits were made there"
        if not reason and reach.distance(request, levels):
            nearest = "keeps the meaning" if self.vetter else "safe edits reach"
            reason = reach.obstacle(self.annotator, request) or f"this is the nearest register that {nearest}"
        scores = [choice.meaning for choice in chosen if choice.meaning is not None]
        return self._result(text, written, request, levels, not fault, reason, min(scores, default=None))

    def declined(self, text: str, request: Register, problem: str) -> Rewrite:
        """What stands for a row that could not be read, so that a file's results line up with it."""
        return self._result(text, text, request, Register(), False, problem)

    def kept_as_layout(self, text: str, request: Register) -> Rewrite:
        """What stands for a line of a file that is not prose."""
        return self._result(text, text, request, measured(self.annotator, text).levels, True, "it is code or layout")

    def _result(
        self,
        source: str,
        text: str,
        request: Register,
        levels: Register,
        ok: bool,
        reason: str,
        meaning: float | None = None,
    ) -> Rewrite:
        is_name = self.vetter.check.is_name if self.vetter else lambda word: False
        spans = hiding.hidden_spans(source) + facts.spans(hiding.OPAQUE.sub("x", source), is_name)
        result = Rewrite(text)
        result.source, result.request, result.levels = source, request, levels
        spans = [span for span in spans if span.lower() in text.lower()]
        result.kept = Kept(ok, meaning and round(meaning, 3), spans, text == source, reason)
        return result

    def _aim(self, request: Register, before: Register) -> Register:
        """Every dial set. Where the text's own level rules out one that was asked for, it gives way."""
        aim = Register.of([*before.items(), *request.items()])
        if reach.obstacle(self.annotator, aim):
            aim = replace(aim, emoji=0) if request.emoji is None else replace(aim, formal=1)
        return aim

    def _edits_suffice(self, source: str, request: Register) -> bool:
        """Who asks only about emoji, abbreviations or stretches expects the other words to stay."""
        if request.slang is not None or request.formal is not None:
            return False
        return not reach.distance(request, measured(self.annotator, edited(source, request, self.annotator)).levels)

    def _choices(
        self, part: str, request: Register, aim: Register, random: np.random.Generator, several: bool
    ) -> tuple[list[Choice], str]:
        """What may stand for one part, and what was wrong if nothing that a model wrote may."""
        if len(spans := hiding.hidden_spans(part)) > hiding.MOST_HIDDEN:
            return [Choice(part, 0)], f"would have had to carry over {hiding.MOST_HIDDEN} links or mentions"
        source, vetted, fault = hiding.hide(parts.unwrapped(part), spans), list[Vetted](), ""
        if several:  # what is to stay, stays as this part has it
            aim = self._aim(request, measured(self.annotator, part).levels)
        if self.vetter and len(source) <= _LONGEST_PART and not self._edits_suffice(source, request):
            vetted, fault = self.vetter.candidates(source, aim, random)

        def mended(text: str, wanted: Register) -> list[str]:
            """Among several parts, a rate that each met alone would be too high for the whole, so some go without."""
            bare = Register.of({dial: level if dial == "formal" else 0 for dial, level in wanted.items()})
            return [edited(text, one, self.annotator) for one in ([wanted, bare] if several else [wanted])]

        choices = [Choice(text, _EDITS_ONLY) for text in (*mended(source, request), source)]
        for one in vetted:
            choices.append(Choice(one.text, one.price, one.meaning))
            for times, wanted in enumerate((replace(aim, slang=None, formal=None), aim), 1):
                choices += [Choice(text, one.price + times * _MENDED, one.meaning) for text in mended(one.text, wanted)]
        choices += toned(choices, source, request, self.annotator, self.vetter.check if self.vetter else None)
        choices = [choice for choice in choices if not stutters(choice.text, source)]
        cheapest = {choice.text: choice for choice in sorted(choices, key=lambda choice: -choice.price)}
        shown = (parts.wrapped_like(hiding.reveal(text, spans), part) for text in cheapest)
        return [choice._replace(text=text) for choice, text in zip(cheapest.values(), shown, strict=True)], fault
