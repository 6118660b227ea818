"""A job on its way through the rewriter: its parts, the register that each aims at, and its safe edits."""

import re
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np

from regdial.corpus import routing
from regdial.decoding.sampling import whole_seed
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.rewriting import hiding, parts
from regdial.rewriting.choosing import Choice
from regdial.rewriting.edits import edit_all_towards, is_too_casual, tidy_typing
from regdial.rewriting.jobs import Job
from regdial.rewriting.measuring import Measurements
from regdial.rewriting.voices import Place

_TIDY_FORMALITY = 2  # from this level up, a request means capitals and closing marks, even if they move no level
_PLAYFUL_DIALS = ("slang", "emoji", "elong")


class Draft:
    """One job, on its way through the steps."""

    def __init__(self, job: Job, cut: list[parts.Part]) -> None:
        self.job = job
        self.cut = cut
        self.prose = [part.text for part in cut if is_prose(part)]
        self.seed = whole_seed(job.seed)
        self.is_in_register = False  # before any change
        self.reason_to_leave = ""  # why the text is given back as it is, if it is
        self.lines: list[Line] = []
        self.choices: list[list[Choice]] = []  # for each part of `cut`

    @cached_property
    def rng(self) -> "np.random.Generator":
        return np.random.default_rng(self.seed)


@dataclass
class Line:
    """One part of a draft's prose."""

    draft: Draft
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


def is_prose(part: parts.Part) -> bool:
    return part.prose and bool(re.search(r"[^\W\d_]", hiding.blank_out(part.text)))


def is_playful(request: Register) -> bool:
    return any(request.get(dial) for dial in (*_PLAYFUL_DIALS, "abbrev"))


def sober(request: Register) -> Register:
    """`request`, less what would make grave news playful. Abbreviations go too, since "lol" is among them."""
    return replace(request, slang=0, emoji=0, elong=0, abbrev=0)


def hide_part(part: str) -> tuple[str, list[str]]:
    """Return a part on one line with stand-ins, and the spans that those hide."""
    unwrapped = parts.unwrap(part)
    spans = hiding.hidden_spans(unwrapped)
    return hiding.hide(unwrapped, spans[: hiding.MOST_HIDDEN]), spans


def _wants_tidying(job: Job) -> bool:
    """An audience's voice has its own habits of typing."""
    return not job.voice and (job.request.formal or 0) >= _TIDY_FORMALITY


def _is_tidy(part: str) -> bool:
    source, _ = hide_part(part)
    return tidy_typing(source) == source


def note_reasons_to_leave(drafts: list[Draft], measured: Measurements) -> None:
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
def full_aim(annotator: Annotator, request: Register, levels: Register) -> Register:
    """Every dial set. Where a text's own level rules out one that was asked for, it gives way."""
    aim = Register.of([*levels.items(), *request.items()])
    if not reach.obstacle(annotator, aim):
        return aim
    return replace(aim, emoji=0) if request.emoji is None else replace(aim, formal=1)


def edit_aims(line: Line, wanted: Register) -> list[Register]:
    """Among several parts, a rate that each met alone would be too high for the whole, so some go without."""
    if len(line.draft.prose) == 1:
        return [wanted]
    without_rates = Register.of({dial: level if dial == "formal" else 0 for dial, level in wanted.items()})
    return list(dict.fromkeys([wanted, without_rates]))


def make_safe_edits(lines: list[Line], measured: Measurements) -> None:
    """Fill in each line's `safe_texts`."""
    tasks = []
    for line in lines:
        # A voice sets the rates itself, and types as casually as its audience does.
        wanted = Register(formal=line.request.formal or None) if line.job.voice else line.request
        tasks += [(line, aim) for aim in edit_aims(line, wanted)]
    texts = edit_all_towards([(line.source, aim) for line, aim in tasks], measured)
    for (line, _), text in zip(tasks, texts, strict=True):
        line.safe_texts.append(text)
    for line in lines:
        if is_too_casual(line.request, measured[line.source.strip()]) and not line.job.voice:
            continue  # the edits have tidied it, and the untidy source is no answer
        line.safe_texts.append(line.source)
        if _wants_tidying(line.job):
            line.safe_texts = [tidy_typing(text) for text in line.safe_texts]
