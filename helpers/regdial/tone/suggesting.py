"""Mend what the cringe check blamed in a draft. An edit is made only where the sentence is sure to stay whole."""

import re
import tomllib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any

from regdial.rewriting.hiding import OPAQUE
from regdial.rewriting.spelling import add_capitals, find_decorations, find_stretches
from regdial.rewriting.swaps import Edit, apply_edits, find_swaps, fold_and_mask, is_name
from regdial.rewriting.tables import pattern
from regdial.tone.cringe import Blame, Review

_BREAK = r"[.!?,;:\n\u2600-\U0001faff]"
_OPENS_CLAUSE = re.compile(rf"(?:^|{_BREAK})\s*$")
_OPENS_SENTENCE = re.compile(r"(?:^|[.!?\n])\s*$")
_CLOSES_CLAUSE = re.compile(rf"\s*(?:$|{_BREAK})")
_GREETING = re.compile(r"\b(?:hey|hi|hello|yo|morning|what's up|sup) $")
_NEEDS_A_WORD = r"(?:$DET|$PREP|$AUX|$CLAUSE|$LINK|\b(?:be|say|says|word|pretty|very|too|really|totally)) $"
_WHOLE_CLAUSE = r" (?:$CLAUSE |$SUBJECT $AUX|(?:this|that|(?:the|our|my|your)(?: \w+){1,2}) $AUX)"
_LINKING_VERB = r"(?:\b(?:is|are|was|were|be|been|looks?|its|thats)|'s|'re)(?: (?:so|pretty|totally|really|just))? $"
_ROUNDS = 4  # once one tag has gone, the one before it closes the clause
_CONTEXT = 40  # characters
_FEWEST_WORDS_LEFT = 2


def _split_terms(listed: str) -> list[str]:
    return re.split(r",\s+", listed)


@cache
def _tables() -> dict[str, Any]:
    """Read plain_words.toml: sets of terms to drop, and tables from a term to its plain word."""
    tables: dict[str, Any] = {}
    for name, listed in tomllib.loads(Path(__file__).with_name("plain_words.toml").read_text("utf-8")).items():
        if isinstance(listed, str):
            tables[name] = set(_split_terms(listed))
        else:
            tables[name] = {term: plain for plain, terms in listed.items() for term in _split_terms(terms)}
    return tables


def _can_drop(term: str, before: str, after: str) -> bool:
    if term in _tables()["preambles"]:
        return bool(_OPENS_SENTENCE.search(before) and re.match(r" \w+ \w", after))
    opens = bool(_OPENS_CLAUSE.search(before))
    closes = bool(_CLOSES_CLAUSE.match(after))
    if term in _tables()["cries"]:
        return opens and closes and not before.endswith(": ")
    if term not in _tables()["tags"] or pattern(_NEEDS_A_WORD).search(before):
        return False
    return closes or (opens and bool(pattern(_WHOLE_CLAUSE).match(after)))


def _plain_word(term: str, before: str, after: str) -> str | None:
    """Find what can stand for `term` in its place. It is empty if the term can go, and None if it must stay."""
    tables = _tables()
    if term in tables["addresses"] and _GREETING.search(before):
        return tables["addresses"][term]
    if term in tables["predicates"] and re.search(_LINKING_VERB, before):
        is_whole = _CLOSES_CLAUSE.match(after) or pattern(r" (?:$LINK|$FILLER|no cap|today|tonight)").match(after)
        return tables["predicates"][term] if is_whole else None
    if _can_drop(term, before, after):
        return ""
    return tables["anywhere"].get(term)


def _replace_term(text: str, span: Blame) -> Edit | None:
    low = fold_and_mask(text)
    if span.text.istitle() and is_name(text, span.start, span.end):
        return None
    article = re.search(r"\b(?:the|a) $", low[: span.start])
    start = span.start
    if article and low[article.start() : span.end] in _tables()["predicates"]:
        start = article.start()
    before = low[max(0, start - _CONTEXT) : start]
    plain = _plain_word(low[start : span.end], before, low[span.end : span.end + _CONTEXT])
    return None if plain is None else Edit(start, span.end, plain)


def _quieten(text: str) -> str:
    """Make the marks single, and lower the capitals of a draft that is all in capitals."""
    text = re.sub(r"[!?]{2,}", lambda marks: "?" if "?" in marks[0] else "!", text)
    return add_capitals(text.lower()) if text.isupper() and not OPAQUE.search(text) else text


def _find_edits(text: str, spans: Iterable[Blame]) -> list[Edit]:
    """Find an edit for each blamed span that has a safe one. Links and the like stay."""
    opaque = {place for found in OPAQUE.finditer(text) for place in range(*found.span())}
    respellings = [*find_swaps(text, "abbreviations"), *find_stretches(text), *find_decorations(text)]
    by_span = {(edit.start, edit.end): edit for edit in respellings}
    edits: list[Edit] = []
    for span in sorted(spans):
        if span.start in opaque or span.dial in ("loud", "rude"):
            continue
        edit = _replace_term(text, span) or by_span.get((span.start, span.end))
        if edit and (not edits or edit.start >= edits[-1].end):
            edits.append(edit)
    return edits


def mend(draft: str, review: Review, check: Callable[[str], Review]) -> tuple[str, Review]:
    """Edit what `review` blames, as far as that is safe. Return the new text, and the check's word on it."""
    text = draft
    for _ in range(_ROUNDS):
        evidence = review.verdict.evidence
        edited = apply_edits(text, _find_edits(text, evidence))
        if any(span.dial == "loud" for span in evidence):
            edited = _quieten(edited)
        if edited == text or len(re.findall(r"\w+", edited)) < _FEWEST_WORDS_LEFT:
            break
        text = edited
        review = check(text)
    return text, review
