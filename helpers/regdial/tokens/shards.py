"""Pack documents into windows, and write them as shards by stage: of 16-bit ids where they fit, else of 32-bit.

A window has `context + 1` ids: whole documents, a last end-of-text, then padding. Only a document longer than a window
is cut, so a text is never parted from its prefix by chance. The price is about 1% of padding.

A large corpus is packed in lots, one to a core, and a killed job resumes from the finished ones. A lot takes every
n-th file of the corpus, so each holds the sources in the same proportions.
"""

import hashlib
import math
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
_HIDDEN = -1  # in place of a level that a prefix does not show
_OPEN_WINDOWS = 64  # that a document may choose among
_LOT_FILES = 4  # of each stage: a lot is 2 GB of text


def pack(documents: Iterable[list[int]], context: int, end: int, pad: int) -> Iterator[list[int]]:
    """Yield windows holding `documents`, each of which opens with `end`. A document goes where it leaves least room."""

    def room(window: list[int]) -> int:
        return context - len(window)

    def close(window: list[int]) -> list[int]:
        return window + [end] + [pad] * room(window)

    windows: list[list[int]] = []  # fullest first
    for ids in documents:
        was_cut = len(ids) > context
        while len(ids) > context:
            yield ids[: context + 1]
            ids = ids[context:]
        if not was_cut:  # the tail of a cut document must open its window
            best_fit = bisect_left(windows, len(ids), key=room)
            if best_fit < len(windows):
                ids = windows.pop(best_fit) + ids
        insort(windows, ids, key=room)
        if len(windows) > _OPEN_WINDOWS:
            yield close(windows.pop(0))
    yield from map(close, windows)


class _Packer:
    """Makes the windows of one lot in `folder`, and counts what goes into each stage."""

    def __init__(self, folder: Path, tokenizer: Tokenizer, dials: list[str], context: int, seed: Any) -> None:
        self._folder = folder
        self._tokenizer = tokenizer
        self._dials = dials
        self._context = context
        self._encode = column_encoder(tokenizer)
        self._rng = np.random.RandomState(seed)  # NumPy promises never to change this generator
        self.counts: dict[str, Counter] = {stage: Counter() for stage in DATA_STAGES}

    def add(self, documents: pl.DataFrame, files: range) -> None:
        """Deal out training documents. Every file gets windows from every call, so each mixes all the sources."""
        stages = mixture.deal_stages(documents, self._rng)
        for stage, chosen, encoded in self._split_by_stage(documents, stages):
            visible = mixture.draw_visible_dials(len(chosen), self._rng, len(self._dials))
            windows = self._make_windows(chosen, encoded, visible)
            drawn = self._rng.randint(len(files), size=len(windows))
            for index in np.unique(drawn):
                with (self._folder / f"{stage}_{files[index]:04}.bin").open("ab") as shard:
                    shard.write(windows[drawn == index].tobytes())
            self._count(stage, chosen, windows)

    def add_validation(self, held_out: pl.DataFrame) -> None:
        """Write each stage's validation file, in which every prefix shows all its levels."""
        held_out = held_out.with_columns(copy=0)
        stages = mixture.deal_stages(held_out, self._rng)
        reserved = min(len(stages), len(DATA_STAGES))
        stages[:reserved] = range(reserved)  # however few are held out, no stage goes without
        for stage, chosen, encoded in self._split_by_stage(held_out, stages):
            windows = self._make_windows(chosen, encoded, visible=np.array(True))
            shuffled = windows[self._rng.permutation(len(windows))]
            (self._folder / f"validation_{stage}.bin").write_bytes(shuffled.tobytes())

    def _split_by_stage(self, documents: pl.DataFrame, stages: np.ndarray) -> Iterator[tuple[str, pl.DataFrame, list]]:
        """Yield each stage's documents, shuffled, with the ids of their texts. A repeated text is encoded once."""
        is_first_copy = (documents["copy"] == 0).to_numpy()
        encoded = self._encode(documents["text"].filter(is_first_copy))
        text_of_row = is_first_copy.cumsum() - 1
        for number, stage in enumerate(DATA_STAGES):
            rows = self._rng.permutation(np.flatnonzero(stages == number))
            yield stage, documents[rows], [encoded[text] for text in text_of_row[rows]]

    def _make_windows(self, documents: pl.DataFrame, encoded: list[list[int]], visible: np.ndarray) -> np.ndarray:
        tokenizer = self._tokenizer
        prefixed = self._add_prefixes(documents, encoded, visible)
        windows = list(pack(prefixed, self._context, tokenizer.end, tokenizer.pad))
        return np.array(windows, ID_TYPES[tokenizer.id_bits]).reshape(-1, self._context + 1)

    def _add_prefixes(
        self, documents: pl.DataFrame, encoded: list[list[int]], visible: np.ndarray
    ) -> Iterator[list[int]]:
        """Yield each document's ids after those of its register. A reply's register follows the turns before it."""

        @cache
        def prefix(*levels: int) -> list[int]:
            pairs = zip(self._dials, levels, strict=True)
            return self._tokenizer.prefix(Register.of((dial, level) for dial, level in pairs if level != _HIDDEN))

        all_levels = documents.select(self._dials).to_numpy().astype(int)
        visible_levels = np.where(visible, all_levels, _HIDDEN).tolist()
        befores = documents["before"].to_list() if "before" in documents.columns else [None] * len(encoded)
        for before, levels, ids in zip(befores, visible_levels, encoded, strict=True):
            if before is None:
                yield prefix(*levels) + ids
            else:
                yield before + prefix(*levels)[1:] + ids

    def _count(self, stage: str, documents: pl.DataFrame, windows: np.ndarray) -> None:
        sizes = documents["text"].str.len_bytes().to_numpy()
        is_community = (documents["stage"] != "general").to_numpy()
        counts = self.counts[stage]
        counts["documents"] += len(documents)
        counts["bytes"] += int(sizes.sum())
        counts["community_bytes"] += int(sizes[is_community].sum())
        counts["padding"] += int(np.count_nonzero(windows == self._tokenizer.pad))
        for dial in self._dials:
            for level, count in documents[dial].value_counts().rows():
                counts[f"{dial}_{level}"] += count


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
    resuming.mark_finished(lot.folder, files, counts=packer.counts, sha256={file.name: sha256(file) for file in files})


def _gather_lots(lots: Sequence[Path], folder: Path, window_bytes: int) -> dict[str, Any]:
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


def _count_files_per_stage(parts: Sequence[Path]) -> int:
    sizes = pl.scan_parquet(list(parts)).select(pl.col("text").str.len_bytes().cast(pl.Int64).sum())
    text_bytes = sizes.collect(engine="streaming").item()
    return 1 + text_bytes // (10 * SHARD_TOKENS)  # there are 3 stages, and about 3.3 bytes to a token


def _hash_frame(frame: pl.DataFrame) -> str:
    return hashlib.sha256(frame.write_ndjson().encode()).hexdigest()


def _plan_lots(
    parts: Sequence[Path],
    held_out: pl.DataFrame,
    rewritten: pl.DataFrame | None,
    folder: Path,
    recipe: str,
    seed: int,
) -> list[_Lot]:
    """Divide the work into lots. Each one's folder is named by all that goes into it, so a finished one can be kept."""
    files_per_stage = _count_files_per_stage(parts)
    count = min(math.ceil(files_per_stage / _LOT_FILES), len(parts))
    recipes = [[recipe, number, files_per_stage, *map(sha256, parts[number::count])] for number in range(count)]
    return [
        _Lot(
            folder=lot_folder,
            seed=seed if number == 0 else [seed, number],
            parts=parts[number::count],
            rewritten=None if rewritten is None else rewritten[number::count],
            held_out=held_out if number == 0 else None,
            files=range(number, files_per_stage, count),
        )
        for number, lot_folder in enumerate(resuming.part_folders(folder, recipes))
    ]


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
    context = settings.context
    frame_hashes = [_hash_frame(held_out), _hash_frame(held_out.clear() if rewritten is None else rewritten)]
    recipe = digest([__version__, tokenizer.stored, [*repeats.items()], settings.seed, context, share, frame_hashes])
    lots = _plan_lots(parts, held_out, rewritten, folder, recipe, settings.seed)

    pending = [lot for lot in lots if not resuming.read_receipt(lot.folder)]
    pack_lot = partial(_pack_lot, tokenizer_json=tokenizer.stored, repeats=repeats, context=context, share=share)
    with worker_pool(settings.workers if len(pending) > 1 else 1) as (parallel_map, _):
        results = parallel_map(pack_lot, pending)
        for _ in with_progress(pending, "packing lots"):
            next(results)

    with atomic_write(folder) as scratch:
        scratch.mkdir()
        window_bytes = (context + 1) * tokenizer.id_bits // 8
        try:
            stages = _gather_lots([lot.folder for lot in lots], scratch, window_bytes)
        finally:
            remove(resuming.work_folder(folder))
        manifest = {"context": context, "seed": settings.seed, "annotator": annotator, "stages": stages}
        if base:
            manifest["base"] = base
        if tokenizer.id_bits != 16:
            manifest["id_bits"] = tokenizer.id_bits
        write_json(scratch / "manifest.json", manifest)
    return manifest
