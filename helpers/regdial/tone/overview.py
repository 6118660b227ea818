"""An audience in counts: the spread of its levels, and how they differ by period and by channel.

It holds no text, no speaker and no channel's name.
"""

from collections.abc import Sequence
from datetime import date

import polars as pl
from pydantic import BaseModel

from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial

FEWEST_IN_ROW = 20  # messages; a share of fewer says little, and may be one person's
_MOST_ROWS = 12
_LEAST_COVERED = 0.8  # the share of the dated messages that a table of periods must hold
_UNITS = (  # a period's length, the characters of a date that it needs, and its label
    ("1d", 10, "%d %b %Y"),
    ("1w", 10, "Week of %d %b %Y"),
    ("1mo", 7, "%B %Y"),
    ("1q", 7, "Quarter from %b %Y"),
    ("1y", 4, "%Y"),
)


class Row(BaseModel):
    """A period or a channel, with the share of its messages that count for each dial."""

    label: str
    messages: int
    shares: dict[str, float]


class Overview(BaseModel):
    messages: int  # that were measured
    all_messages: int  # of which those are a sample
    speakers: int
    dates: list[str]  # the first and the last, if known
    typical: dict[str, int]  # the levels of the message that is nearest to the mean
    levels: dict[str, list[float]]  # each dial's share of the messages at each level
    periods: list[Row]
    channels: list[Row]  # the largest first
    other_channels: Row | None


def counting_level(dial: Dial) -> int:
    """The level from which a message counts as having the dial's quality."""
    return 1 if dial.rate_edges else (dial.levels + 1) // 2


def _summarise(label: str, messages: pl.DataFrame, dials: Sequence[Dial]) -> Row:
    shares = messages.select((pl.col(f"level {dial.name}") >= counting_level(dial)).mean() for dial in dials).row(0)
    by_dial = {dial.name: round(share, 4) for dial, share in zip(dials, shares, strict=True)}
    return Row(label=label, messages=len(messages), shares=by_dial)


def _summarise_periods(messages: pl.DataFrame, dials: Sequence[Dial]) -> list[Row]:
    """By the finest unit that gives a short table, and that nearly all dates are exact enough for."""
    day = (pl.col("date") + "-01-01").str.head(10).str.to_date("%Y-%m-%d", strict=False)
    dated = messages.with_columns(day=day).drop_nulls("day").sort("day")
    for unit, exactness, label in _UNITS:
        usable = dated.filter(pl.col("date").str.len_chars() >= exactness)
        groups = usable.group_by(pl.col("day").dt.truncate(unit), maintain_order=True)
        periods = [(start, part) for (start,), part in groups if len(part) >= FEWEST_IN_ROW and isinstance(start, date)]
        covered = sum(len(part) for _, part in periods)
        if unit == "1y" or (len(periods) <= _MOST_ROWS and covered >= _LEAST_COVERED * len(dated)):
            rows = [_summarise(start.strftime(label), part, dials) for start, part in periods]
            return rows if len(rows) > 1 else []
    return []


def largest_channels(messages: pl.DataFrame) -> list[str]:
    """Name the channels that get a row of their own. One alone gets none."""
    sizes = messages.group_by("channel").len().filter(pl.col("len") >= FEWEST_IN_ROW)
    largest = sizes.sort("len", "channel", descending=[True, False])["channel"].head(_MOST_ROWS).to_list()
    return largest if len(largest) > 1 else []


def _typical_levels(levels: pl.DataFrame) -> dict[str, int]:
    table = levels.to_numpy()
    distances = ((table - table.mean(axis=0)) ** 2).sum(axis=1)
    return levels.row(int(distances.argmin()), named=True)


def summarise_audience(messages: pl.DataFrame, all_messages: int, annotator: Annotator) -> Overview:
    """Summarise a frame with the columns `text`, `speaker`, `date` and `channel`."""
    dials = annotator.dials
    levels = annotator.annotate(messages["text"]).select(annotator.names)
    messages = messages.hstack(levels.rename(lambda name: f"level {name}"))
    shares = {}
    for dial in dials:
        counts = [int((levels[dial.name] == level).sum()) for level in range(dial.levels)]
        shares[dial.name] = [round(count / len(messages), 5) for count in counts]

    largest = largest_channels(messages)
    channels = [
        _summarise(f"Channel {number}", messages.filter(pl.col("channel") == channel), dials)
        for number, channel in enumerate(largest, 1)
    ]
    rest = messages.filter(~pl.col("channel").is_in(largest))
    has_rest = bool(largest) and len(rest) >= FEWEST_IN_ROW
    dates = messages["date"].drop_nulls().sort()
    return Overview(
        messages=len(messages),
        all_messages=all_messages,
        speakers=messages.filter(pl.col("speaker") != "")["speaker"].n_unique(),
        dates=[dates[0], dates[-1]] if len(dates) else [],
        typical=_typical_levels(levels),
        levels=shares,
        periods=_summarise_periods(messages, dials),
        channels=channels,
        other_channels=_summarise("All others", rest, dials) if has_rest else None,
    )
