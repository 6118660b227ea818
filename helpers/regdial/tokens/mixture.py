"""What the model reads: how often each document is repeated, which stage gets it, and how much of its prefix shows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from regdial.dials.register import LEVELS

# The phases of the training mixture, in the order that a run reads them. "Stage" also means a notebook of the series
# (see `settings/tracks.py`). The two are unrelated, but stored keys and documented names use the word for both.
DATA_STAGES = ("general", "ramp", "anneal")

# The share of a source's documents that each stage gets, by the source's home stage. No share is zero, so no kind of
# text is ever out of sight, and community text grows from stage to stage.
STAGE_SHARES = {"general": (0.60, 0.30, 0.10), "ramp": (0.08, 0.62, 0.30), "anneal": (0.04, 0.46, 0.50)}
RARE_SHARE = 0.1  # documents at a level rarer than this are repeated to approach it
NO_LEVELS_SHARE = 0.08  # of documents have a prefix that shows no level
SOME_LEVELS_SHARE = 0.12  # show each level by a coin toss

Support = dict[str, list[int]]  # documents at each level of each dial, in the order of the dials


def level_support(documents: pl.LazyFrame, levels: Mapping[str, int] = LEVELS) -> Support:
    """Count the documents at each level of each dial."""
    counts = {dial: pl.concat_list(pl.col(dial).eq(level).sum() for level in range(n)) for dial, n in levels.items()}
    return documents.select(**counts).collect(engine="streaming").row(0, named=True)


def level_repeats(support: Support, max_repeats: int) -> dict[str, list[int]]:
    """Decide how many times a document at each level is read in one pass over the corpus."""
    wanted = RARE_SHARE * max(map(sum, support.values()))

    def repeats(documents: int) -> int:
        needed = round(wanted / max(documents, 1))
        return min(max(needed, 1), max_repeats)

    return {dial: [repeats(documents) for documents in counts] for dial, counts in support.items()}


def repeated(documents: pl.DataFrame, repeats: dict[str, list[int]]) -> pl.DataFrame:
    """Repeat each document as often as its rarest level asks, and number the copies from 0 in `copy`."""
    times_by_dial = [np.take(repeats[dial], documents[dial].to_numpy()) for dial in repeats]
    rows = np.repeat(np.arange(len(documents)), np.max(times_by_dial, axis=0))
    first_copies = np.searchsorted(rows, rows)
    return documents[rows].with_columns(copy=np.arange(len(rows)) - first_copies)


def deal_stages(documents: pl.DataFrame, rng: np.random.RandomState) -> np.ndarray:
    """Draw an index into `DATA_STAGES` for each row. Copies of one document go to the stages in turn."""
    stage_count = len(DATA_STAGES)
    homes = documents["stage"].replace_strict(DATA_STAGES, range(stage_count), return_dtype=pl.Int64).to_numpy()
    cumulative_shares = np.cumsum([STAGE_SHARES[home] for home in DATA_STAGES], axis=1)
    borders = cumulative_shares[homes, :-1]
    drawn = np.count_nonzero(rng.random_sample((len(documents), 1)) >= borders, axis=1)
    copy = documents["copy"].to_numpy()
    first_copies = np.arange(len(documents)) - copy
    return (drawn[first_copies] + copy) % stage_count


def draw_visible_dials(count: int, rng: np.random.RandomState, dials: int = len(LEVELS)) -> np.ndarray:
    """Draw which dials each of `count` prefixes shows, so that a user may leave any of them free."""
    draw = rng.random_sample((count, 1))
    toss = rng.random_sample((count, dials)) < 0.5
    shows_some = draw >= NO_LEVELS_SHARE
    shows_all = draw >= NO_LEVELS_SHARE + SOME_LEVELS_SHARE
    return shows_all | (shows_some & toss)


def sample_documents(parts: Sequence[Path], held_out: bool, share: float) -> Iterator[pl.DataFrame]:
    """Yield evenly spaced documents from one side of the split, a part at a time."""
    seen = 0
    for part in parts:
        documents = pl.scan_parquet(part).filter(pl.col("held_out") == held_out).collect()
        taken_so_far = np.floor((seen + np.arange(len(documents) + 1)) * min(share, 1.0))
        seen += len(documents)
        yield documents.filter(np.diff(taken_so_far) > 0)
