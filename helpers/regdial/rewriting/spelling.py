"""Safe edits that need no table of swaps: stretched letters, emoji, capitals and closing marks."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import product

from wordfreq import word_frequency

from regdial.dials.words import classify_token, emoji_pattern
from regdial.reading.names import common_names
from regdial.rewriting.swaps import (
    LOOK_BACK,
    MASK,
    Edit,
    apply_edits,
    apply_tables,
    find_swaps,
    find_words,
    fold_and_mask,
    is_name,
    opens_sentence,
)
from regdial.rewriting.tables import look_up, pattern

_FIRST_WORD = re.compile(r"(?:^\W*|[.!?]\s+)([A-Za-z][A-Za-z'’]*+)(?![\w&/-]|\.\w)")
_RUN = re.compile(r"([a-z])\1\1+", re.IGNORECASE)
_EMOTICON = re.compile(r"(?<!\S)(?:[:;]'?-?[()DPp]+|<3|xD|XD|\^_\^|-_-)(?!\S)")
_KEYCAP = "\u20e3"
_MOST_RUNS = 4  # in one word
_KNOWN_WORD = 5e-7  # the least frequency of a word that is not taken for a name
_COMMON_WORD = 1e-5
_CLEAR_LEAD = 5  # how many times as common as any other reading a stretched word's reading must be


def _readings(word: str) -> list[str]:
    """List the spellings that a stretched word may stand for, the commonest first."""
    pieces = _RUN.split(word)  # every second piece is a letter that ran
    if len(pieces) // 2 > _MOST_RUNS:
        return []
    options = [(piece, piece * 2) if index % 2 else (piece,) for index, piece in enumerate(pieces)]
    spellings = ["".join(option) for option in product(*options)]
    return sorted(spellings, key=lambda spelling: -word_frequency(spelling, "en"))


@lru_cache(maxsize=4096)
def unstretch(word: str) -> str | None:
    """Give the word that a stretched one stands for, or None if that is in doubt, as with "looose"."""
    readings = _readings(word)
    if len(readings) < 2:
        return None
    listed = look_up("stretched words", readings[0].lower())
    for reading in readings:
        if reading.lower() == listed:
            return reading
    best, second = (word_frequency(reading, "en") for reading in readings[:2])
    least = _COMMON_WORD if word.isupper() else _KNOWN_WORD
    if len(readings[0]) < 2 or best < least or best < _CLEAR_LEAD * second:
        return None
    return readings[0]


def _is_name_with_run(text: str, start: int, word: str) -> bool:
    """Tell a name such as WWIII, AAAS or PPPoE from a stretched word."""
    if pattern("$NUMBERED_NAME").fullmatch(word.lower()):
        return True
    if word.isupper():
        return bool(_RUN.match(word))
    if word.istitle():
        return not opens_sentence(text, start)
    return not word.islower()


def find_stretches(text: str) -> Iterator[Edit]:
    """Yield an edit that undoes each stretched word."""
    if not _RUN.search(text):
        return
    for start, key in find_words(text):
        end = start + len(key)
        word = text[start:end]
        if not classify_token(key).runs or _is_name_with_run(text, start, word):
            continue
        short = unstretch(word)
        if short and short.lower() == "good" and pattern("$BEFORE_GOD").search(text[:start].lower()):
            short = short[:2] + short[3:]
        if short and short.lower() not in common_names():  # "daaave" may be a username
            yield Edit(start, end, short)


def _says_something(text: str, run: re.Match[str]) -> bool:
    """Tell whether a run of emoji stands for a word or gives an answer."""
    masked = fold_and_mask(text)
    left = masked[: run.start()]
    if pattern("$NEEDS_WORD").search(left[-LOOK_BACK:]):
        return True
    is_between_words = re.search(r"[\w\"}] *$", left) and re.match(r"[a-z0-9{]", text[run.end() :])
    if is_between_words and not pattern("$NEW|$LINK").match(masked, run.end()):
        return True
    return bool(pattern("$VERDICT").search(run[0]) and pattern("$VERDICT_GIVEN").search(masked))


def find_decorations(text: str) -> Iterator[Edit]:
    """Yield an edit that drops each emoji or emote that only decorates. The last emoji ranks first."""
    yield from find_swaps(text, "emotes")
    if text.isascii():
        return
    masked = fold_and_mask(text)
    for run in pattern(f"(?:(?:{emoji_pattern().pattern}) ?)+").finditer(masked):
        if _says_something(text, run):
            continue
        for emoji in emoji_pattern().finditer(masked, *run.span()):
            if _KEYCAP not in emoji[0]:  # a keycap is a digit
                yield Edit(*emoji.span(), "", -emoji.start())


def drop_emoticons(text: str) -> str:
    masked = fold_and_mask(text)
    edits = []
    for emoticon in _EMOTICON.finditer(text):
        start = emoticon.start()
        if masked[start] != MASK and not pattern("$NEEDS_WORD").search(masked[:start]):
            edits.append(Edit(*emoticon.span(), ""))
    return apply_edits(text, edits)


def is_sentence(text: str) -> bool:
    """Tell whether the line is more than a label or an item of a list."""
    return len(re.findall(r"[\w'’]+", text)) >= 3 and bool(re.match(r"(?!\d+[.)] )[\w{]", text))


def _may_be_case_sensitive(text: str, start: int, end: int) -> bool:
    """Tell whether a word may be a command, a variable, or the username that a chat message is addressed to."""
    if pattern(r"$COMMAND|[b-hj-z]\b(?!['’])").match(text, start):
        return True
    least = _COMMON_WORD if text.startswith(":", end) else _KNOWN_WORD
    return word_frequency(text[start:end], "en") < least


def add_capitals(text: str) -> str:
    """Capitalise known names and the first word of each sentence."""
    text = apply_tables(text, "proper names")
    masked = fold_and_mask(text)
    for first in _FIRST_WORD.finditer(text):
        start, end = first.span(1)
        if not first[1].islower() or masked[start] == MASK or not opens_sentence(text, start):
            continue
        if not _may_be_case_sensitive(text, start, end):
            text = text[:start] + text[start].upper() + text[start + 1 :]
    return text


def _lower_word(text: str, start: int, end: int) -> str:
    """Lower a word's capital, if the word is known not to be a name."""
    word = text[start:end]
    if not word[0].isupper() or re.match(r"I\b", word):
        return text
    if not pattern("$NOT_A_NAME|$NEVER_NAME").match(fold_and_mask(text), start) or is_name(text, start, end):
        return text
    return text[:start] + word.lower() + text[end:]


def lower_capitals(text: str) -> str:
    """Lower the capital that opens each sentence."""
    for first in _FIRST_WORD.finditer(text):
        text = _lower_word(text, *first.span(1))
    return text


def lower_first_capital(text: str) -> str:
    first = _FIRST_WORD.match(text)
    if not first or first.start(1) > 0:
        return text
    return _lower_word(text, *first.span(1))


def add_closing_mark(text: str) -> str:
    """Close the line, unless it could as well be a question as a statement, or ends in a link or a command."""
    if not is_sentence(text) or not re.search(r"[\w%]$", text) or re.search(r"[:;<xX][DPp3]$", text):
        return text
    last_sentence = re.split(r"[.!?] ", fold_and_mask(text))[-1]
    last_sentence = pattern("^$OPENER").sub("", last_sentence)
    if pattern("$COMMAND").search(last_sentence):
        return text
    if pattern("(?:^|, (?!wh))$QUESTION(?!.*, $CLAUSE)").search(last_sentence):
        return text + "?"
    if pattern("$MAYBE_QUESTION").search(last_sentence):
        return text
    return text + "."


def drop_full_stop(text: str) -> str:
    return re.sub(r"(?<!\.\w)(?<!\.)(?<!\betc)\.$", "", text)
