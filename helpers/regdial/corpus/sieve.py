"""Every step that decides a document's fate, a batch at a time: repair, scrub, route, filter, then remove repeats.

A run of handles is cut to one, because a model would learn to repeat them. A hash of its words decides whether a text
is held out, so that "So real!" and "so real" fall on the same side. Near copies that are not caught can fall on both.
"""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from regdial.corpus import duplicates
from regdial.corpus.filters import drop_reasons
from regdial.corpus.repair import cap_runs, repair
from regdial.corpus.routing import POOLS, route, words_of
from regdial.corpus.scrubbing import scrub
from regdial.files import atomic_write
from regdial.reading.batches import map_batches
from regdial.reading.records import Row
from regdial.settings import Settings


def collapse_handles(texts: pl.Series) -> pl.Series:
    """A row of handles as one, which is how a corpus keeps it: a model would learn to loop on the row."""
    return texts.str.replace_all(r"<\|user\|>(?:\s*<\|user\|>)+", "<|user|>")


def sift(rows: Sequence[Row], settings: Settings) -> tuple[pl.DataFrame, np.ndarray]:
    """Judge each row on its own. Returns a frame with a line per row, and the fingerprints of those that pass."""
    schema = {"text": pl.String, "where": pl.String, "problem": pl.String, "date": pl.String, "bot": pl.Boolean}
    columns = zip(*rows, strict=True)
    frame = pl.DataFrame(dict(zip(Row._fields, columns, strict=True)), schema)
    repaired = repair(frame["text"])
    scrubbed = scrub(repaired)
    frame = frame.with_columns(cap_runs(scrubbed))
    texts = frame["text"]
    sound = pl.col("problem").is_null()
    words = words_of(texts)
    as_kept = collapse_handles(texts)
    frame = frame.with_columns(
        language=pl.when(sound).then(route(texts, words)),
        held_out=duplicates.hash_fractions(as_kept, words) < settings.held_out,
        where=pl.when(~sound).then("where"),
    )
    frame = frame.with_columns(
        dropped=pl.coalesce(
            "problem",
            pl.when("bot").then(pl.lit("bot")),
            pl.when(~pl.col("language").is_in(POOLS)).then(pl.lit("language")),
            drop_reasons(texts, words, settings.safety, settings.profanity),
        )
    )
    keys = duplicates.fingerprints(as_kept, words)
    keys[frame["dropped"].is_not_null().to_numpy()] = 0  # a dropped text must not push out a later one
    return frame.drop("problem", "bot"), keys


def store_batch(file: Path, frame: pl.DataFrame, keys: np.ndarray) -> None:
    """Save a sifted batch. The Parquet `file` comes last, so it vouches for the fingerprints beside it."""
    with atomic_write(file.with_suffix(".npy")) as scratch, scratch.open("wb") as handle:
        np.save(handle, keys)
    with atomic_write(file) as scratch:
        frame.write_parquet(scratch, compression="zstd", compression_level=1, statistics=False)


def load_group(files: Sequence[Path], repeats: Path, group: int) -> pl.DataFrame:
    """The stored batches of one group of `find_repeats`, with the repeats marked as dropped."""
    frame = pl.concat(pl.read_parquet(file, glob=False) for file in files)
    verdicts = duplicates.verdicts(repeats, group, len(frame))
    return frame.with_columns(pl.col("dropped").fill_null(verdicts))


def clean(rows: Iterable[Row], settings: Settings) -> Iterator[pl.DataFrame]:
    """What a corpus build makes of `rows`, in their order. They wait on disk until the last one is read."""
    with tempfile.TemporaryDirectory(prefix="regdial-") as name:
        folder = Path(name)
        files = []
        sifted = map_batches(partial(sift, settings=settings), rows)
        for number, (frame, keys) in enumerate(sifted):
            file = folder / f"{number}.parquet"
            np.save(file.with_suffix(".npy"), keys)
            frame.write_parquet(file, compression="lz4", statistics=False)
            files.append(file)
        duplicates.find_repeats([[file.with_suffix(".npy")] for file in files], folder)
        for number, file in enumerate(files):
            yield load_group([file], folder, number)


def preview(texts: Iterable[str], settings: Settings | None = None) -> pl.DataFrame:
    """A few texts as typed, beside what the corpus would keep of them."""
    rows = [Row(text, where="") for text in texts]
    frame = pl.concat(clean(rows, settings or Settings()))
    return frame.select(pl.Series("typed", [row.text for row in rows]), "text", "language", "dropped")
