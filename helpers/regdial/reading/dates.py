"""Dates as exports spell them. Only what is certain is kept.

No library does this for us: dateutil refuses French months, and dateparser guesses the order of 01/02/2024.
"""

import re
from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache
from itertools import groupby
from typing import Any

_MONTHS = (  # how each begins in the languages of western Europe; `mardi` is a Tuesday, and `marraskuu` November
    "j[aä]n|ene|gen",
    "f[eé][bv]",
    "m[aä]r(?!di|te|ras)|maart|mrt",
    "a[pbv]r",
    "ma[giy]|mei",
    "jun|juin|giu",
    "jul|juil|lug",
    "aug|ago|aoû",
    "se[pt]",
    "o[cktu]t",
    "nov",
    "d[eé][cz]|dic",
)
_YEAR_FIRST = re.compile(r"([12]\d{3})([-/.]?)(0[1-9]|1[0-2])(?:\2(0[1-9]|[12]\d|3[01]))?(?!\d)", re.ASCII)
_UNPADDED = re.compile(r"([12]\d{3})[-/.年년] ?(\d\d?)[-/.月월] ?(\d\d?)(?!\d)", re.ASCII)
_SINCE_1970 = re.compile(r"(\d{9,10})(?:\d{3}){0,2}(?:\.\d*)?", re.ASCII)  # seconds, or thousandths or millionths
_YEAR_LAST = re.compile(r"(?<![\d:])(\d\d?)([-/.]) ?(\d\d?)\2 ?((?:19|20)?\d\d)(?![\d:])", re.ASCII)
_YEAR_IN_MIDDLE = re.compile(r"(?<![\d:./-])(\d\d?)([-/.] ?)((?:19|20)\d\d)\2(\d\d?)(?![\d:])", re.ASCII)
_YEAR = re.compile(r"(?<![\d+])(?P<year>(?:19|20)\d\d)(?!\d)")
_MONTH = rf"(?<![^\W\d])(?P<month>{'|'.join(_MONTHS)})[^\W\d]*\.?"
_DAY = r"(?<![\d:])(?P<day>\d\d?)(?:st|nd|rd|th|er|\.| de)?"
_DAY_THEN_MONTH = re.compile(rf"{_DAY}[ -]{_MONTH}(?:,| de)?[ -](?P<year>\d{{4}}|\d\d)(?![\d:])")
_MONTH_THEN_DAY = re.compile(rf"{_MONTH} +(?P<day>\d\d?)(?!\d).*?{_YEAR.pattern}")
_SPREADSHEET_DAYS = re.compile(r"([3-5]\d{4})(?:[.,]\d+)?", re.ASCII)  # since 1900
_SPREADSHEET_1970 = 25_569
_SECONDS_PER_DAY = 86_400


@lru_cache(4096)
def _date_after_1970(days: int) -> str:
    return (date(1970, 1, 1) + timedelta(days)).isoformat()


@lru_cache(64)
def _month_number(opening: str) -> int:
    return next(number for number, month in enumerate(_MONTHS, 1) if re.fullmatch(month, opening))


def _date_text(value: Any) -> str:
    """The start of `value`, with the digits of any script as ASCII."""
    text = str(value).strip()[:60]
    return text if text.isascii() else re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)


def _with_year_last(text: str) -> str:
    """`03/2024/14` as `03/14/2024`."""
    found = _YEAR_IN_MIDDLE.match(text)
    return f"{found[1]}/{found[4]}/{found[3]}" if found else text


@lru_cache(4096)
def _format_date(year: str, month: int | str, day: str) -> str:
    """Give the date in ISO form, or only its year if there is no such day."""
    full_year = int(year)
    if len(year) == 2:
        full_year += 2000
    try:
        return date(full_year, int(month), int(day)).isoformat()
    except ValueError:
        return str(full_year)


def day_comes_first(values: Iterable[Any]) -> bool | None:
    """Whether a file writes 14/3/24 or 3/14/24. None if none of its dates shows which."""
    orders = set()
    for value in values:
        text = _with_year_last(_date_text(value))
        found = _YEAR_LAST.search(text)
        if not found:
            continue
        if int(found[3]) > 12:
            orders.add(False)
        elif int(found[1]) > 12 or found[2] == ".":
            orders.add(True)
    return orders.pop() if len(orders) == 1 else None


def short_year_comes_first(stamps: Iterable[str]) -> bool:
    """Whether a log writes 24/03/14 for 2024: its dates are in order when read so, and in no other way."""
    days = (stamp[:8] for stamp in stamps if not stamp[8:9].isdigit())
    matches = filter(None, (_YEAR_LAST.match(_date_text(day)) for day, _ in groupby(days)))
    numbers = [(int(found[1]), int(found[3]), int(found[4])) for found in matches]
    if any(month > 12 or day > 31 for _, month, day in numbers):
        return False
    day_first = [(third, second, first) for first, second, third in numbers]
    month_first = [(third, first, second) for first, second, third in numbers]
    if numbers != sorted(numbers):
        return False
    return day_first != sorted(day_first) and month_first != sorted(month_first)


def _read_numeric_date(found: re.Match[str], day_first: bool | None) -> str:
    """Read a match of `_YEAR_LAST`."""
    first, _, second, year = found.groups()
    if day_first is None:
        day_first = day_comes_first([found.string])
    if day_first is None and int(first) != int(second):
        return _format_date(year, 1, "1")[: len("YYYY")]
    if day_first:
        return _format_date(year, second, first)
    return _format_date(year, first, second)


def _read_worded_date(text: str) -> str | None:
    """Read a date in lower case whose month is a word, or find a year alone."""
    if found := _DAY_THEN_MONTH.search(text) or _MONTH_THEN_DAY.search(text):
        return _format_date(found["year"], _month_number(found["month"]), found["day"])
    year = _YEAR.search(text)
    if not year:
        return None
    if named := re.search(_MONTH, text):
        return f"{year[0]}-{_month_number(named['month']):02}"
    return year[0]


def iso_date(value: Any, day_first: bool | None = None) -> str | None:
    """As much of a date as is certain: `01/02/2024` gives only its year, unless `day_first` says how to read it."""
    text = _date_text(value)
    if found := _YEAR_FIRST.match(text):
        if found[2] == "-":
            return found[0]
        return "-".join(filter(None, found.group(1, 3, 4)))
    if found := _SINCE_1970.fullmatch(text):
        return _date_after_1970(int(found[1]) // _SECONDS_PER_DAY)
    if found := _SPREADSHEET_DAYS.fullmatch(text):
        return _date_after_1970(int(found[1]) - _SPREADSHEET_1970)
    if found := _UNPADDED.match(text):
        return _format_date(*found.groups())
    text = _with_year_last(text)
    found = _YEAR_LAST.search(text)
    if found and not _YEAR.search(text, 0, found.start()):  # `2023, 9.05.00` is a time
        return _read_numeric_date(found, day_first)
    return _read_worded_date(text.lower())
