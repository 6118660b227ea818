"""Safe edits that add abbreviations, slang, stretched letters or emoji. Each adds fewer than asked if no more fit."""

import re
from collections.abc import Iterator
from zlib import crc32

from regdial.rewriting.mood import mood_of
from regdial.rewriting.spelling import find_decorations, is_sentence, lower_first_capital, unstretch
from regdial.rewriting.swaps import Edit, apply_edits, best_edits, find_swaps, fold_and_mask
from regdial.rewriting.tables import look_up, pattern

_ENDING = re.compile(r"[\s.!?\u200d\ufe0f\u2600-\U0001faff]*$")  # closing marks and emoji
_MOST_SLANG = 3
_MOST_TOPICS = 2
_FESTIVE = "🎉🎂👋🏆"


def _shuffle_for(text: str, options: list[str]) -> list[str]:
    """Order the options by the text's letters, so that no option becomes a habit and a text always gets the same."""
    letters = re.sub("[^a-z]", "", text.lower())
    return sorted(options, key=lambda option: crc32(f"{option}{letters}".encode()) % 1009)


def add_abbreviations(text: str, count: int) -> str:
    edits = best_edits(find_swaps(text, "shortenings"), count)
    shortened = apply_edits(text, edits)
    return shortened if len(edits) == count else _add_aside(shortened)


def _add_aside(text: str) -> str:
    """Mark a single sentence that gives an opinion with "tbh" or the like, and a notice with "fyi" or "btw"."""
    masked = fold_and_mask(text)
    body = _ENDING.sub("", masked, count=1)
    if (
        not is_sentence(text)
        or "?" in masked
        or re.search(r"[.!?:;] |\W$", body)
        or pattern("$NO_ASIDE").search(masked)
    ):
        return text
    if pattern("$OPINION").match(masked):
        aside = _shuffle_for(text, ["tbh", "ngl"])[0]
        return f"{text[: len(body)]} {aside}{text[len(body) :]}"
    if not pattern("$NOTICE").match(masked):
        return text
    aside = _shuffle_for(text, ["fyi", "btw"])[0]
    if text[0].isupper():
        aside = aside.upper()
    return f"{aside} {lower_first_capital(text)}"


def add_slang(text: str, count: int) -> str:
    """Swap words for their slang. Nothing is put before or after the text."""
    return apply_edits(text, best_edits(find_swaps(text, "slang to add"), min(count, _MOST_SLANG)))


def add_stretches(text: str, count: int) -> str:
    edits = best_edits(find_swaps(text, "stretches"), count)
    text = apply_edits(text, edits)
    if mood_of(text) == "bad":
        return text
    return apply_edits(text, best_edits(_find_drawls(text), count - len(edits)))


def _find_drawls(text: str) -> Iterator[Edit]:
    """Yield edits that draw out the last word of a clause, as in "todayyy". The last in the text ranks first."""
    for word in pattern(r"(?<!\S)$DRAWLED(?=[.,!?]|$| [^\w{\"])").finditer(fold_and_mask(text)):
        written = text[word.start() : word.end()]
        stretched = written + written[-1] * 2
        if written.islower() and unstretch(stretched) == written:
            yield Edit(*word.span(), stretched, -word.start())


def _fitting_emoji(text: str, insist: bool) -> list[str]:
    """List the emoji that suit the text's mood or subject, the best first."""
    mood = mood_of(text)
    masked = fold_and_mask(text)
    topics = [edit.new for edit in best_edits(find_swaps(text.lower(), "topic emoji"), _MOST_TOPICS)]
    if mood != "good":
        topics = [emoji for emoji in topics if emoji not in _FESTIVE]
    if mood != "neutral":
        moods = _shuffle_for(text, look_up("mood emoji", mood).split())
        return moods if mood == "bad" else [moods[0], *topics, *moods[1:]]
    if pattern("$AWKWARD").search(masked):
        kind = "awkward"
    elif pattern("$NOTICE").match(masked):
        kind = "notice"
    elif insist:
        kind = "doubtful" if pattern("$NEGATION|$SWEARING").search(masked) else "neutral"
    else:
        return topics
    return topics + _shuffle_for(text, look_up("mood emoji", kind).split())


def add_emoji(text: str, count: int, insist: bool) -> str:
    """Repeat the text's own last emoji, or add ones that suit it. With `insist`, a bland one will do."""
    own = max(find_decorations(text), default=None)
    if own and not text[own.start].isascii():
        return text[: own.end] + text[own.start : own.end] * count + text[own.end :]
    fitting = [emoji for emoji in dict.fromkeys(_fitting_emoji(text, insist)) if emoji not in text]
    return f"{text} {''.join(fitting[:count])}" if fitting else text
