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
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.mood import mood_of
from regdial.rewriting.spelling import lower_first_capital
from regdial.rewriting.swaps import fold_and_mask
from regdial.rewriting.tables import pattern

_STEPS = 5  # changes to one text
_BEAM_WIDTH = 5  # texts that are changed further at each step
_BRANCHES = 3  # changes that are kept for each of them
# Prices, where one level off costs 1. A recast that helps is a gain, or "Fix it. Thanks." would pass for polite.
_RECAST_PRICE = -0.1
_ADDITION_PRICE = 0.15
_ASIDE_PRICE = 0.3
_ADDED = ("why don't", "on earth", "may I ask", "??", "!")  # forms that are priced as additions
_LEAST_GAIN = 0.1  # levels; a change that brings less is the dial's noise
_MOST_ASIDES = 8
_MOST_CUES = 12  # of each direction, in the description of a level

_AT = r"(?:^|(?<=[.!?] ))"  # the start of a sentence
_ORDER = (
    "(?:send|give|tell|show|bring|fix|stop|remove|delete|add|put|explain|let|keep|leave|wait|try|take|make|get|read|"
    "move|pay|call|check|close|open|update|review|sign|submit|finish|restart|use|look|help|ask|go|come|be|turn) "
    "(?=(?:$DET|me|us|it|them|him|her|to|for|at|up|out|off|back|in|on|here|there|why|what|how|quiet|\\w+ing)\\b)"
)
_REST = r"([^.!?]*[\w}])"  # of the sentence
_ASKS = rf"\?|\bplease\b|{_AT}{_ORDER}"
_GREETING = "(?:hi|hello|hey)(?: there)?"
_THANKS = "(?:many thanks|thanks|thank you)(?: (?:a lot|so much|very much))?"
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


def _splice(text: str, start: int, end: int, new: str) -> str:
    """Put `new` in place of a span, and move the capital to whatever now opens the sentence."""
    head = text[:start]
    rest = text[end:]
    opens_with_capital = re.search(r"(?:^|[.!?] )$", head) and text[start : start + 1].isupper()
    if not opens_with_capital:
        return head + new + rest
    if start == end:
        rest = _lower_opening(rest)
    sentence = new + rest
    return head + sentence[:1].upper() + sentence[1:]


def _lower_opening(text: str) -> str:
    if pattern(_ORDER).match(fold_and_mask(text)):
        return text[:1].lower() + text[1:]
    return lower_first_capital(text)


def _recast(text: str) -> Iterator[tuple[str, float]]:
    for source, forms in _CHANGES:
        for found in pattern(source).finditer(fold_and_mask(text)):
            group = _lower_opening(text[found.start(1) : found.end(1)]) if found.lastindex else "."
            for form in forms:
                price = _ADDITION_PRICE if any(added in form for added in _ADDED) else _RECAST_PRICE
                yield _splice(text, *found.span(), form.replace("{1}", group)), price


def _add_opening(text: str, is_request: bool) -> Iterator[tuple[str, float]]:
    mood = mood_of(text)
    if mood == "grave" or pattern(_ADDRESSED).match(fold_and_mask(text)):
        return
    weights = {"hi, ": 1.5, "look, ": 1.5}
    if is_request:
        weights["seriously, "] = 1.5
    if mood != "good":
        weights["sorry, but "] = 1 if mood == "bad" else 3
    for opening, weight in weights.items():
        yield _splice(text, 0, 0, opening), weight * _ADDITION_PRICE


def _add_thanks(text: str) -> Iterator[tuple[str, float]]:
    if re.search(r"\bthank|why don't|the hell|on earth", fold_and_mask(text)):
        return
    for thanks in ("thanks", "thank you"):
        if text.endswith((".", "!", "?")):
            yield f"{text} {thanks.capitalize()}.", _ADDITION_PRICE
        elif re.search(r"\w$", text):
            yield f"{text}, {thanks}", _ADDITION_PRICE


def change_tone(text: str) -> Iterator[tuple[str, float]]:
    """Yield `text` with one change of tone, in each way that fits it, and the price of that change."""
    is_request = bool(pattern(_ASKS).search(fold_and_mask(text)))
    yield from _recast(text)
    yield from _add_opening(text, is_request)
    if is_request:
        yield from _add_thanks(text)


def _list_asides(dial: Dial) -> list[str]:
    """List the words of a dial that may be set off by a comma."""
    assert dial.ruler
    words = list(dial.ruler.cues)
    if isinstance(dial.ruler, Phrases):  # `change_tone` knows better where a greeting or thanks fits
        words = [word for word in dial.ruler.asides if not pattern(_ADDRESSED).match(word)]
    return [word for word in words[:_MOST_ASIDES] if not filters.is_unsafe(word, profanity=False)]


def _change_asides(text: str, asides: Mapping[str, bool]) -> Iterator[str]:
    """Yield `text` with one aside taken away or put first. One that maps to True may also follow the last clause."""
    masked = fold_and_mask(text)
    ending = re.search(r"(?<=[\w}])[.!?]*$", text)
    for word, may_close in asides.items():
        escaped = re.escape(word.lower())
        if found := re.search(rf"^{escaped}[,!] (?=\w)|, {escaped}(?=[,.!?]|$)", masked):
            yield _splice(text, *found.span(), "")
        elif not re.search(rf"\b{escaped}\b", masked) and mood_of(text) != "grave":
            if not pattern(_ADDRESSED).match(masked):
                yield _splice(text, 0, 0, f"{word}, ")
            if may_close and ending:
                yield _splice(text, ending.start(), ending.start(), f", {word}")


class _Search:
    """A beam search for changes of tone that bring a text nearer to the levels of the user's own dials."""

    def __init__(self, dials: Sequence[Dial], request: Register, asides: Mapping[str, bool]) -> None:
        self.dials = dials
        self.request = request
        self.asides = asides
        self.seen: set[str] = set()
        self.needs_check: set[str] = set()  # the texts in which an aside was changed

    def run(self, beam: list[Choice]) -> list[Choice]:
        """Give the choices of `beam` and all that were made from them."""
        self.seen.update(choice.text for choice in beam)
        found = list(beam)
        for _ in range(_STEPS):
            gaps = self._measure_gaps([choice.text for choice in beam])
            off_target = [(choice, gap) for choice, gap in zip(beam, gaps, strict=True) if gap]
            off_target.sort(key=lambda pair: pair[0].price + pair[1])
            beam = [nearer for choice, gap in off_target[:_BEAM_WIDTH] for nearer in self._improve(choice, gap)]
            if not beam:
                break
            found += beam
        return found

    def _improve(self, choice: Choice, gap: float) -> list[Choice]:
        """Make the best few choices that are one change away from `choice` and nearer to the levels."""
        safe_prices = dict(change_tone(choice.text))
        prices = dict.fromkeys(_change_asides(choice.text, self.asides), _ASIDE_PRICE) | safe_prices
        texts = [text for text in prices if text not in self.seen]
        if not texts:
            return []
        gaps = dict(zip(texts, self._measure_gaps(texts), strict=True))
        nearer = [text for text in texts if gaps[text] <= gap - _LEAST_GAIN]
        nearer.sort(key=lambda text: (gaps[text] + prices[text], gaps[text]))
        best = nearer[:_BRANCHES]
        self.seen.update(best)
        self.needs_check.update(text for text in best if text not in safe_prices or choice.text in self.needs_check)
        return [choice._replace(text=text, price=choice.price + prices[text]) for text in best]

    def _measure_gaps(self, texts: list[str]) -> np.ndarray:
        """Measure how many levels off each text is. If a dial is a score, count from the middle of its level."""
        gaps = np.zeros(len(texts))
        for dial in self.dials:
            assert dial.ruler
            edges = dial.ruler.edges
            level = self.request.get(dial.name) or 0
            raw = dial.ruler.raw(texts)
            if dial.rate_edges:
                gaps += np.abs(np.searchsorted(edges, raw, side="right") - level)
            else:
                position = np.interp(raw, (0, *edges, 1), np.arange(dial.levels + 1))
                gaps += np.abs(position - level - 0.5)
        return gaps


def _keep_faithful(choices: list[Choice], texts: list[str], source: str, check: MeaningCheck) -> list[Choice]:
    """Check the meaning of `texts`, and drop the choices that fail."""
    verdicts = dict(zip(texts, check.judge([(source, text) for text in texts]), strict=True))
    kept = []
    for choice in choices:
        verdict = verdicts.get(choice.text)
        if verdict is None:
            kept.append(choice)
        elif not verdict.fault:
            kept.append(choice._replace(meaning=verdict.score))
    return kept


def vary_tone(
    choices: list[Choice], source: str, request: Register, annotator: Annotator, check: MeaningCheck | None
) -> list[Choice]:
    """Make choices from the cheapest of `choices`, by changes that each come nearer to the own dials asked for."""
    dials = [dial for dial in annotator.dials if dial.ruler and request.get(dial.name) is not None]
    if not dials:
        return []
    asides = {word: bool(dial.rate_edges) for dial in dials for word in _list_asides(dial)} if check else {}
    if request.slang is None and request.formal is None:  # who asks only for a tone expects the other words to stay
        choices = [choice._replace(price=0) if choice.meaning is None else choice for choice in choices]
    cheapest = {choice.text: choice for choice in sorted(choices, key=lambda choice: -choice.price)}
    search = _Search(dials, request, asides)
    found = search.run(list(cheapest.values()))
    if check and search.needs_check:
        return _keep_faithful(found, sorted(search.needs_check), source, check)
    return found


def describe_level(dial: Dial, level: int) -> str:
    """Put a level of an own dial in words, for a model that follows instructions."""
    assert dial.ruler
    cues = dial.ruler.cues
    raising = ", ".join([cue for cue in cues if cues[cue] > 0][:_MOST_CUES])
    lowering = ", ".join([cue for cue in cues if cues[cue] < 0][:_MOST_CUES])
    if dial.rate_edges:
        return f"{level or 'none'} of these words or phrases ({raising})"
    scale = f"on a scale of 0 to {dial.levels - 1}, which rises with wording like ({raising})"
    return f'"{dial.name}" at {level} {scale} and falls with wording like ({lowering})'
