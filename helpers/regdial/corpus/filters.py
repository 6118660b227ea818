"""Recognise bots, spam and unsafe content by their wording. Word lists see no context: they miss, and overreach."""

from functools import cache, reduce
from itertools import groupby
from operator import or_

import polars as pl

from regdial.corpus.packaged_data import PATTERNS, word_lists
from regdial.corpus.repair import EDGE

_ARTICLE = 150  # words; a text this long may quote a bot or an advert without being one
_LOOK_ALIKES = {"a": "[a@4*]", "e": "[e3*]", "i": "[i1!*]", "o": "[o0*]", "u": "[u*]", "s": "[s$]", " ": "[ -]"}
_EMPTY = r"^(?:[\s\p{Cf}\p{Mn}]|<\|(?:user|url|email|phone|ip|account)\|>)*$"
_BOT, _SPAM, _PITCH = ("|".join(PATTERNS[kind]) for kind in ("bot", "spam", "pitch"))


def _spellings(term: str) -> str:
    """A letter stretches to three or more but never to two, or Bonner and Shiite would match."""
    stem, pattern = term.rstrip("*"), ""
    for letter, run in groupby(stem):
        sign = _LOOK_ALIKES.get(letter, letter) if pattern and (len(stem) > 3 or letter == " ") else letter
        pattern += f"(?:{sign * len(list(run))}|{letter}{{3,}})"
    return pattern + ("[a-z]*" if term != stem else "(?:es)?" if stem.endswith("s") else "s?")


@cache
def _pattern(heading: str) -> str:
    return rf"{EDGE}(?:{'|'.join(map(_spellings, word_lists('safety')[heading]))}){EDGE}"


def _offences(lower: pl.Series, safety: bool, profanity: bool) -> dict[str, pl.Series]:
    text = lower.str.replace_all(r"[\p{L}--[a-z]]", "q")  # to the ASCII word border, Japón would end after Jap
    text = text.str.replace_all(f"{_pattern('innocent')}|-cum-", " ")
    found = {}
    if safety:
        hints = text.str.extract_all(_pattern("suggestive")).list.n_unique()
        lewd = (hints >= 3) & (hints * 300 > text.str.len_bytes())  # a long article may name three in passing
        found = {"slur": text.str.contains(_pattern("slur")), "sexual": text.str.contains(_pattern("sexual")) | lewd}
    return found if profanity else found | {"profanity": text.str.contains(_pattern("profanity"))}


def unsafe_rows(texts: pl.Series, profanity: bool = True) -> pl.Series:
    """Whether each text holds a slur or sexual content; with `profanity=False`, swearing counts too."""
    return reduce(or_, _offences(texts.str.to_lowercase(), True, profanity).values())


def is_unsafe(text: str, profanity: bool = True) -> bool:
    """`unsafe_rows` for one text."""
    return unsafe_rows(pl.Series([text]), profanity).item()


def drop_reasons(texts: pl.Series, words: pl.Series, safety: bool, profanity: bool) -> pl.Series:
    """The first reason, if any, to drop each scrubbed text."""
    lower, count = texts.str.to_lowercase(), words.list.len()
    tags = lower.str.count_matches(r"[#$][a-z]|<\|(?:user|url)\|>")
    advert = lower.str.contains(_SPAM) | (lower.str.extract_all(_PITCH).list.n_unique() >= 3)
    found = {
        "empty": lower.str.contains(_EMPTY),
        "bot": lower.str.contains(_BOT) & (count < _ARTICLE),
        "spam": advert & (count < _ARTICLE) | (tags >= 8) & (tags * 3 > count * 2),
        "repetitive": (count >= 12) & (words.list.n_unique() ** 2 < count),
        **_offences(lower, safety, profanity),
    }
    return pl.select(pl.coalesce(pl.when(rows).then(pl.lit(reason)) for reason, rows in found.items())).to_series()
