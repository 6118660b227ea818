"""An audience's voice in counts and words: its levels, its terms, and how they differ by time and by channel.

It holds no message and no speaker.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import count
from typing import NamedTuple

import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.corpus.scrubbing import scrub
from regdial.dials.dial import Dial
from regdial.dials.discovery import discover
from regdial.dials.words import emoji_pattern
from regdial.reading.messages import Message
from regdial.tone.cringe import Setting, sample
from regdial.tone.discretion import Discretion

FEWEST_IN_ROW = 20  # messages; a share of fewer says little, and may be one person's
_MOST_ROWS, _MOST_TERMS, _SEARCHED = 12, 14, 20_000
_CLEAR_Z, _CLEAR_GAP = 3.0, 0.03  # a difference is put in words from so many standard errors, and so large a share
_WORDS = {  # a dial's title, and what a message does that counts for it
    "slang": ("Slang", "use slang"),
    "emoji": ("Emoji", "have an emoji or emote"),
    "abbrev": ("Abbreviations", "use chat abbreviations"),
    "elong": ("Stretched words", "stretch a word"),
    "formal": ("Formality", "are in standard or formal English"),
}
_HOW_MANY = ((0.01, "Almost no"), (0.1, "Few"), (0.35, "Some"), (0.6, "Many"), (0.9, "Most"), (2, "Nearly all"))
_UNITS = (("1d", "%d %b %Y"), ("1w", "Week of %d %b %Y"), ("1mo", "%B %Y"), ("1q", "Quarter from %b %Y"), ("1y", "%Y"))


class Trait(NamedTuple):
    """One dial. `share` of the messages do what `does` says; `levels` has a word, an example and a share for each."""

    title: str
    does: str
    share: float
    levels: list[tuple[str, str, float]]

    @property
    def headline(self) -> str:
        return f"{next(word for limit, word in _HOW_MANY if self.share < limit)} messages {self.does}"


class Row(NamedTuple):
    """A period or a channel, with the share of its messages that count for each dial."""

    label: str
    messages: int
    shares: list[float]


class Comparison(NamedTuple):
    """Rows, and the clear differences among them in words."""

    rows: list[Row]
    remarks: list[str]


@dataclass(frozen=True)
class Voice:
    """`terms` has, under each heading, words and their numbers of messages."""

    messages: int
    speakers: int
    dates: tuple[str, str] | None
    traits: list[Trait]
    terms: dict[str, list[tuple[str, int]]]
    over_time: Comparison | None
    by_channel: Comparison | None


def percent(share: float) -> str:
    """A share that is neither none nor all never reads as one of them."""
    return "<1%" if 0 < share < 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _counts_from(dial: Dial) -> int:
    return 1 if dial.rate_edges else dial.levels // 2 + dial.levels % 2


def _trait(dial: Dial, levels: pl.Series) -> Trait:
    own = f"have “{dial.name}” words" if dial.rate_edges else f"score high on “{dial.name}”"
    shares = [int((levels == level).sum()) / len(levels) for level in range(dial.levels)]
    # The examples of a fitted dial are somebody's messages, and a very long one would crowd the page.
    examples = ["" if dial.ruler or len(level.example) > 80 else level.example for level in dial.guide]
    guide = list(zip((level.word for level in dial.guide), examples, shares, strict=True))
    return Trait(*_WORDS.get(dial.name, (dial.name.capitalize(), own)), sum(shares[_counts_from(dial) :]), guide)


def _row(label: str, counted: pl.DataFrame) -> Row:
    return Row(label, len(counted), list(counted.select(pl.selectors.boolean()).mean().row(0)))


def _differs(one: Row, other: Row, dial: int) -> bool:
    pooled = (one.shares[dial] * one.messages + other.shares[dial] * other.messages) / (one.messages + other.messages)
    error = (pooled * (1 - pooled) * (1 / one.messages + 1 / other.messages)) ** 0.5
    return abs(one.shares[dial] - other.shares[dial]) >= max(_CLEAR_Z * error, _CLEAR_GAP)


def _over_time(frame: pl.DataFrame, traits: Sequence[Trait]) -> Comparison | None:
    """By the finest unit that gives a short table, and that nearly all dates are exact enough for."""
    dated = frame.drop_nulls("date").with_columns(
        day=(pl.col("date") + "-01-01").str.head(10).str.to_date(strict=False)
    )
    for (unit, spelling), exact in zip(_UNITS, (10, 10, 7, 7, 4), strict=True):
        usable = dated.filter(pl.col("date").str.len_chars() >= exact).drop_nulls("day").sort("day")
        periods = usable.group_by(pl.col("day").dt.truncate(unit), maintain_order=True)
        full = [(day, part) for (day,), part in periods if len(part) >= FEWEST_IN_ROW and isinstance(day, date)]
        if unit == "1y" or (len(full) <= _MOST_ROWS and sum(len(part) for _, part in full) >= 0.8 * len(dated)):
            spelt = spelling
            break
    if len(full) < 2:
        return None
    half, parts = len(full) // 2, [part for _, part in full]
    early, late = _row("", pl.concat(parts[:half])), _row("", pl.concat(parts[half:]))
    remarks = [
        f"{'More' if now > before else 'Fewer'} messages {trait.does} than before: "
        f"{percent(before)} in the earlier half of this table, {percent(now)} in the later."
        for dial, (trait, before, now) in enumerate(zip(traits, early.shares, late.shares, strict=True))
        if _differs(early, late, dial)
    ]
    return Comparison([_row(day.strftime(spelt), part) for day, part in full], remarks)


def _by_channel(frame: pl.DataFrame, traits: Sequence[Trait], discretion: Discretion) -> Comparison | None:
    sizes = frame.group_by("channel").len().filter(pl.col("len") >= FEWEST_IN_ROW)
    largest = sizes.sort("len", "channel", descending=[True, False])["channel"].head(_MOST_ROWS).to_list()
    if len(largest) < 2:
        return None
    rows, numbers = [], count(1)
    for channel in largest:
        part = frame.filter(pl.col("channel") == channel)
        name = discretion.channel(channel, part["speaker"].n_unique())
        rows.append(_row(name or f"Unnamed chat {next(numbers)}", part))
    remarks = []
    for dial, trait in enumerate(traits):
        low, *_, high = sorted(rows, key=lambda row: row.shares[dial])
        if _differs(low, high, dial):
            most, least = (f"{percent(row.shares[dial])} in {row.label}" for row in (high, low))
            remarks.append(f"Messages that {trait.does} range from {least} to {most}.")
    if len(rest := frame.filter(~pl.col("channel").is_in(largest))) >= FEWEST_IN_ROW:
        rows.append(_row("All others", rest))
    return Comparison(rows, remarks)


def _terms(frame: pl.DataFrame, setting: Setting, discretion: Discretion) -> dict[str, list[tuple[str, int]]]:
    listed = [term for term in setting.vocabulary.commonest() if discretion.allows_term(term[0])]
    searched = scrub(pl.Series(sample(frame["text"], _SEARCHED)))
    proposed = [found.term for found in discover(searched, setting.annotator.terms)[:200]]
    taken = {name.lower() for name, _, _ in listed}
    unlisted = discretion.allowed_words([word for word in proposed if word.lower() not in taken], frame)
    pictures = Counter(one for text in frame["text"] if not text.isascii() for one in {*emoji_pattern().findall(text)})
    typed = Counter(searched.str.extract_all(r"\w+").explode().drop_nulls())
    spelt = {word.lower(): word for word, _ in reversed(typed.most_common())}  # an emote is known by its capitals
    emotes = [(spelt.get(name, name), uses) for name, tier, uses in listed if tier == "emote"]
    groups = {
        "Its own words": list(unlisted.items()),
        "Slang": [(name, uses) for name, tier, uses in listed if tier not in ("abbrev", "emote", "office")],
        "Abbreviations": [(name, uses) for name, tier, uses in listed if tier == "abbrev"],
        "Emoji and emotes": [*pictures.items(), *emotes],
    }
    shown = {}
    for heading, terms in groups.items():
        terms = sorted((term for term in terms if term[1] >= 2), key=lambda term: (-term[1], term[0]))
        unfit = unsafe_rows(pl.Series([word for word, _ in terms], dtype=pl.String), profanity=False)
        shown[heading] = [term for term, bad in zip(terms, unfit, strict=True) if not bad][:_MOST_TERMS]
    return shown


def voice_of(messages: Sequence[Message], setting: Setting, discretion: Discretion) -> Voice:
    """Describe `messages`, from which `setting` was made."""
    fields = ((one.text, one.speaker, one.date, one.channel) for one in messages)
    rows = [[cell and cell.encode(errors="replace").decode() for cell in row] for row in fields]
    frame = pl.DataFrame(rows, dict.fromkeys(("text", "speaker", "date", "channel"), pl.String), orient="row")
    dials, levels = setting.annotator.dials, setting.annotator.annotate(frame["text"])
    traits = [_trait(dial, levels[dial.name]) for dial in dials]
    frame = frame.with_columns(**{f"counts {dial.name}": levels[dial.name] >= _counts_from(dial) for dial in dials})
    dates = sorted({message.date for message in messages if message.date})
    return Voice(
        len(messages),
        len({message.speaker for message in messages if message.speaker}),
        (dates[0], dates[-1]) if dates else None,
        traits,
        _terms(frame, setting, discretion),
        _over_time(frame, traits),
        _by_channel(frame, traits, discretion),
    )
