"""What the model reads: how often each document is repeated, which stage gets it, and how much of its prefix shows."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from regdial.dials.register import LEVELS

DATA_STAGES = ("general", "ramp", "anneal")

# The share of a source's documents that each stage gets, by the source's home stage. No share is zero, so no kind of
# text is ever out of sight, and community text grows from stage to stage.
STAGE_SHARES = {"general": (0.60, 0.30, 0.10), "ramp": (0.08, 0.62, 0.30), "anneal": (0.04, 0.46, 0.50)}
RARE_SHARE = 0.1  # documents at a level rarer than this are repeated to approach it
NO_LEVELS_SHARE, SOME_LEVELS_SHARE = 0.08, 0.12  # of documents whose prefix shows no level, or each by a coin toss

Support = dict[str, list[int]]  # documents at each level of each dial, in the order of the dials


def level_support(documents: pl.LazyFrame, levels: Mapping[str, int] = LEVELS) -> Support:
    counts = {dial: pl.concat_list(pl.col(dial).eq(level).sum() for level in range(n)) for dial, n in levels.items()}
    return documents.select(**counts).collect(engine="streaming").row(0, named=True)


def level_repeats(support: Support, max_repeats: int) -> dict[str, list[int]]:
    """How many times a document at each level is read in one pass over the corpus."""
    wanted = RARE_SHARE * max(map(sum, support.values()))
    return {dial: [min(max(round(wanted / max(n, 1)), 1), max_repeats) for n in support[dial]] for dial in support}


def repeated(documents: pl.DataFrame, repeats: dict[str, list[int]]) -> pl.DataFrame:
    """Each document as often as its rarest level asks, with the copies numbered from 0 in `copy`."""
    times = np.max([np.take(repeats[dial], documents[dial].to_numpy()) for dial in repeats], axis=0)
    rows = np.repeat(np.arange(len(documents)), times)
    return documents[rows].with_columns(copy=np.arange(len(rows)) - np.searchsorted(rows, rows))


def deal_stages(documents: pl.DataFrame, random: np.random.RandomState) -> np.ndarray:
    """An index into `DATA_STAGES` for each row. Copies of one document go to the stages in turn."""
    homes = documents["stage"].replace_strict(DATA_STAGES, range(3), return_dtype=pl.Int64).to_numpy()
    borders = np.cumsum([STAGE_SHARES[home] for home in DATA_STAGES], axis=1)[homes, :2]
    drawn = (random.random_sample(len(documents))[:, None] >= borders).sum(axis=1)
    copy = documents["copy"].to_numpy()
    return (drawn[np.arange(len(documents)) - copy] + copy) % 3


def draw_visible_dials(count: int, random: np.random.RandomState, dials: int = len(LEVELS)) -> np.ndarray:
    """Which dials each of `count` prefixes shows, so that a user may leave any of them free."""
    lot, toss = random.random_sample((count, 1)), random.random_sample((count, dials)) < 0.5
    return (lot >= NO_LEVELS_SHARE + SOME_LEVELS_SHARE) | ((lot >= NO_LEVELS_SHARE) & toss)


def sample_documents(parts: Sequence[Path], held_out: bool, share: float) -> Iterator[pl.DataFrame]:
    """Evenly spaced documents from one side of the split, a part at a time."""
    carried = 0
    for part in parts:
        documents = pl.scan_parquet(part).filter(pl.col("held_out") == held_out).collect()
        marks = np.floor((carried + np.arange(len(documents) + 1)) * min(share, 1.0))
        carried += len(documents)
        yield documents.filter(np.diff(marks) > 0)
