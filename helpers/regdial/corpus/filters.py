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
_BOT = "|".join(PATTERNS["bot"])
_SPAM = "|".join(PATTERNS["spam"])
_PITCH = "|".join(PATTERNS["pitch"])


def _term_pattern(term: str) -> str:
    """Match a term with look-alike signs, stretched letters and a plural. A final `*` allows any ending.

    A letter stretches to three or more but never to two, or Bonner and Shiite would match.
    """
    stem = term.rstrip("*")
    pattern = ""
    for letter, run in groupby(stem):
        is_first = not pattern
        may_be_disguised = not is_first and (len(stem) > 3 or letter == " ")
        sign = _LOOK_ALIKES.get(letter, letter) if may_be_disguised else letter
        as_spelt = sign * len(list(run))
        pattern += f"(?:{as_spelt}|{letter}{{3,}})"
    if term.endswith("*"):
        return pattern + "[a-z]*"
    plural = "(?:es)?" if stem.endswith("s") else "s?"
    return pattern + plural


@cache
def _list_pattern(heading: str) -> str:
    """Match any term under one heading of `data/safety.txt`, as a whole word."""
    terms = "|".join(map(_term_pattern, word_lists("safety")[heading]))
    return f"{EDGE}(?:{terms}){EDGE}"


def _find_offences(lower: pl.Series, safety: bool, profanity: bool) -> dict[str, pl.Series]:
    """For each kind of offence that is asked for, mark the texts that commit it. `profanity` allows swearing."""
    text = lower.str.replace_all(r"[\p{L}--[a-z]]", "q")  # to the ASCII word border, Japón would end after Jap
    text = text.str.replace_all(f"{_list_pattern('innocent')}|-cum-", " ")
    found = {}
    if safety:
        hints = text.str.extract_all(_list_pattern("suggestive")).list.n_unique()
        lewd = (hints >= 3) & (hints * 300 > text.str.len_bytes())  # a long article may name three in passing
        found["slur"] = text.str.contains(_list_pattern("slur"))
        found["sexual"] = text.str.contains(_list_pattern("sexual")) | lewd
    if not profanity:
        found["profanity"] = text.str.contains(_list_pattern("profanity"))
    return found


def unsafe_rows(texts: pl.Series, profanity: bool = True) -> pl.Series:
    """Whether each text holds a slur or sexual content; with `profanity=False`, swearing counts too."""
    offences = _find_offences(texts.str.to_lowercase(), safety=True, profanity=profanity)
    return reduce(or_, offences.values())


def is_unsafe(text: str, profanity: bool = True) -> bool:
    """`unsafe_rows` for one text."""
    return unsafe_rows(pl.Series([text]), profanity).item()


def drop_reasons(texts: pl.Series, words: pl.Series, safety: bool, profanity: bool) -> pl.Series:
    """The first reason, if any, to drop each scrubbed text."""
    lower = texts.str.to_lowercase()
    count = words.list.len()
    tags = lower.str.count_matches(r"[#$][a-z]|<\|(?:user|url)\|>")
    advert = lower.str.contains(_SPAM) | (lower.str.extract_all(_PITCH).list.n_unique() >= 3)
    mostly_tags = (tags >= 8) & (tags * 3 > count * 2)
    found = {
        "empty": lower.str.contains(_EMPTY),
        "bot": lower.str.contains(_BOT) & (count < _ARTICLE),
        "spam": (advert & (count < _ARTICLE)) | mostly_tags,
        "repetitive": (count >= 12) & (words.list.n_unique() ** 2 < count),
        **_find_offences(lower, safety, profanity),
    }
    reasons = [pl.when(rows).then(pl.lit(reason)) for reason, rows in found.items()]
    return pl.select(pl.coalesce(reasons)).to_series()
