"""Say the same thing in another register. The whole path of a rewrite is in `Rewriter.rewrite_all`:

1. Cut the text into parts, and hide links and the like behind stand-ins.
2. The model writes one candidate for each part, and the meaning check judges it. Only if it fails are more written.
3. Safe edits bring each candidate nearer to the register, and the annotator chooses among the results.

Meaning comes before register: the source after safe edits is always among the choices, and nothing else is unless it
has passed the check.

Step 1 is in `parts`, `layout`, `hiding` and `mood`, step 2 in `proposing`, `repairs`, `meaning` and `facts`, and step 3
in `edits` and `choosing`.
"""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np

from regdial.corpus import routing
from regdial.decoding.sampling import whole_seed
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.rewriting import facts, hiding, parts, repairs
from regdial.rewriting.choosing import Choice, choose, likely_texts
from regdial.rewriting.edits import edit_all_towards, edit_towards, is_too_casual, tidy_typing
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.measuring import Measurements
from regdial.rewriting.mood import mood_of
from regdial.rewriting.proposing import Ask, Proposer
from regdial.rewriting.tones import vary_tone
from regdial.rewriting.upstream import Upstream
from regdial.rewriting.voices import Place, Voice

MAX_CHARS = 20_000
_LONGEST_PART = 600  # characters; a longer sentence gets safe edits only
_PARTS_AT_ONCE = 64  # between two looks at whether a job is still wanted
_PARTS_BETWEEN_REPORTS = 8  # for someone who watches the progress
_RETRY_CANDIDATES = 3
_TIDY_FORMALITY = 2  # from this level up, a request means capitals and closing marks, even if they move no level
_PLAYFUL_DIALS = ("slang", "emoji", "elong")
# The price of a choice. One level off on a dial that was asked for costs 1.
_DOUBT_PRICE = 1.0  # for a candidate whose entailment score is 0
_EDITED_PRICE = 0.15  # for safe edits to a candidate
_EDITS_ONLY_PRICE = 3.0  # for the source after safe edits, which is faithful but seldom sounds the part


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
        return {
            "source": self.source,
            "text": self.text,
            "request": dict(self.request.items()),
            "levels": dict(self.levels.items()),
            "kept": vars(self.kept),
        }


@dataclass(frozen=True)
class Job:
    """One text to rewrite. Seed 0 gives the model's likeliest rewrite, and a text in `avoid` is the last choice."""

    text: str
    request: Register
    seed: int = 0
    avoid: Container[str] = ()
    abandoned: Event = field(default_factory=Event)  # once it is set, the model writes no more for this job
    voice: Voice | None = None  # an audience's, which then decides among the choices; `request` is its typical register


class _Draft:
    """One job, on its way through the steps."""

    def __init__(self, job: Job, cut: list[parts.Part]) -> None:
        self.job = job
        self.cut = cut
        self.prose = [part.text for part in cut if _is_prose(part)]
        self.seed = whole_seed(job.seed)
        self.is_in_register = False  # before any change
        self.reason_to_leave = ""  # why the text is given back as it is, if it is
        self.lines: list[_Line] = []
        self.choices: list[list[Choice]] = []  # for each part of `cut`

    @cached_property
    def rng(self) -> "np.random.Generator":
        return np.random.default_rng(self.seed)


@dataclass
class _Line:
    """One part of a draft's prose."""

    draft: _Draft
    part: str
    spans: list[str]  # what its stand-ins hide
    source: str  # with stand-ins, on one line
    request: Register  # the job's, less what would make grave news playful
    aim: Register  # the request, with the other dials as the text has them
    passed: dict[str, float] = field(default_factory=dict)  # candidates, with their entailment scores
    fault: str = ""  # what was wrong, if no candidate passed
    place: Place = field(default_factory=Place)
    safe_texts: list[str] = field(default_factory=list)  # what may stand for it without a model

    @property
    def job(self) -> Job:
        return self.draft.job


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


def _is_prose(part: parts.Part) -> bool:
    return part.prose and bool(re.search(r"[^\W\d_]", hiding.blank_out(part.text)))


def _is_playful(request: Register) -> bool:
    return any(request.get(dial) for dial in (*_PLAYFUL_DIALS, "abbrev"))


def _sober(request: Register) -> Register:
    """`request`, less what would make grave news playful. Abbreviations go too, since "lol" is among them."""
    return replace(request, slang=0, emoji=0, elong=0, abbrev=0)


def _hide(part: str) -> tuple[str, list[str]]:
    """Return a part on one line with stand-ins, and the spans that those hide."""
    unwrapped = parts.unwrap(part)
    spans = hiding.hidden_spans(unwrapped)
    return hiding.hide(unwrapped, spans[: hiding.MOST_HIDDEN]), spans


def _wants_tidying(job: Job) -> bool:
    """An audience's voice has its own habits of typing."""
    return not job.voice and (job.request.formal or 0) >= _TIDY_FORMALITY


def _is_tidy(part: str) -> bool:
    source, _ = _hide(part)
    return tidy_typing(source) == source


def _note_reasons_to_leave(drafts: list[_Draft], measured: Measurements) -> None:
    for draft in drafts:
        job = draft.job
        if not draft.prose:
            draft.reason_to_leave = "it has no words to rewrite" if job.text.strip() else "it is empty"
        elif not job.voice and not reach.distance(job.request, measured[job.text].levels):
            draft.is_in_register = True
            if not _wants_tidying(job) or all(map(_is_tidy, draft.prose)):
                draft.reason_to_leave = "it is already in that register"
    others = [draft for draft in drafts if not draft.reason_to_leave]
    words = [hiding.blank_out(" ".join(draft.prose)) for draft in others]
    for draft, is_english in zip(others, routing.are_english(words), strict=True):
        if not is_english:
            draft.reason_to_leave = "it is not in English"


@lru_cache(maxsize=4096)
def _aim(annotator: Annotator, request: Register, levels: Register) -> Register:
    """Every dial set. Where a text's own level rules out one that was asked for, it gives way."""
    aim = Register.of([*levels.items(), *request.items()])
    if not reach.obstacle(annotator, aim):
        return aim
    return replace(aim, emoji=0) if request.emoji is None else replace(aim, formal=1)


def _edit_aims(line: _Line, wanted: Register) -> list[Register]:
    """Among several parts, a rate that each met alone would be too high for the whole, so some go without."""
    if len(line.draft.prose) == 1:
        return [wanted]
    without_rates = Register.of({dial: level if dial == "formal" else 0 for dial, level in wanted.items()})
    return list(dict.fromkeys([wanted, without_rates]))


def _make_safe_edits(lines: list[_Line], measured: Measurements) -> None:
    """Fill in each line's `safe_texts`."""
    tasks = []
    for line in lines:
        # A voice sets the rates itself, and types as casually as its audience does.
        wanted = Register(formal=line.request.formal or None) if line.job.voice else line.request
        tasks += [(line, aim) for aim in _edit_aims(line, wanted)]
    texts = edit_all_towards([(line.source, aim) for line, aim in tasks], measured)
    for (line, _), text in zip(tasks, texts, strict=True):
        line.safe_texts.append(text)
    for line in lines:
        if is_too_casual(line.request, measured[line.source.strip()]) and not line.job.voice:
            continue  # the edits have tidied it, and the untidy source is no answer
        line.safe_texts.append(line.source)
        if _wants_tidying(line.job):
            line.safe_texts = [tidy_typing(text) for text in line.safe_texts]


def _repair(line: _Line, candidates: list[str]) -> list[str]:
    """The distinct candidates, with their small slips mended. An audience has its own emoji, so those all stay."""
    repaired = [repairs.restore_stand_ins(text, line.source) for text in candidates if text]
    if not line.job.voice:
        repaired = [repairs.drop_stray_emoji(text, line.source) for text in repaired]
    return list(dict.fromkeys(repaired))


def _is_settled(line: _Line) -> bool:
    """Whether a candidate has passed the meaning check, and for an audience its check too."""
    voice = line.job.voice
    return any(not voice or voice.fits(voice.adapt(text, line.place)) for text in line.passed)


def _in_voice(choices: list[Choice], voice: Voice, place: Place) -> list[Choice]:
    """Each choice with the audience's habits, at a price that includes how it then fits."""
    adapted = [choice._replace(text=voice.adapt(choice.text, place)) for choice in choices]
    return [choice._replace(price=choice.price + voice.price(choice.text)) for choice in adapted]


@dataclass(frozen=True)
class Rewriter:
    """With no `proposer` it makes safe edits only."""

    annotator: Annotator
    proposer: Proposer | None = None
    check: MeaningCheck | None = None

    def with_dials(self, dials: Iterable[Dial | str | Path]) -> "Rewriter":
        """This rewriter with more dials, or their files. It moves them by choosing, and by the changes of `tones`."""
        annotator = self.annotator.with_dials(dials)
        proposer = self.proposer.told_of(annotator.dials) if isinstance(self.proposer, Upstream) else self.proposer
        return Rewriter(annotator, proposer, self.check)

    @property
    def batch_size(self) -> int:
        """How many texts to give `rewrite_all` at a time. More would gain little, and delay the first result."""
        return 64 if self.proposer else 2000

    def rewrite(self, text: str, to: str | Register, seed: int = 0, avoid: Container[str] = ()) -> Rewrite:
        """`text` in the register `to`, whose unset dials stay as they are."""
        return self.rewrite_all([Job(text, register_of(to), seed, avoid)])[0]

    def rewrite_all(self, jobs: Sequence[Job], report: Callable[[int, int], None] | None = None) -> list[Rewrite]:
        """A rewrite for each job. The model writes for all of them in batches, which is several times as fast.

        Between batches, `report` is told how many parts are done, and of how many.
        """
        for job in jobs:
            check_length(job.text)
        for request in dict.fromkeys(job.request for job in jobs):
            self.annotator.check(request)
        measured = Measurements(self.annotator)
        measured.add(job.text for job in jobs)
        drafts = [_Draft(job, parts.cut(job.text)) for job in jobs]
        _note_reasons_to_leave(drafts, measured)
        wanted = [draft for draft in drafts if not draft.reason_to_leave]
        measured.add(part for draft in wanted if len(draft.prose) > 1 for part in draft.prose)
        for draft in wanted:
            draft.lines = self._lines(draft, measured)
        lines = [line for draft in wanted for line in draft.lines]
        for_model = [line for line in lines if self._needs_model(line)]
        at_once = _PARTS_BETWEEN_REPORTS if report else _PARTS_AT_ONCE
        for first in range(0, len(for_model), at_once):
            if report and first:
                report(first, len(for_model))
            self._write(for_model[first : first + at_once])
        _make_safe_edits(lines, measured)
        for draft in wanted:
            draft.choices = self._choices_by_part(draft)
        measured.add(text for draft in wanted for text in likely_texts(draft.choices))
        return [self._assemble(draft, measured) for draft in drafts]

    def _lines(self, draft: _Draft, measured: Measurements) -> list[_Line]:
        job = draft.job
        is_alone = len(draft.prose) == 1
        lines = []
        for part in draft.prose:
            source, spans = _hide(part)
            aim = _aim(self.annotator, job.request, measured[job.text if is_alone else part].levels)
            lines.append(_Line(draft, part, spans, source, job.request, aim))
        may_be_playful = job.voice is not None or _is_playful(job.request)
        is_grave = may_be_playful and any(self._is_grave(line) for line in lines)
        for line in lines:
            line.place = Place(line is lines[0], line is lines[-1], is_grave)
            if is_grave:
                line.request = _sober(line.request)
                line.aim = _sober(line.aim)
        return lines

    def _is_grave(self, line: _Line) -> bool:
        if mood_of(parts.unwrap(line.part)) == "grave":  # the news may be in a hidden quotation
            return True
        return bool(self.proposer and len(line.source) <= _LONGEST_PART and self.proposer.is_grave(line.source))

    def _needs_model(self, line: _Line) -> bool:
        if not self.proposer or len(line.source) > _LONGEST_PART or len(line.spans) > hiding.MOST_HIDDEN:
            return False
        if line.draft.is_in_register:  # it only wants tidying
            return False
        if line.request.slang is not None or line.request.formal is not None:
            return True
        # Who asks only about emoji, abbreviations or stretches expects the other words to stay.
        after_edits = edit_towards(line.source, line.request, self.annotator)
        return reach.distance(line.request, self.annotator.measure(after_edits, evidence=False).levels) > 0

    def _write(self, lines: list[_Line]) -> None:
        self._try(lines, count=1)
        self._try([line for line in lines if not _is_settled(line)], count=_RETRY_CANDIDATES)

    def _try(self, lines: list[_Line], count: int) -> None:
        """Ask for `count` candidates for each line, and keep those that pass the check."""
        assert self.proposer and self.check
        lines = [line for line in lines if not line.job.abandoned.is_set()]
        asks = []
        for line in lines:
            voice = line.job.voice
            likely = (
                voice.adapt(line.source, line.place) if voice else edit_towards(line.source, line.aim, self.annotator)
            )
            habits = voice.describe(line.place, cautious=bool(line.fault)) if voice else None
            greedy = line.job.seed == 0
            asks.append(Ask(line.source, line.aim, likely, line.draft.rng, count, greedy, line.fault, habits))
        candidates = [_repair(line, texts) for line, texts in zip(lines, self.proposer.propose(asks), strict=True)]
        pairs = [(line.source, text) for line, texts in zip(lines, candidates, strict=True) for text in texts]
        verdicts = dict(zip(pairs, self.check.judge(pairs), strict=True))
        for line, texts in zip(lines, candidates, strict=True):
            found = {text: verdicts[line.source, text] for text in texts}
            line.passed |= {text: verdict.score for text, verdict in found.items() if not verdict.fault}
            line.fault = max(found.values()).fault if found else "was empty or did not end"

    def _choices_by_part(self, draft: _Draft) -> list[list[Choice]]:
        lines = iter(draft.lines)
        return [self._choices(next(lines)) if _is_prose(part) else [Choice(part.text, 0)] for part in draft.cut]

    def _choices(self, line: _Line) -> list[Choice]:
        """What may stand for one part."""
        if len(line.spans) > hiding.MOST_HIDDEN:
            return [Choice(line.part, 0)]
        voice = line.job.voice
        choices = [Choice(text, _EDITS_ONLY_PRICE) for text in dict.fromkeys(line.safe_texts)]
        for candidate, score in line.passed.items():
            price = _DOUBT_PRICE * (1 - score)
            choices.append(Choice(candidate, price, score))
            if not voice:
                tasks = [(candidate, aim) for aim in _edit_aims(line, line.aim)]
                edited_forms = edit_all_towards(tasks, Measurements(self.annotator))
                choices += [Choice(text, price + _EDITED_PRICE, score) for text in edited_forms]
        choices += vary_tone(choices, line.source, line.request, self.annotator, self.check)
        if voice:
            choices = _in_voice(choices, voice, line.place)
        cheapest = {choice.text: choice for choice in sorted(choices, key=lambda choice: -choice.price)}
        return [
            choice._replace(text=parts.wrap_like(hiding.reveal(text, line.spans), line.part))
            for text, choice in cheapest.items()
        ]

    def _assemble(self, draft: _Draft, measured: Measurements) -> Rewrite:
        """Choose a text for each part, and join them."""
        job = draft.job
        source_levels = measured[job.text].levels
        if draft.reason_to_leave:
            return self._result(job.text, job.text, job.request, source_levels, True, draft.reason_to_leave)
        if job.voice:
            chosen = [min(some, key=lambda choice: (choice.text in job.avoid, choice.price)) for some in draft.choices]
        else:
            request = draft.lines[0].request
            chosen = choose(measured, draft.choices, request, _aim(self.annotator, request, source_levels), job.avoid)
        text = "".join(choice.text for choice in chosen)
        levels = measured[text].levels
        fault = next((line.fault for line in draft.lines if line.fault and not line.passed), "")
        scores = [choice.meaning for choice in chosen if choice.meaning is not None]
        reason = self._shortfall(job, draft.lines, text, levels, fault)
        return self._result(job.text, text, job.request, levels, not fault, reason, min(scores, default=None))

    def _shortfall(self, job: Job, lines: list[_Line], text: str, levels: Register, fault: str) -> str:
        """Why `text`, which has `levels`, is not all that was asked for; empty if it is."""
        if fault:
            return f"the model could not keep the meaning of a sentence (it {fault}), so that got only safe edits"
        if job.voice:
            return "" if job.voice.fits(text) else "this is the nearest that keeps the meaning, and it still sounds off"
        if not reach.distance(job.request, levels):
            return ""
        if lines[0].request != job.request:
            return "this reads as grave news, so it was not made playful"
        if any(len(line.spans) > hiding.MOST_HIDDEN for line in lines):
            return f"a sentence with over {hiding.MOST_HIDDEN} links or mentions was left alone"
        limit = "keeps the meaning" if self.proposer else "safe edits reach"
        return reach.obstacle(self.annotator, job.request) or f"this is the nearest register that {limit}"

    def unchanged(self, text: str, request: Register, reason: str) -> Rewrite:
        """The result for a text that is left as it is."""
        return self._result(text, text, request, self.annotator.measure(text, evidence=False).levels, True, reason)

    def unreadable(self, text: str, request: Register, problem: str) -> Rewrite:
        """The result for a row that could not be read, so that a file's results line up with it."""
        return self._result(text, text, request, Register(), False, problem)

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
        is_name = self.check.is_name if self.check else lambda word: False
        spans = hiding.hidden_spans(source) + facts.spans(hiding.blank_out(source, "x"), is_name)
        kept_spans = [span for span in spans if span.lower() in text.lower()]
        result = Rewrite(text)
        result.source = source
        result.request = request
        result.levels = levels
        result.kept = Kept(ok, None if meaning is None else round(meaning, 3), kept_spans, text == source, reason)
        return result
