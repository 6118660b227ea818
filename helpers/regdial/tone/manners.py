"""How loud and how rude a text is. Both go by its wording, so a polite insult passes."""

import re
import tomllib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from regdial.corpus.packaged_data import word_lists
from regdial.reading.names import ordinary_words
from regdial.rewriting.hiding import OPAQUE

_YOU_ARE = "(?:you|u)(?: all| guys| people| lot)?(?:'?re| are| r)"
_CAPITALS = re.compile(r"(?<![\w$#@/.-])[A-Z][A-Z'’]+(?![\w/-])")
_EXCLAMATIONS = re.compile(r"[!?]*![!?]*")
_LEAST_SHOUTED_FREQUENCY = 2e-5  # a rarer word in capitals is taken for initials
_INITIALS = {"usa", "tv", "uk", "eu", "pm", "am", "ok", "pc", "id", "us", "it", "un", "la", "dc", "bbc", "fbi", "nfl"}
_INITIALS |= {"nba", "ceo", "dna", "lol", "dvd", "cd", "ai", "ny", "dr", "mr", "st", "ii", "iii", "who", "nasa"}
_ATTACK_POINTS = 7
_SLUR_POINTS = 4  # fewer, or a room that uses one among friends would pass every attack


class Lapse(NamedTuple):
    """A span of the text, and the points that it adds."""

    start: int
    end: int
    points: float


@cache
def _rude_patterns() -> list[tuple[re.Pattern[str], int]]:
    listed = tomllib.loads(Path(__file__).with_name("manners.toml").read_text(encoding="utf-8"))
    safety = word_lists("safety")
    attacks = [pattern.replace("YOU", _YOU_ARE) for pattern in listed["attacks"]]
    slurs = [term.replace("*", r"\w*") + "s?" for term in safety["slur"]]
    swearing = [term.replace("*", r"\w*") + "s?" for term in safety["profanity"]]
    groups = [
        (attacks, _ATTACK_POINTS),
        (slurs, _SLUR_POINTS),
        (listed["mild"], 1),
        (swearing, 2),
        (listed["insults"], 1),
    ]
    return [(re.compile(rf"\b(?:{'|'.join(patterns)})(?!\w)", re.IGNORECASE), points) for patterns, points in groups]


def find_rudeness(text: str) -> list[Lapse]:
    """Find the attacks on the reader, the swearing and the insults."""
    text = text.replace("’", "'")
    for phrase in word_lists("safety")["innocent"]:
        if phrase in text.lower():
            text = re.sub(re.escape(phrase), " " * len(phrase), text, flags=re.IGNORECASE)
    lapses: list[Lapse] = []
    for pattern, points in _rude_patterns():
        for found in pattern.finditer(text):
            if not any(lapse.start <= found.start() < lapse.end for lapse in lapses):
                lapses.append(Lapse(*found.span(), points))
    return sorted(lapses)


def _is_shouted(word: str) -> bool:
    word = word.lower().replace("’", "'")
    return word not in _INITIALS and ordinary_words().get(word, 0) >= _LEAST_SHOUTED_FREQUENCY


def find_shouting(text: str) -> list[Lapse]:
    """Find the everyday words in capitals, and the exclamation marks. A single mark counts for little."""
    if "!" not in text and not _CAPITALS.search(text):
        return []
    text = OPAQUE.sub(lambda found: " " * len(found[0]), text)
    lapses = [Lapse(*word.span(), 1) for word in _CAPITALS.finditer(text) if _is_shouted(word[0])]
    lapses += [Lapse(*marks.span(), min(len(marks[0]), 3) - 0.5) for marks in _EXCLAMATIONS.finditer(text)]
    return sorted(lapses)


def total_points(lapses: list[Lapse]) -> float:
    return sum(lapse.points for lapse in lapses)
