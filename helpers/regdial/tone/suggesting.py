"""A rewrite for a draft that the cringe check flagged. What was not blamed stays, the audience's own slang included."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from regdial.dials.register import Register
from regdial.rewriting.hiding import OPAQUE
from regdial.rewriting.rewriter import MAX_CHARS, Rewriter
from regdial.rewriting.spelling import Edit, applied, folded, is_name, pattern
from regdial.tone.cringe import Blame, Review, Setting

_BREAK = r"[.!?,;:\n\u2600-\U0001faff]"
_OPENS, _CLOSES = re.compile(rf"(?:^|{_BREAK})\s*$"), re.compile(rf"\s*(?:$|{_BREAK})")
_GREETING = re.compile(r"\b(?:hey|hi|hello|yo|morning|what's up|sup) $")
_NEEDS_IT = r"(?:$DET|$PREP|$AUX|$CLAUSE|$SUBJECT|\b(?:be|so|say|says|said|and|or|love|miss|tell|ask|call|called)) $"
_PRAISES = r"(?:$AUX|\b(?:be|been|so|too|pretty|totally|super|really|hella|lowkey|looks?|its|thats)|'s|'re) $"
_ALSO_NOUNS = ("great", "mediocre", "outstanding")  # "fire" may be a fire, and "da bomb" takes no article
_ROUNDS = 4  # once one aside has gone, the one before it closes the clause
_WINDOW = 40  # characters of context


class Suggestion(NamedTuple):
    """`fits` is the check's word on the new text, and `left` holds what is still blamed in it."""

    text: str
    fits: bool
    left: list[str]


@cache
def _plain_words() -> dict[str, str]:
    lines = Path(__file__).with_name("plain_words.txt").read_text(encoding="utf-8").splitlines()
    pairs = (line.split(": ") for line in lines if line and not line.startswith("#"))
    return {term: new for new, terms in pairs for term in terms.split(", ")}


def _edit(low: str, span: Blame) -> Edit | None:
    """A plain word for one blamed term, or none at all, where its place in the sentence makes that safe."""
    start, end, table = span.start, span.end, _plain_words()
    if (article := re.search(r"\b(?:the|a) $", low[max(0, start - 5) : start])) and (
        article[0] + low[start:end] in table
    ):
        start -= len(article[0])
    new, before, after = table.get(low[start:end], ""), low[max(0, start - _WINDOW) : start], low[end : end + _WINDOW]
    opens, closes = _OPENS.search(before), _CLOSES.match(after)
    if new.endswith(","):
        if _GREETING.search(before):
            return Edit(start, end, new[:-1])
        safe = closes and (opens or low[start:end] in ("fam", "bestie", "besties", "bruh", "bruv", "dawg", "blud"))
    elif new == "-":
        safe = closes or (opens and not pattern(r" (?:$AUX|means\b)").match(after))
    elif new == "hey":
        return Edit(start, end, new) if opens and not after.startswith(("-", " mama", " yo")) else None
    elif new:
        fits = new not in _ALSO_NOUNS or (
            pattern(_PRAISES).search(before) and not re.match(r" (?:up|by|with|to)\b", after)
        )
        return Edit(start, end, new) if fits else None
    else:  # a sentence that is nothing but slang
        safe = span.dial == "slang" and span.reason.endswith("slang") and opens and closes and "," not in before[-2:]
    return Edit(start, end, "") if safe and not pattern(_NEEDS_IT).search(before) else None


def _edits(text: str, spans: Iterable[Blame]) -> Iterator[Edit]:
    low, reached = folded(text), 0
    opaque = {place for found in OPAQUE.finditer(text) for place in range(*found.span())}
    for span in sorted(spans):
        if span.start in opaque or low[span.start] == '"' or span.reason.endswith("formal than the setting"):
            continue
        named = span.text.istitle() and is_name(text, span.start, span.end)
        if not named and (edit := _edit(low, span)) and edit.start >= reached:
            reached = edit.end
            yield edit


def _aims(review: Review) -> list[Register]:
    """One level towards the audience on each dial that is off, and then all the way."""
    levels = review.verdict.levels
    far = {span.dial: 0 for span in review.verdict.evidence if span.dial in ("slang", "abbrev") and span.dial in levels}
    far |= dict(review.aim.items())
    near = {dial: min(max(level, levels[dial] - 1), levels[dial] + 1) for dial, level in far.items()}
    return list(dict.fromkeys(map(Register.of, (near, far))))


def suggest(draft: str, review: Review, setting: Setting, rewriter: Rewriter) -> Suggestion | None:
    """The draft with its blamed terms made plain, and then its dials moved if need be. None if nothing helps."""
    if not review.flagged or len(draft) > MAX_CHARS:
        return None
    text, now = draft, review
    for _ in range(_ROUNDS):
        foreign = [span for finding in now.findings if finding.kind in ("dated", "foreign") for span in finding.spans]
        if edits := list(_edits(text, foreign)) or list(_edits(text, now.verdict.evidence)):
            now = setting.review(text := applied(text, edits))
    source = text
    for aim in _aims(now) if now.flagged else ():
        moved = setting.review(rewritten := rewriter.rewrite(source, rewriter.annotator.restrict(aim)).text)
        if moved.strain < now.strain:
            text, now = rewritten, moved
        if not now.flagged:
            break
    if text == draft:
        return None
    left = [span.text for span in now.verdict.evidence if not span.reason.endswith("formal than the setting")]
    return Suggestion(text, not now.flagged, list(dict.fromkeys(left)))
