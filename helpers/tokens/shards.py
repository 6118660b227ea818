"""Pack documents into windows, and write them as shards by stage: of 16-bit ids where they fit, else of 32-bit.

A window has `context + 1` ids: whole documents, a last end-of-text, then padding. Only a document longer than a window
is cut, so a text is never parted from its prefix by chance. The price is about 1% of padding.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..dials.register import Register
from ..errors import UserError
from ..files import aside, sha256, write_json
from ..run.settings import Settings
from . import mixture
from .mixture import DATA_STAGES
from .tokenizer import Tokenizer

SHARD_TOKENS = 50_000_000  # about 100 MB a file at 16 bits
ID_TYPES = {16: "<u2", 32: "<u4"}  # by the manifest's `id_bits`, which is left out at 16 so that its digest stays
_OPEN_WINDOWS = 64  # that a document may choose among


def pack(documents: Iterable[list[int]], context: int, end: int, pad: int) -> Iterator[list[int]]:
    """Windows holding `documents`, each of which opens with `end`. A document goes where it leaves least room."""

    def room(window: list[int]) -> int:
        return context - len(window)

    def closed(window: list[int]) -> list[int]:
        return [*window, end, *[pad] * room(window)]

    windows: list[list[int]] = []  # fullest first
    for ids in documents:
        was_cut = len(ids) > context
        while len(ids) > context:
            yield ids[: context + 1]
            ids = ids[context:]
        at = len(windows) if was_cut else bisect_left(windows, len(ids), key=room)  # a tail must open its window
        insort(windows, windows.pop(at) + ids if at < len(windows) else ids, key=room)
        if len(windows) > _OPEN_WINDOWS:
            yield closed(windows.pop(0))
    yield from map(closed, windows)


def _windows(
    documents: pl.DataFrame, dials: list[str], shown: np.ndarray, tokenizer: Tokenizer, context: int
) -> np.ndarray:
    @cache
    def prefix(*levels: int) -> list[int]:
        return tokenizer.prefix(Register.of(pair for pair in zip(dials, levels, strict=True) if pair[1] >= 0))

    levels = np.where(shown, documents.select(dials).to_numpy().astype(int), -1).tolist()
    texts = tokenizer.encode_all(documents["text"].to_list())
    befores = documents["before"].to_list() if "before" in documents.columns else [None] * len(texts)
    framed = (
        prefix(*row) + ids if before is None else [*before, *prefix(*row)[1:], *ids]
        for before, row, ids in zip(befores, levels, texts, strict=True)
    )
    windows = list(pack(framed, context, tokenizer.end, tokenizer.pad))
    return np.array(windows, ID_TYPES[tokenizer.id_bits]).reshape(-1, context + 1)


def write_shards(
    parts: Sequence[Path],
    held_out: pl.DataFrame,
    repeats: dict[str, list[int]],
    tokenizer: Tokenizer,
    settings: Settings,
    folder: Path,
    annotator: dict[str, Any],
    rewritten: pl.DataFrame | None = None,
    share: float = 1.0,
    base: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Write each stage's shards from a `share` of the annotated Parquet `parts`, and `rewritten`; returns the manifest.

    The dials are the keys of `repeats`. A row with ids in a column `before` is a reply, and follows them. `base`
    records the model whose tokenizer this is.
    """
    dials = list(repeats)
    if missing := [dial for dial in dials if dial not in tokenizer.levels]:
        raise UserError(f"the tokenizer has no tokens for {missing[0]}; make it with the annotator's `levels`.")
    random, context = np.random.RandomState(settings.seed), settings.context  # this generator never changes
    text_bytes = pl.scan_parquet(list(parts)).select(pl.col("text").str.len_bytes().cast(pl.Int64).sum())
    files_per_stage = 1 + text_bytes.collect(engine="streaming").item() // (10 * SHARD_TOKENS)  # 3 stages, 3.3 B/token
    tally: dict[str, Counter] = {stage: Counter() for stage in DATA_STAGES}

    with aside(folder) as scratch:
        scratch.mkdir()
        real = (mixture.repeated(part, repeats) for part in mixture.sample_of(parts, held_out=False, share=share))
        for documents in chain(real, [] if rewritten is None else [rewritten.with_columns(copy=pl.lit(0))]):
            dealt = mixture.deal_stages(documents, random)
            for number, stage in enumerate(DATA_STAGES):
                chosen = documents[random.permutation(np.flatnonzero(dealt == number))]
                shown = mixture.shown_dials(len(chosen), random, len(dials))
                windows = _windows(chosen, dials, shown, tokenizer, context)
                # Every file gets windows from every part, so shuffling within a file mixes all the sources.
                files = random.randint(files_per_stage, size=len(windows))
                for file in np.unique(files):
                    with (scratch / f"{stage}_{file:04}.bin").open("ab") as handle:
                        handle.write(windows[files == file].tobytes())
                sizes = chosen["text"].str.len_bytes().to_numpy()
                tally[stage].update(
                    documents=len(chosen),
                    bytes=int(sizes.sum()),
                    community_bytes=int(sizes[(chosen["stage"] != "general").to_numpy()].sum()),
                    padding=int((windows == tokenizer.pad).sum()),
                    **{f"{dial}_{level}": n for dial in dials for level, n in chosen[dial].value_counts().rows()},
                )
        dealt = mixture.deal_stages(held_out.with_columns(copy=0), random)
        dealt[:3] = range(len(dealt[:3]))  # however few are held out, no stage goes without
        for number, stage in enumerate(DATA_STAGES):
            chosen = held_out[random.permutation(np.flatnonzero(dealt == number))]
            if not len(chosen) or not tally[stage]["documents"]:
                raise UserError(f"the corpus is too small to give the {stage} stage any text; add more documents.")
            windows = _windows(chosen, dials, np.array(True), tokenizer, context)
            (scratch / f"validation_{stage}.bin").write_bytes(windows[random.permutation(len(windows))].tobytes())

        def entry(path: Path) -> dict[str, Any]:
            ids = path.stat().st_size * 8 // tokenizer.id_bits
            return {"file": path.name, "windows": ids // (context + 1), "sha256": sha256(path)}

        stages = {
            stage: {
                "train": [entry(path) for path in sorted(scratch.glob(f"{stage}_*.bin"))],
                "validation": entry(scratch / f"validation_{stage}.bin"),
                "counts": dict(sorted(tally[stage].items())),
            }
            for stage in DATA_STAGES
        }
        manifest = {"context": context, "seed": settings.seed, "annotator": annotator, "stages": stages}
        manifest |= {"base": base} if base else {}
        manifest |= {"id_bits": tokenizer.id_bits} if tokenizer.id_bits != 16 else {}
        write_json(scratch / "manifest.json", manifest)
    return manifest
