"""The facts of a line that a rewrite must carry over, and may not invent: numbers, times, days, names and stand-ins."""

import re
from collections import Counter
from collections.abc import Callable

from wordfreq import zipf_frequency

from regdial.rewriting.hiding import STAND_IN

_NUMBER = re.compile(r"(?:(?<![\w.])[-−+<>.])?[$€£¥₹]?\d(?:[\d,.:/]*\d)?(?: ?[%€£]|[a-d]\b)?|[¼-¾⅓⅔]")
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()
_MONTHS = "january february april june july august september october november december".split()  # not the two verbs
_COUNTS = (
    "two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen "
    "nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand million billion"
)
# What each spelling stands for, so that "fri" may become "Friday" but never "Monday".
_SAME = {word: word for word in (*_DAYS, *_MONTHS, *_COUNTS.split(), "tomorrow", "yesterday")}
_SAME |= {name[:3]: name for name in (*_DAYS, *_MONTHS) if name[:3] not in ("sat", "sun", "wed", "jan")}
_SAME |= {"tues": "tuesday", "weds": "wednesday", "thurs": "thursday", "sept": "september", "noon": "noon"}
_SAME |= {"midday": "noon", "midnight": "midnight", "half": "half", "twice": "two"}
_SHORT_DAY = re.compile(r"\b(?:on|this|next|last|by|til|till|until|for) (sat|sun|wed)\b", re.I)
_HALF_DAY = re.compile(r"(?<=\d) ?([ap])\.?m\b", re.I)
# What may follow a number, each with its spellings.
_UNITS = (
    "km|kilomet\\w+", "kg|kilo(?:gram)?s?", "cm|centimet\\w+", "mm|millimet\\w+", "mg|milligrams?", "ml|millilit\\w+",
    "gb|gigabytes?", "mb|megabytes?", "tb|terabytes?", "mph", "k", "°c", "°f", "miles?", "ft|f[eo]{2}t", "inch(?:es)?",
    "secs?|seconds?", "mins?|minutes?", "hrs?|hours?", "days?", "wks?|weeks?", "months?", "yrs?|years?",
    "euros?", "dollars?|bucks?", "pounds?|quid|lbs?", "may", "march", "[ap]m e[sd]?t", "[ap]m p[sd]?t",
)  # fmt: skip
_UNIT = re.compile(rf"(?<=\d)[ -]?(?:{'|'.join(f'({spellings})' for spellings in _UNITS)})\b")
_PLACED_DAY = re.compile(r"\b(?:(next|last) )?(mon|tue|wed|thu|fri|sat|sun)(?:[a-z]{0,3}day)\b")
_WORD = re.compile(r"[^\W\d_]+")
_OPENS = re.compile(r"""(?:^|[.!?:;…"“(*—]|[^\x00-\u2025])\s*$""")  # what may stand before a capital that is no name's

IsName = Callable[[str], bool]


def _stressed(word: str) -> bool:
    """A common word in capitals, as in "do NOT go"."""
    return len(word) > 2 and word.isupper() and zipf_frequency(word, "en") > 5.2


def names(text: str, is_name: IsName) -> list[str]:
    """Words with a capital that no sentence start explains, and words that `is_name` knows wherever they stand."""
    words = list(_WORD.finditer(STAND_IN.sub("   ", text)))
    shouting = sum(at[0][0].isupper() for at in words) > max(4, 0.75 * len(words))
    return [
        at[0]
        for at in words
        if at[0] not in ("I", "OK", "AM", "PM") and at[0].lower() not in _SAME and not _stressed(at[0])
        if (len(at[0]) > 2 and is_name(at[0].capitalize()))
        or (not shouting and at[0] != at[0].lower() and not _OPENS.search(text[max(at.start() - 4, 0) : at.start()]))
    ]


def spans(text: str, is_name: IsName) -> list[str]:
    """What is protected in `text`, as it is written there."""
    known = [word for word in _WORD.findall(text) if word.lower() in _SAME]
    return list(dict.fromkeys([*STAND_IN.findall(text), *_NUMBER.findall(text), *known, *names(text, is_name)]))


def _times_and_counts(text: str) -> set[str]:
    found = {_SAME[word] for word in _WORD.findall(text.lower()) if word in _SAME}
    return found | {day for short in _SHORT_DAY.findall(text.lower()) for day in _DAYS if day.startswith(short)}


def _amounts(text: str) -> list[list]:
    return [_NUMBER.findall(text), _HALF_DAY.findall(text), [at.lastindex for at in _UNIT.finditer(text)]]


def changed(source: str, rewrite: str, is_name: IsName) -> str:
    """Which fact `rewrite` lost or invented; empty if none. Both are in standard spelling."""
    if Counter(STAND_IN.findall(source)) != Counter(STAND_IN.findall(rewrite)):
        return "a link, mention or field"
    if _amounts(source.lower()) != _amounts(rewrite.lower()):
        return "a number"
    days = [_PLACED_DAY.findall(text.lower()) for text in (source, rewrite)]  # a short form, as "fri", is not placed
    if _times_and_counts(source) != _times_and_counts(rewrite) or (len(days[0]) == len(days[1]) and days[0] != days[1]):
        return "a date or a count"
    for one, other in ((source, rewrite), (rewrite, source)):
        if not {name.lower() for name in names(one, is_name)} <= set(_WORD.findall(other.lower())):
            return "a name"
    return ""


def as_written(rewrite: str, source: str, is_name: IsName) -> str:
    """`rewrite` with the names, days, months and clock times of `source` spelled as they are there."""
    words = _WORD.findall(source)
    proper = [*names(source, is_name), *(word for word in words if word.lower() in (*_DAYS, *_MONTHS))]
    spelling = {word.lower(): word for word in proper if word.lower() not in words}
    clocks = iter(at[0] for at in _HALF_DAY.finditer(source) if "." not in at[0])
    rewrite = _HALF_DAY.sub(lambda at: at[0] if "." in at[0] else next(clocks, at[0]), rewrite)
    return _WORD.sub(lambda at: spelling.get(at[0].lower(), at[0]), rewrite)


def with_named_capitals(text: str, standard: str, is_name: IsName) -> str:
    """`text` with a capital on each name typed without one. Its `standard` spelling rules out the likes of "cant"."""
    found = {name.lower() for name in names(standard, is_name) if is_name(name.capitalize())}
    return _WORD.sub(lambda at: at[0].capitalize() if at[0] in found else at[0], text)


def unshared(one: str, other: str) -> list[float]:
    """For each word of `one` that `other` lacks in any form, how rare it is: 0 for the commonest, 5 for no word."""
    stems = {word[:5].removesuffix("s") for word in _WORD.findall(other.lower())}
    words = {word for word in _WORD.findall(one.lower()) if word[:5].removesuffix("s") not in stems}
    return [max(5 - zipf_frequency(word, "en"), 0) for word in words]
