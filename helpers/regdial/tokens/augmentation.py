"""Move a text towards a register by swapping and adding words, letters and emoji. The edits know no grammar."""

import math
import re
from bisect import bisect_right
from random import Random
from typing import NamedTuple

import numpy as np

from regdial.corpus.packaged_data import word_lists
from regdial.dials.annotator import Annotator
from regdial.dials.register import MIN_TOKENS, Register
from regdial.dials.rulers import Phrases
from regdial.dials.words import emoji_pattern, token_pattern

FEWEST_LONG_TOKENS = 51  # the shortest text that can have emoji 1
MOST_LONG_TOKENS = 70  # the longest text that is worth spending on it
_ASIDES_TRIED = 8  # of a fitted dial, on one text
_DIAL_OF_SWAPS = {"abbrev swaps": "abbrev", "slang swaps": "slang", "faint slang swaps": "slang", "stretched": "elong"}
_DIAL_OF_TERMS = {"abbrev": "abbrev", "slang": "slang", "faint slang": "slang"}
_SENTENCE_END = re.compile(r"(?<=[a-z]{2}[.!?]) +")
_OPENING = re.compile(  # only before words that are never names, so that they can lose their capital
    r"(?:^|(?<=[a-z]{2}[.!?] )|(?<=\|> ))(?:i|im|it|its|the|this|that|there|these|we|you|they|he|she|my|our|your"
    r"|in|if|a|why|what|how|who|when|where|not|no|just|is|are|do|did|can|all|some|people|one|now|me)\b",
    re.I,
)
_CLOSING = re.compile(r"(?<=[A-Za-z]{2})(?=[.!?,]+(?:\s|$)|$| ?[\U0001f300-\U0001faff])")
_LAST_LETTER = re.compile(r"(?<=[a-z]{2})[aeoyswnm](?=[.!?,]|$| [\U0001f300-\U0001faff])")
_EMOJI_PLACE = re.compile(r"(?<=[a-z]{2}[.!?])(?=\s)|$")

_Edit = tuple[int, int, str]  # the start and end of a span, and its new text


class _Swaps(NamedTuple):
    pattern: re.Pattern[str]  # matches any of the plain phrases
    replacements: dict[str, list[str]]


def _usable_phrases(annotator: Annotator, phrases: list[str], dial: str) -> list[str]:
    """Keep the phrases that the annotator counts towards `dial`, unless they are out of fashion."""
    usable = []
    for phrase in dict.fromkeys(phrases):
        measured = annotator.measure(f"ngl {phrase}")  # "ngl" makes ambiguous ones, such as r and n, count
        in_phrase = [span for span in measured.evidence if span.start > 0]  # the span at 0 is that of "ngl" itself
        counts = any(span.dial == dial for span in in_phrase)
        if counts and all(term.status != "dead" for term in measured.terms.values()):
            usable.append(phrase)
    return usable


def _load_swaps(annotator: Annotator, entries: list[str], dial: str) -> _Swaps:
    """Read entries of the form `plain=one|another`."""
    replacements = {}
    for entry in entries:
        plain, others = entry.split("=")
        if usable := _usable_phrases(annotator, others.split("|"), dial):
            replacements[plain] = usable
    longest_first = sorted(replacements, key=len, reverse=True)
    any_phrase = "|".join(map(re.escape, longest_first)) or "(?!)"
    return _Swaps(re.compile(rf"(?<![\w'’#|/-])(?:{any_phrase})(?![\w'’/-])", re.I | re.A), replacements)


def _apply_edits(text: str, edits: list[_Edit], count: int) -> str:
    """Apply the first `count` edits that each bring something new at a place of their own."""
    chosen: dict[int, tuple[int, str]] = {}
    for start, end, new in edits:
        if len(chosen) < count and all(new != other for _, other in chosen.values()):
            chosen.setdefault(start, (end, new))
    for start, (end, new) in sorted(chosen.items(), reverse=True):
        text = text[:start] + new + text[end:]
    return text


class Augmenter:
    """Moves a text towards a register. `emoji` is the stock that a text without any of its own draws from."""

    def __init__(self, annotator: Annotator, emoji: list[str], seed: int = 0) -> None:
        self._rng = Random(seed)
        self._emoji = emoji or ["🙂"]
        self.rates = {dial.name: dial.rate_edges for dial in annotator.dials if dial.rate_edges}  # what it can raise
        self.scores = {dial.name: dial.ruler for dial in annotator.dials if isinstance(dial.ruler, Phrases)}

        lists = word_lists("rewrites")
        self._swaps = {name: _load_swaps(annotator, lists[name], dial) for name, dial in _DIAL_OF_SWAPS.items()}
        self._own_words = {
            dial.name: list(dial.ruler.cues) for dial in annotator.dials if dial.ruler and dial.rate_edges
        }
        self._openers = dict(self._own_words)
        self._closers = dict(self._own_words)
        for kind, dial in _DIAL_OF_TERMS.items():
            self._openers[kind] = _usable_phrases(annotator, lists[f"{kind} openers"], dial)
            self._closers[kind] = _usable_phrases(annotator, lists[f"{kind} closers"], dial)

    def towards(self, text: str, register: Register, hits: dict[str, float] | None = None) -> str:
        """Add enough to `text` to reach each level that `register` sets. `hits` is what it holds already."""
        tokens = len(token_pattern().findall(text))
        missing = self._missing_hits(register, tokens, hits or {})
        if "slang" in missing and register.slang == 1 and tokens < FEWEST_LONG_TOKENS:
            # In so few tokens, only an ambiguous term is faint enough.
            text = self._add_terms(text, "faint slang", missing.pop("slang"))
        for dial in ("slang", "abbrev", *self._own_words):
            if missing.get(dial, 0) > 0:
                text = self._add_terms(text, dial, missing[dial])
        if missing.get("elong", 0) > 0:
            text = self._stretch(text, missing["elong"])
        for dial, level in register.items():
            if dial in self.scores:
                text = self._add_aside(text, self.scores[dial], level)
        if "emoji" in missing:
            text = self.with_emoji(text, missing["emoji"])
        return text

    def with_emoji(self, text: str, count: int) -> str:
        """Give `text` exactly `count` emoji, its own if it has any, each at the end of a sentence."""
        stock = emoji_pattern().findall(text) or self._rng.choices(self._emoji, k=2)
        text = emoji_pattern().sub(" ", text)
        text = re.sub(r" +(?=[ .,!?])", "", text).strip()
        places = [match.end() for match in _EMOJI_PLACE.finditer(text)]
        drawn = self._rng.choices(places, k=count)
        for place in sorted(set(drawn), reverse=True):
            emoji = "".join(self._rng.choices(stock, k=drawn.count(place)))
            text = f"{text[:place]} {emoji}{text[place:]}"
        return text

    def _missing_hits(self, register: Register, tokens: int, hits: dict[str, float]) -> dict[str, int]:
        """Count the hits that a text lacks for each rate that `register` sets."""
        missing = {}
        for dial, level in register.items():
            if dial in self.rates:
                edge = (0, *self.rates[dial])[level]
                tokens_after_edits = max(tokens + 2 * level, MIN_TOKENS)
                missing[dial] = math.ceil(edge * tokens_after_edits / 100 - hits.get(dial, 0))
        return missing

    def _shuffle(self, edits: list[_Edit]) -> list[_Edit]:
        return self._rng.sample(edits, len(edits))

    def _find_swaps(self, text: str, name: str) -> list[_Edit]:
        pattern, replacements = self._swaps[name]
        edits = []
        for match in pattern.finditer(text):
            new = self._rng.choice(replacements[match[0].lower()])
            edits.append((*match.span(), new.capitalize() if match[0].istitle() else new))
        return self._shuffle(edits)

    def _add_terms(self, text: str, kind: str, count: int) -> str:
        """Swap terms in, or insert them where a clause opens or closes. A swap is twice as likely as an insertion."""
        insertions = []
        if closers := self._closers[kind]:
            insertions += [(*match.span(), f" {self._rng.choice(closers)}") for match in _CLOSING.finditer(text)]
        if openers := self._openers[kind]:
            for match in _OPENING.finditer(text):
                word = match[0]
                opener = self._rng.choice(openers)
                if word[0].isupper():
                    opener = opener.capitalize()
                insertions.append((*match.span(), f"{opener} {word if word == 'I' else word.lower()}"))
        swaps = [] if kind in self._own_words else self._find_swaps(text, f"{kind} swaps")
        return _apply_edits(text, self._shuffle(2 * swaps + insertions), count)

    def _stretch(self, text: str, count: int) -> str:
        """Stretch listed words first, and then the last letters of clauses."""
        endings = [(*match.span(), match[0] * self._rng.randint(3, 4)) for match in _LAST_LETTER.finditer(text)]
        return _apply_edits(text, self._find_swaps(text, "stretched") + self._shuffle(endings), count)

    def _add_aside(self, text: str, ruler: Phrases, level: int) -> str:
        """Open `text` with one of a fitted dial's asides, if it lacks `level` and one that is tried brings it there."""
        rest = text
        first_word = re.match(r"(?!I\b)[A-Z][a-z']*", text)
        if first_word and first_word[0].lower() in ruler.weights:  # a word that the ruler knows is no name
            rest = first_word[0].lower() + text[first_word.end() :]
        asides = self._rng.sample(ruler.asides, min(len(ruler.asides), _ASIDES_TRIED))
        if text[:1].isupper():
            asides = [aside.capitalize() for aside in asides]
        for candidate in [text, *(f"{aside}, {rest}" for aside in asides)]:
            if bisect_right(ruler.edges, ruler.raw([candidate])[0]) == level:
                return candidate
        return text


def excerpt(text: str, tokens: int, start: float) -> str:
    """Take as many whole sentences as fit in `tokens`, and at least one, from `start` (0 to 1) of the way in."""
    sentences = _SENTENCE_END.split(text[:2000])
    sentences = sentences[int(start * len(sentences)) :]
    lengths = np.cumsum([len(token_pattern().findall(sentence)) for sentence in sentences[:8]])
    fitting = int(np.count_nonzero(lengths <= tokens))
    return " ".join(sentences[: max(1, fitting)])
