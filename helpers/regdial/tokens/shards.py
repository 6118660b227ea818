"""Pack documents into windows, and write them as shards by stage: of 16-bit ids where they fit, else of 32-bit.

A window has `context + 1` ids: whole documents, a last end-of-text, then padding. Only a document longer than a window
is cut, so a text is never parted from its prefix by chance. The price is about 1% of padding.

A large corpus is packed in lots, one to a core, and a killed job resumes from the finished ones. A lot takes every
n-th file of the corpus, so each holds the sources in the same proportions.
"""

import hashlib
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from regdial import __version__
from regdial.corpus.workers import worker_pool
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.files import atomic_write, digest, remove, sha256, write_json
from regdial.runs import resuming
from regdial.settings import Settings
from regdial.status import with_progress
from regdial.tokens import mixture
from regdial.tokens.encoding import column_encoder
from regdial.tokens.loader import ID_TYPES
from regdial.tokens.mixture import DATA_STAGES
from regdial.tokens.tokenizer import Tokenizer

SHARD_TOKENS = 50_000_000  # about 100 MB a file at 16 bits
_OPEN_WINDOWS = 64  # that a document may choose among
_LOT_FILES = 4  # of each stage: a lot is 2 GB of text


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


class _Packer:
    """Makes the windows of one lot in `folder`, and counts what goes into each stage."""

    def __init__(self, folder: Path, tokenizer: Tokenizer, dials: list[str], context: int, seed: Any) -> None:
        self._folder, self._tokenizer, self._dials, self._context = folder, tokenizer, dials, context
        self._encode = column_encoder(tokenizer)
        self._random = np.random.RandomState(seed)  # this generator never changes
        self.tally: dict[str, Counter] = {stage: Counter() for stage in DATA_STAGES}

    def _by_stage(self, documents: pl.DataFrame, dealt: np.ndarray) -> Iterator[tuple[str, pl.DataFrame, list]]:
        """Each stage's documents, shuffled, with the ids of their texts. A repeated text is encoded once."""
        first = (documents["copy"] == 0).to_numpy()
        encoded, original = self._encode(documents["text"].filter(first)), first.cumsum() - 1
        for number, stage in enumerate(DATA_STAGES):
            rows = self._random.permutation(np.flatnonzero(dealt == number))
            yield stage, documents[rows], [encoded[row] for row in original[rows]]

    def _windows(self, documents: pl.DataFrame, texts: list[list[int]], shown: np.ndarray) -> np.ndarray:
        tokenizer, dials = self._tokenizer, self._dials

        @cache
        def prefix(*levels: int) -> list[int]:
            return tokenizer.prefix(Register.of(pair for pair in zip(dials, levels, strict=True) if pair[1] >= 0))

        levels = np.where(shown, documents.select(dials).to_numpy().astype(int), -1).tolist()
        befores = documents["before"].to_list() if "before" in documents.columns else [None] * len(texts)
        framed = (
            prefix(*row) + ids if before is None else [*before, *prefix(*row)[1:], *ids]
            for before, row, ids in zip(befores, levels, texts, strict=True)
        )
        windows = list(pack(framed, self._context, tokenizer.end, tokenizer.pad))
        return np.array(windows, ID_TYPES[tokenizer.id_bits]).reshape(-1, self._context + 1)

    def add(self, documents: pl.DataFrame, files: range) -> None:
        """Deal out training documents. Every file gets windows from every call, so each mixes all the sources."""
        random, dials = self._random, self._dials
        for stage, chosen, texts in self._by_stage(documents, mixture.deal_stages(documents, random)):
            windows = self._windows(chosen, texts, mixture.draw_visible_dials(len(chosen), random, len(dials)))
            drawn = random.randint(len(files), size=len(windows))
            for file in np.unique(drawn):
                with (self._folder / f"{stage}_{files[file]:04}.bin").open("ab") as handle:
                    handle.write(windows[drawn == file].tobytes())
            sizes = chosen["text"].str.len_bytes().to_numpy()
            self.tally[stage].update(
                documents=len(chosen),
                bytes=int(sizes.sum()),
                community_bytes=int(sizes[(chosen["stage"] != "general").to_numpy()].sum()),
                padding=int((windows == self._tokenizer.pad).sum()),
                **{f"{dial}_{level}": n for dial in dials for level, n in chosen[dial].value_counts().rows()},
            )

    def add_validation(self, held_out: pl.DataFrame) -> None:
        held_out = held_out.with_columns(copy=0)
        dealt = mixture.deal_stages(held_out, self._random)
        dealt[:3] = range(len(dealt[:3]))  # however few are held out, no stage goes without
        for stage, chosen, texts in self._by_stage(held_out, dealt):
            windows = self._windows(chosen, texts, np.array(True))
            shuffled = windows[self._random.permutation(len(windows))]
            (self._folder / f"validation_{stage}.bin").write_bytes(shuffled.tobytes())


class _Lot(NamedTuple):
    folder: Path
    seed: int | list[int]
    parts: Sequence[Path]
    rewritten: pl.DataFrame | None
    held_out: pl.DataFrame | None  # the first lot has the validation files
    files: range  # the numbers of its shards


def _pack_lot(lot: _Lot, tokenizer_json: str, repeats: dict[str, list[int]], context: int, share: float) -> None:
    remove(lot.folder)
    lot.folder.mkdir()
    packer = _Packer(lot.folder, Tokenizer(tokenizer_json), list(repeats), context, lot.seed)
    for part in mixture.sample_documents(lot.parts, held_out=False, share=share):
        packer.add(mixture.repeated(part, repeats), lot.files)
    if lot.rewritten is not None:
        packer.add(lot.rewritten.with_columns(copy=0), lot.files)
    if lot.held_out is not None:
        packer.add_validation(lot.held_out)
    files = sorted(lot.folder.glob("*.bin"))
    resuming.mark_finished(lot.folder, files, counts=packer.tally, sha256={file.name: sha256(file) for file in files})


def _gathered(lots: Sequence[Path], folder: Path, window_bytes: int) -> dict[str, Any]:
    """Move the shards of finished `lots` into `folder`, and describe each stage."""
    receipts: list[Any] = [resuming.read_receipt(lot) for lot in lots]
    entries = {}
    for lot, receipt in zip(lots, receipts, strict=True):
        for name, size in receipt["bytes"].items():
            (lot / name).rename(folder / name)
            entries[name] = {"file": name, "windows": size // window_bytes, "sha256": receipt["sha256"][name]}
    stages = {}
    for stage in DATA_STAGES:
        counts: Counter[str] = Counter()
        for receipt in receipts:
            counts.update(receipt["counts"][stage])
        train = [entries[name] for name in sorted(entries) if name.startswith(stage)]
        validation = entries[f"validation_{stage}.bin"]
        if not train or not validation["windows"]:
            raise UserError(f"the corpus is too small to give the {stage} stage any text; add more documents.")
        stages[stage] = {"train": train, "validation": validation, "counts": dict(sorted(counts.items()))}
    return stages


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
    if missing := [dial for dial in repeats if dial not in tokenizer.levels]:
        raise UserError(f"the tokenizer has no tokens for {missing[0]}; make it with the annotator's `levels`.")
    seed, context, added = settings.seed, settings.context, held_out.clear() if rewritten is None else rewritten
    text_bytes = pl.scan_parquet(list(parts)).select(pl.col("text").str.len_bytes().cast(pl.Int64).sum())
    files_per_stage = 1 + text_bytes.collect(engine="streaming").item() // (10 * SHARD_TOKENS)  # 3 stages, 3.3 B/token
    count = min(-(-files_per_stage // _LOT_FILES), len(parts))
    frames = [hashlib.sha256(frame.write_ndjson().encode()).hexdigest() for frame in (held_out, added)]
    recipe = digest([__version__, tokenizer._stored, [*repeats.items()], seed, context, share, frames])
    recipes = [[recipe, number, files_per_stage, *map(sha256, parts[number::count])] for number in range(count)]

    lots = resuming.part_folders(folder, recipes)
    pending = [
        _Lot(
            lot,
            [seed, number] if number else seed,
            parts[number::count],
            None if rewritten is None else rewritten[number::count],
            None if number else held_out,
            range(number, files_per_stage, count),
        )
        for number, lot in enumerate(lots)
        if not resuming.read_receipt(lot)
    ]
    pack_lot = partial(_pack_lot, tokenizer_json=tokenizer._stored, repeats=repeats, context=context, share=share)
    with worker_pool(settings.workers if len(pending) > 1 else 1) as (spread, _):
        for _ in zip(with_progress(pending, "packing lots"), spread(pack_lot, pending), strict=True):
            pass

    with atomic_write(folder) as scratch:
        scratch.mkdir()
        try:
            stages = _gathered(lots, scratch, (context + 1) * tokenizer.id_bits // 8)
        finally:
            remove(resuming.work_folder(folder))
        manifest = {"context": context, "seed": seed, "annotator": annotator, "stages": stages}
        manifest |= {"base": base} if base else {}
        manifest |= {"id_bits": tokenizer.id_bits} if tokenizer.id_bits != 16 else {}
        write_json(scratch / "manifest.json", manifest)
    return manifest
