"""An audience's voice in plain sentences, for the report and for a notebook."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.dials.dial import Dial
from regdial.tone.habits import Habits
from regdial.tone.overview import Overview, Row, counting_level
from regdial.tone.percentages import percent
from regdial.tone.vocabulary import SLANG, Vocabulary

_MOST_TERMS = 14
_MOST_NAMED = 5
_LONGEST_EXAMPLE = 80  # characters
_CLEAR_Z = 3.0  # a difference is put in words from so many standard errors
_CLEAR_GAP = 0.03  # and from so large a share
_WORDS = {  # a dial's title, and what a message does that counts for it
    "slang": ("Slang", "use slang"),
    "emoji": ("Emoji", "have an emoji or emote"),
    "abbrev": ("Abbreviations", "use chat abbreviations"),
    "elong": ("Stretched words", "stretch a word"),
    "formal": ("Formality", "are in standard or formal English"),
}
_HOW_MANY = ((0.01, "Almost no"), (0.1, "Few"), (0.35, "Some"), (0.6, "Many"), (0.9, "Most"), (2, "Nearly all"))


class Trait(NamedTuple):
    """One dial. `share` of the messages do what `does` says; `levels` has a word, an example and a share for each."""

    dial: str
    title: str
    does: str
    share: float
    levels: list[tuple[str, str, float]]


def _say_how_many(share: float, what: str) -> str:
    quantity = next(word for limit, word in _HOW_MANY if share < limit)
    return f"{quantity} {what} ({percent(share)})."


def describe_trait(dial: Dial, overview: Overview) -> Trait:
    own = f"have “{dial.name}” words" if dial.rate_edges else f"score high on “{dial.name}”"
    title, does = _WORDS.get(dial.name, (dial.name.capitalize(), own))
    shares = overview.levels[dial.name]
    levels = []
    for level, share in zip(dial.guide, shares, strict=True):
        is_shown = not dial.ruler and len(level.example) <= _LONGEST_EXAMPLE  # a fitted dial's are somebody's messages
        levels.append((level.word, level.example if is_shown else "", share))
    return Trait(dial.name, title, does, round(sum(shares[counting_level(dial) :]), 4), levels)


def describe_dials(traits: Sequence[Trait]) -> list[str]:
    return [_say_how_many(trait.share, f"messages {trait.does}") for trait in traits]


def describe_typing(habits: Habits) -> list[str]:
    cases = habits.cases.values()
    lower_case = habits.cases["lower"].share if "lower" in habits.cases else 0
    sentences = [
        f"A typical message has {habits.words} word{'' if habits.words == 1 else 's'}.",
        _say_how_many(lower_case, "sentences begin in lower case"),
        _say_how_many(sum(case.share * case.stops for case in cases), "statements end with a full stop"),
        _say_how_many(sum(case.share * case.apostrophes for case in cases), "contractions keep their apostrophe"),
    ]
    if habits.greetings:
        greetings = [f"“{greeting}”" for greeting in habits.greetings]
        sentences.append(f"They greet with {', '.join(greetings[:_MOST_NAMED])}.")
    if habits.spellings:
        ranked = sorted(habits.spellings.items(), key=lambda pair: -max(pair[1].values()))
        spellings = [f"“{max(forms, key=forms.__getitem__)}” for “{word}”" for word, forms in ranked]
        sentences.append(f"They may write {', '.join(spellings[:_MOST_NAMED])}.")
    return sentences


def list_terms(vocabulary: Vocabulary, habits: Habits) -> dict[str, list[tuple[str, float]]]:
    """List the commonest terms under their headings, each with its share of the messages. Swearing is left out."""
    groups = {}
    for heading, tiers in (("Slang", SLANG), ("Abbreviations", ("abbrev",))):
        groups[heading] = [(term, count / vocabulary.size) for term, count in vocabulary.commonest(tiers) if count > 1]
    groups["Emoji and emotes"] = list(habits.pictures.items())
    shown = {}
    for heading, terms in groups.items():
        unfit = unsafe_rows(pl.Series([term for term, _ in terms], dtype=pl.String), profanity=False)
        fit = [term for term, is_unfit in zip(terms, unfit, strict=True) if not is_unfit]
        if fit:
            shown[heading] = fit[:_MOST_TERMS]
    return shown


def _differs(one: Row, other: Row, dial: str) -> bool:
    pooled = _merge([one, other]).shares[dial]
    error = (pooled * max(1 - pooled, 0) * (1 / one.messages + 1 / other.messages)) ** 0.5
    return abs(one.shares[dial] - other.shares[dial]) >= max(_CLEAR_Z * error, _CLEAR_GAP)


def _merge(rows: Sequence[Row]) -> Row:
    messages = sum(row.messages for row in rows)
    shares = {dial: sum(row.shares[dial] * row.messages for row in rows) / messages for dial in rows[0].shares}
    return Row(label="", messages=messages, shares=shares)


def compare_periods(periods: Sequence[Row], traits: Sequence[Trait]) -> list[str]:
    """Put in words the clear differences between the earlier and the later half."""
    if not periods:
        return []
    early = _merge(periods[: len(periods) // 2])
    late = _merge(periods[len(periods) // 2 :])
    remarks = []
    for trait in traits:
        if _differs(early, late, trait.dial):
            before = early.shares[trait.dial]
            now = late.shares[trait.dial]
            figures = f"{percent(before)} in the earlier half of this table, {percent(now)} in the later"
            remarks.append(f"{'More' if now > before else 'Fewer'} messages {trait.does} than before: {figures}.")
    return remarks


def compare_channels(channels: Sequence[Row], traits: Sequence[Trait]) -> list[str]:
    """Put in words the clear differences between the lowest channel and the highest."""
    if not channels:
        return []
    remarks = []
    for trait in traits:
        low, *_, high = sorted(channels, key=lambda row: row.shares[trait.dial])
        if _differs(low, high, trait.dial):
            least, most = (f"{percent(row.shares[trait.dial])} in {row.label}" for row in (low, high))
            remarks.append(f"Messages that {trait.does} range from {least} to {most}.")
    return remarks
