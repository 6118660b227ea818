"""Choices that differ on a dial of the user's own, which no rewriting model was taught.

A few changes of tone are tried, each way, and the dial says which of them lead towards its level. Those in `_CHANGES`
(model-written) leave what is said or asked alone. Words of the dial's own are added only past the meaning check.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from regdial.corpus import filters
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import Register
from regdial.dials.rulers import Phrases
from regdial.rewriting.choosing import Choice
from regdial.rewriting.edits import mood_of
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.spelling import folded, pattern, uncased

_STEPS, _WIDTH = 5, 5  # changes to one text, and texts that are changed further at each step
# Prices, where one level off costs 1. A recast that helps is a gain, or "Fix it. Thanks." would pass for polite.
_RECAST, _ADDITION, _ASIDE = -0.1, 0.15, 0.3
_ADDED = ("why don't", "on earth", "may I ask", "??", "!")  # forms that are priced as additions
_LEAST_GAIN = 0.1  # levels; a change that brings less is the dial's noise
_MOST_ASIDES = 8

_AT = r"(?:^|(?<=[.!?] ))"  # the start of a sentence
_ORDER = (
    "(?:send|give|tell|show|bring|fix|stop|remove|delete|add|put|explain|let|keep|leave|wait|try|take|make|get|read|"
    "move|pay|call|check|close|open|update|review|sign|submit|finish|restart|use|look|help|ask|go|come|be|turn) "
    "(?=(?:$DET|me|us|it|them|him|her|to|for|at|up|out|off|back|in|on|here|there|why|what|how|quiet|\\w+ing)\\b)"
)
_REST = r"([^.!?]*[\w}])"  # of the sentence
_ASKS = rf"\?|\bplease\b|{_AT}{_ORDER}"
_GREETING, _THANKS = "(?:hi|hello|hey)(?: there)?", "(?:many thanks|thanks|thank you)(?: (?:a lot|so much|very much))?"
# A pattern for the lower-cased text, and what may replace it. `{1}` is the first group as it was typed.
_CHANGES = (
    (rf"{_AT}(?={_ORDER}|(?:don't|do not) $VERB\b)", ("please ", "just ")),
    (rf"{_AT}(?:please |just |you (?:need to|have to|must) )?(?={_ORDER}){_REST}(?:[.!]+|$)",
     ("could you {1}?", "could you please {1}?", "why don't you {1}?")),
    (rf"{_AT}(?:can|could|would|will) you (?:please |kindly )?(?={_ORDER}){_REST}(?:\?+|$)",
     ("{1}.", "just {1}.", "why don't you {1}?")),
    (rf"{_AT}why (?:don't|can't|won't) you (?:just )?(?={_ORDER})", ("could you ", "could you please ")),
    (rf"{_AT}(?:can|could|will|would) you (?:please )?(?={_ORDER})", ("could you please ", "can you ")),
    (r"\bi want(?= to | $DET )", ("I would like",)),
    (r"\bi(?: would|'d) like(?= to | $DET )", ("I want",)),
    (rf"{_AT}(why|what|who|where|how)(?= (?:do|did|does|is|are|was|were|would)\b)", ("{1} on earth", "may I ask, {1}")),
    (r"(?<=why|who|how) (?:the hell|the heck|on earth)\b|(?<=what) (?:the hell|the heck|on earth)(?= \w)", ("",)),
    (r"(?<=\bdo you )really |(?<=\bdid you )even |(?<=\bcould you )(?:possibly|perhaps) ", ("",)),
    (r"(?<=\bthe )damn |(?<=your )damn |(?<=\byou )(?:please|kindly) |,? please(?=[.!?]|$)", ("",)),
    (rf"{_AT}(?:{_GREETING}[,.!]|(?:seriously|look|honestly|obviously),|please,?|kindly) (?=\w)", ("",)),
    (rf"{_AT}(?:i'm )?sorry(?: to bother you)?, (?:but (?=\w)|(?=(?:can|could|would) you ))", ("",)),
    (rf"(?<=[.!?]) {_THANKS}(?: in advance)?[.!]*$|, {_THANKS}(?=[.!]*$)| :\)$", ("",)),
    (r"(?<=\w)\?$", ("??",)),
    (r"(?<=[a-z]{2})\.$", ("!",)),
    (r"(?<=\w)(?:([?.])[?!]+|!+)$", ("{1}",)),
)  # fmt: skip
_ADDRESSED = rf"^(?:{_GREETING}|dear|sorry|i'm sorry|seriously|look|yo|{_THANKS})\b"


def _spliced(text: str, start: int, end: int, new: str) -> str:
    """With the capital moved to whatever now opens the sentence."""
    head, old, rest = text[:start], text[start:end], text[end:]
    if not (re.search(r"(?:^|[.!?] )$", head) and text[start : start + 1].isupper()):
        return head + new + rest
    opening = new + (rest if old else _lowered(rest))
    return head + opening[:1].upper() + opening[1:]


def _lowered(text: str) -> str:
    return text[:1].lower() + text[1:] if pattern(_ORDER).match(folded(text)) else uncased(text, sentences=1)


def _closed(text: str, closing: str) -> str:
    return f"{text} {closing.capitalize()}." if text[-1] in ".!?" else f"{text}, {closing}"


def changes(text: str) -> Iterator[tuple[str, float]]:
    """`text` with one change of tone, in each way that fits it, and the price."""
    low, mood = folded(text), mood_of(text)
    for source, forms in _CHANGES:
        for at in pattern(source).finditer(low):
            group = _lowered(text[at.start(1) : at.end(1)]) if at.lastindex else "."
            for form in forms:
                price = _ADDITION if any(added in form for added in _ADDED) else _RECAST
                yield _spliced(text, *at.span(), form.replace("{1}", group)), price
    asks = bool(pattern(_ASKS).search(low))
    if not pattern(_ADDRESSED).match(low) and mood != "grave":
        leads = {"hi, ": 1.5, "look, ": 1.5, "seriously, ": 1.5 * asks}  # in additions; 0 does not fit
        leads["sorry, but "] = 1 if mood == "bad" else 3 * (mood != "good")
        yield from ((_spliced(text, 0, 0, lead), times * _ADDITION) for lead, times in leads.items() if times)
    if asks and not re.search(r"\bthank|why don't|the hell|on earth", low) and re.search(r"[\w.!?]$", text):
        yield from ((_closed(text, closing), _ADDITION) for closing in ("thanks", "thank you"))


def _asides(dial: Dial) -> list[str]:
    """The words of a dial that may be set off by a comma."""
    assert dial.ruler
    words = list(dial.ruler.cues)
    if isinstance(dial.ruler, Phrases):  # `changes` knows better where a greeting or thanks fits
        words = [word for word in dial.ruler.asides if not pattern(_ADDRESSED).match(word)]
    return [word for word in words[:_MOST_ASIDES] if not filters.is_unsafe(word, profanity=False)]


def _with_asides(text: str, asides: Mapping[str, bool]) -> Iterator[str]:
    """One taken away, or put before the text, or if it maps to True after the last clause."""
    for word, closes in asides.items():
        said = re.escape(word.lower())
        if at := re.search(rf"^{said}[,!] (?=\w)|, {said}(?=[,.!?]|$)", folded(text)):
            yield _spliced(text, *at.span(), "")
        elif not re.search(rf"\b{said}\b", folded(text)) and mood_of(text) != "grave":
            if not pattern(_ADDRESSED).match(folded(text)):
                yield _spliced(text, 0, 0, f"{word}, ")
            if closes and (end := re.search(r"(?<=[\w}])[.!?]*$", text)):
                yield _spliced(text, end.start(), end.start(), f", {word}")


def _gaps(texts: list[str], dials: Sequence[Dial], request: Register) -> np.ndarray:
    """How far each text lies from the levels asked for, in levels: from the middle of one, if the dial is a score."""
    gaps = np.zeros(len(texts))
    for dial in dials:
        assert dial.ruler
        edges, level = dial.ruler.edges, request.get(dial.name) or 0
        raw = dial.ruler.raw(texts)
        if dial.rate_edges:
            gaps += np.abs(np.searchsorted(edges, raw, side="right") - level)
        else:
            gaps += np.abs(np.interp(raw, (0, *edges, 1), np.arange(dial.levels + 1)) - level - 0.5)
    return gaps


def toned(
    choices: list[Choice], source: str, request: Register, annotator: Annotator, check: MeaningCheck | None
) -> list[Choice]:
    """Choices made from the cheapest of `choices`, by changes that each come nearer to the own dials asked for."""
    dials = [dial for dial in annotator.dials if dial.ruler and request.get(dial.name) is not None]
    if not dials:
        return []
    asides = {word: bool(dial.rate_edges) for dial in dials for word in _asides(dial)} if check else {}
    if request.slang is None and request.formal is None:  # who asks only for a tone expects the other words to stay
        choices = [choice._replace(price=0) if choice.meaning is None else choice for choice in choices]
    front = list({choice.text: choice for choice in sorted(choices, key=lambda choice: -choice.price)}.values())
    seen, found, doubtful = {choice.text for choice in front}, list(front), set[str]()
    for _ in range(_STEPS):
        gaps = _gaps([choice.text for choice in front], dials, request)
        ranked = sorted(zip(front, gaps, strict=True), key=lambda pair: pair[0].price + pair[1])
        front = []
        for choice, gap in [pair for pair in ranked if pair[1]][:_WIDTH]:
            safe = dict(changes(choice.text))
            prices = dict.fromkeys(_with_asides(choice.text, asides), _ASIDE) | safe
            texts = [text for text in prices if text not in seen]
            left = _gaps(texts, dials, request) if texts else np.zeros(0)
            nearer = [at for at in np.argsort(left, kind="stable") if left[at] <= gap - _LEAST_GAIN]
            for text in (texts[at] for at in sorted(nearer, key=lambda at: left[at] + prices[texts[at]])[:3]):
                front.append(choice._replace(text=text, price=choice.price + prices[text]))
                seen.add(text)
                if text not in safe or choice.text in doubtful:
                    doubtful.add(text)
        found += front
        if not front:
            break
    if check and doubtful:
        findings = dict(zip(sorted(doubtful), check.judge([(source, text) for text in sorted(doubtful)]), strict=True))
        found = [
            choice._replace(meaning=findings[choice.text].score) if choice.text in findings else choice
            for choice in found
            if choice.text not in findings or not findings[choice.text].fault
        ]
    return found


def wish(dial: Dial, level: int) -> str:
    """A level of an own dial, in words for a model that follows instructions."""
    assert dial.ruler
    cues = dial.ruler.cues
    raising, lowering = (", ".join([cue for cue in cues if sign * cues[cue] > 0][:12]) for sign in (1, -1))
    if dial.rate_edges:
        return f"{level or 'none'} of these words or phrases ({raising})"
    scale = f"on a scale of 0 to {dial.levels - 1}, which rises with wording like ({raising})"
    return f'"{dial.name}" at {level} {scale} and falls with wording like ({lowering})'
