"""The facts that a rewrite must carry over and may not invent: stand-ins, numbers, days and names.

The entailment model is weak at exactly these. A fact may be spelt another way, so "4th" may become "fourth".
"""

import re
from collections import Counter
from collections.abc import Callable

from wordfreq import zipf_frequency

from regdial.rewriting.hiding import STAND_IN

IsName = Callable[[str], bool]

_CARDINALS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen twenty"
)
_ORDINALS = "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_TENS = "thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBER_WORDS = {
    **{word: str(value) for value, word in enumerate(_CARDINALS.split())},
    **{word: str(value) for value, word in enumerate(_ORDINALS.split())},
    **{word: str(10 * tens) for tens, word in enumerate(_TENS.split(), 3)},
    **{"a": "1", "an": "1", "once": "1", "twice": "2", "both": "2", "no": "0", "noon": "12", "dozen": "12"},
}
_COUNTS = {word for word in _CARDINALS.split()[2:] + _TENS.split()[:-1]}  # words that are always numbers
_CHAT_DIGITS = {"2": {"to", "too"}, "4": {"for"}}
# Not a digit inside a word, as in "l8r" or "2moro".
_NUMBER = re.compile(r"(?<![^\W\d])(?<![\d.,])(?![24](?:day|m[or]|n[it]|ev|g[eo]))(?:(?<!\w)[-.])?\d+(?:[.,]\d+)*")
_UNIT_SPELLINGS = (
    r"a\.?m", r"p\.?m", "km|kilomet\\w+", "kg|kilo(?:gram)?s?", "cm|centimet\\w+", "mm|millimet\\w+", "mg|milligrams?",
    "ml|millilit\\w+", "gb|gigabytes?", "mb|megabytes?", "miles?", "ft|f[eo]{2}t", "inch(?:es)?", "secs?|seconds?",
    "mins?|minutes?", "hrs?|hours?", "days?", "wks?|weeks?", "months?", "yrs?|years?",
)  # fmt: skip
_AMOUNT = re.compile(rf"(\d+)[ -]?(?:{'|'.join(f'({spellings})' for spellings in _UNIT_SPELLINGS)})\b")
_CURRENCIES = {"$": "dollar|buck|usd", "£": "pound|quid|gbp", "€": "eur"}
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_MONTHS = "january february april june july august september october november december".split()  # not the two verbs
_DATES = {*_DAYS, *_MONTHS}
_WORD = re.compile(r"[^\W\d_]+")
_NOT_LOWER_CASE = re.compile(r"[^\W\d_a-z](?<![^\W\d_].)[^\W\d_]{2,}")  # a word of three letters or more
_SENTENCE_START = re.compile(r"""(?:^|[.!?:;…"“(*—]|[^\x00-\u2025])\s*$""")
_STRETCH = re.compile(r"(.)\1\1", re.IGNORECASE)
_RARE_ZIPF = 3.0  # a rarer word, with a capital inside a sentence, is taken for a name


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _digits(text: str) -> list[str]:
    """The numbers that are written in digits, without their commas or leading zeros. A time's ":00" is none."""
    numbers = _NUMBER.findall(re.sub(r"(?<=\d)[:.]00\b|(?<=\d),000\b|(?<=\d)000\b", "", text.lower()))
    return [re.sub(r"^0+(?=\d)", "", number.replace(",", "")) for number in numbers]


def _lacks_a_number(text: str, other: str) -> bool:
    """Whether `text` states a number that `other` has in no spelling."""
    other_words = set(_words(other))
    available = {*_digits(other), *(_NUMBER_WORDS[word] for word in other_words if word in _NUMBER_WORDS)}
    available |= {digit for digit, words in _CHAT_DIGITS.items() if words & other_words and _is_a_word(digit, text)}
    stated = {*_digits(text), *(_NUMBER_WORDS[word] for word in _words(text) if word in _COUNTS)}
    return not stated <= available


def _is_a_word(digit: str, text: str) -> bool:
    """Whether the digit may stand for a word, as in "going 2 town". Beside a unit or another number it does not."""
    beside_a_number = re.search(rf"\d (?:to|or|and) {digit}\b|\b{digit} (?:to|or|and) \d", text)
    return not beside_a_number and digit not in dict(_units(text))


def _units(text: str) -> list[tuple[str, int | None]]:
    return [(found[1], found.lastindex) for found in _AMOUNT.finditer(text.lower())]


def _changes_an_amount(source: str, rewrite: str) -> bool:
    """Whether a number is lost or invented, has another unit or currency, or has swapped places with another."""
    if _lacks_a_number(source, rewrite) or _lacks_a_number(rewrite, source):
        return True
    source_units = _units(source)
    if any(number in dict(source_units) and (number, unit) not in source_units for number, unit in _units(rewrite)):
        return True
    for sign, words in _CURRENCIES.items():
        if re.search(rf"\{sign}\d", source) and not re.search(rf"\{sign}|{words}", rewrite.lower()):
            return True
    return _are_swapped(_digits(source), _digits(rewrite))


def _are_swapped(before: list[str], after: list[str]) -> bool:
    return before != after and sorted(before) == sorted(after)


def _dates(text: str) -> list[str]:
    return [word for word in _words(text) if word in _DATES]


def _lacks_a_date(text: str, other: str) -> bool:
    """Whether `text` names a day or month that `other` lacks, even in a short form such as "fri"."""
    beginnings = {word[:3] for word in _words(other)}
    return any(date[:3] not in beginnings for date in _dates(text))


def _changes_a_date(source: str, rewrite: str) -> bool:
    if _lacks_a_date(source, rewrite) or _lacks_a_date(rewrite, source):
        return True
    return _are_swapped(_dates(source), _dates(rewrite))


def names(text: str, is_name: IsName) -> list[str]:
    """Words with one capital that `is_name` knows, and rare ones whose capital no sentence start explains."""
    found = []
    for match in _NOT_LOWER_CASE.finditer(STAND_IN.sub("   ", text)):
        word = match[0]
        if not word.istitle() or word.lower() in _DATES or _STRETCH.search(word):
            continue
        starts_sentence = _SENTENCE_START.search(text[max(match.start() - 4, 0) : match.start()])
        if is_name(word) or (not starts_sentence and zipf_frequency(word, "en") < _RARE_ZIPF):
            found.append(word)
    return found


def _loses_a_name(source: str, rewrite: str, is_name: IsName) -> bool:
    """A name may gain or lose an ending, as from "Sams" to "Sam's", or a short one may be written out."""
    return any(name.lower().removesuffix("s") not in rewrite.lower() for name in names(source, is_name))


def spans(text: str, is_name: IsName) -> list[str]:
    """What is protected in `text`, as it is written there."""
    numbers = re.findall(r"[$£€]?\d(?:[\d,.:]*\d)?", text)
    dates = [word for word in _WORD.findall(text) if word.lower() in _DATES]
    return list(dict.fromkeys([*STAND_IN.findall(text), *numbers, *dates, *names(text, is_name)]))


def changed(source: str, rewrite: str, is_name: IsName) -> str:
    """Which kind of fact `rewrite` lost or invented; empty if none."""
    if Counter(STAND_IN.findall(source)) != Counter(STAND_IN.findall(rewrite)):
        return "a link, mention or field"
    if _changes_an_amount(source, rewrite):
        return "a number"
    if _changes_a_date(source, rewrite):
        return "a date"
    if _loses_a_name(source, rewrite, is_name):
        return "a name"
    return ""
