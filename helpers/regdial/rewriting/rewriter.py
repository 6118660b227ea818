"""Say the same thing in another register. The whole path of a rewrite is in `Rewriter.rewrite_all`:

1. Cut the text into parts, and hide links and the like behind stand-ins.
2. The model writes one candidate for each part, and the meaning check judges it. Only if it fails are more written.
3. Safe edits bring each candidate nearer to the register, and the annotator chooses among the results.

Meaning comes before register: the source after safe edits is always among the choices, and nothing else is unless it
has passed the check.

Step 1 is in `drafts`, `parts`, `layout`, `hiding` and `mood`, step 2 in `proposing`, `repairs`, `meaning` and `facts`,
and step 3 in `edits` and `choosing`.
"""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import Register
from regdial.rewriting import facts, hiding, parts, repairs
from regdial.rewriting.choosing import Choice, choose, likely_texts
from regdial.rewriting.drafts import (
    Draft,
    Line,
    edit_aims,
    full_aim,
    hide_part,
    is_playful,
    is_prose,
    make_safe_edits,
    note_reasons_to_leave,
    sober,
)
from regdial.rewriting.edits import edit_all_towards, edit_towards
from regdial.rewriting.jobs import Job, Kept, Rewrite, check_length, register_of
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.measuring import Measurements
from regdial.rewriting.mood import mood_of
from regdial.rewriting.proposing import Ask, Proposer
from regdial.rewriting.tones import vary_tone
from regdial.rewriting.upstream import Upstream
from regdial.rewriting.voices import Place, Voice

_LONGEST_PART = 600  # characters; a longer sentence gets safe edits only
_PARTS_AT_ONCE = 64  # between two looks at whether a job is still wanted
_PARTS_BETWEEN_REPORTS = 8  # for someone who watches the progress
_RETRY_CANDIDATES = 3
# The price of a choice. One level off on a dial that was asked for costs 1.
_DOUBT_PRICE = 1.0  # for a candidate whose entailment score is 0
_EDITED_PRICE = 0.15  # for safe edits to a candidate
_EDITS_ONLY_PRICE = 3.0  # for the source after safe edits, which is faithful but seldom sounds the part


def _repair(line: Line, candidates: list[str]) -> list[str]:
    """The distinct candidates, with their small slips mended. An audience has its own emoji, so those all stay."""
    repaired = [repairs.restore_stand_ins(text, line.source) for text in candidates if text]
    if not line.job.voice:
        repaired = [repairs.drop_stray_emoji(text, line.source) for text in repaired]
    return list(dict.fromkeys(repaired))


def _is_settled(line: Line) -> bool:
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
        drafts = [Draft(job, parts.cut(job.text)) for job in jobs]
        note_reasons_to_leave(drafts, measured)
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
        make_safe_edits(lines, measured)
        for draft in wanted:
            draft.choices = self._choices_by_part(draft)
        measured.add(text for draft in wanted for text in likely_texts(draft.choices))
        return [self._assemble(draft, measured) for draft in drafts]

    def _lines(self, draft: Draft, measured: Measurements) -> list[Line]:
        job = draft.job
        is_alone = len(draft.prose) == 1
        lines = []
        for part in draft.prose:
            source, spans = hide_part(part)
            aim = full_aim(self.annotator, job.request, measured[job.text if is_alone else part].levels)
            lines.append(Line(draft, part, spans, source, job.request, aim))
        may_be_playful = job.voice is not None or is_playful(job.request)
        is_grave = may_be_playful and any(self._is_grave(line) for line in lines)
        for line in lines:
            line.place = Place(line is lines[0], line is lines[-1], is_grave)
            if is_grave:
                line.request = sober(line.request)
                line.aim = sober(line.aim)
        return lines

    def _is_grave(self, line: Line) -> bool:
        if mood_of(parts.unwrap(line.part)) == "grave":  # the news may be in a hidden quotation
            return True
        return bool(self.proposer and len(line.source) <= _LONGEST_PART and self.proposer.is_grave(line.source))

    def _needs_model(self, line: Line) -> bool:
        if not self.proposer or len(line.source) > _LONGEST_PART or len(line.spans) > hiding.MOST_HIDDEN:
            return False
        if line.draft.is_in_register:  # it only wants tidying
            return False
        if line.request.slang is not None or line.request.formal is not None:
            return True
        # Who asks only about emoji, abbreviations or stretches expects the other words to stay.
        after_edits = edit_towards(line.source, line.request, self.annotator)
        return reach.distance(line.request, self.annotator.measure(after_edits, evidence=False).levels) > 0

    def _write(self, lines: list[Line]) -> None:
        self._try(lines, count=1)
        self._try([line for line in lines if not _is_settled(line)], count=_RETRY_CANDIDATES)

    def _try(self, lines: list[Line], count: int) -> None:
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

    def _choices_by_part(self, draft: Draft) -> list[list[Choice]]:
        lines = iter(draft.lines)
        return [self._choices(next(lines)) if is_prose(part) else [Choice(part.text, 0)] for part in draft.cut]

    def _choices(self, line: Line) -> list[Choice]:
        """What may stand for one part."""
        if len(line.spans) > hiding.MOST_HIDDEN:
            return [Choice(line.part, 0)]
        voice = line.job.voice
        choices = [Choice(text, _EDITS_ONLY_PRICE) for text in dict.fromkeys(line.safe_texts)]
        for candidate, score in line.passed.items():
            price = _DOUBT_PRICE * (1 - score)
            choices.append(Choice(candidate, price, score))
            if not voice:
                tasks = [(candidate, aim) for aim in edit_aims(line, line.aim)]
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

    def _assemble(self, draft: Draft, measured: Measurements) -> Rewrite:
        """Choose a text for each part, and join them."""
        job = draft.job
        source_levels = measured[job.text].levels
        if draft.reason_to_leave:
            return self._result(job.text, job.text, job.request, source_levels, True, draft.reason_to_leave)
        if job.voice:
            chosen = [min(some, key=lambda choice: (choice.text in job.avoid, choice.price)) for some in draft.choices]
        else:
            request = draft.lines[0].request
            aim = full_aim(self.annotator, request, source_levels)
            chosen = choose(measured, draft.choices, request, aim, job.avoid)
        text = "".join(choice.text for choice in chosen)
        levels = measured[text].levels
        fault = next((line.fault for line in draft.lines if line.fault and not line.passed), "")
        scores = [choice.meaning for choice in chosen if choice.meaning is not None]
        reason = self._shortfall(job, draft.lines, text, levels, fault)
        return self._result(job.text, text, job.request, levels, not fault, reason, min(scores, default=None))

    def _shortfall(self, job: Job, lines: list[Line], text: str, levels: Register, fault: str) -> str:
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
