"""Find repeats in any number of documents with a fixed amount of memory, by sorting fingerprints on disk.

Short texts must match exactly. Longer ones are compared by MinHash over their word pairs, which is a matter of
chance near the threshold: two texts that share half their pairs match 6% of the time, and at 80% they match 95%.
Every hash is XXH64 or plain arithmetic, so the outcome does not depend on any library's version.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np
import polars as pl
from xxhash import xxh64_intdigest

_SHORT = 8  # words; a text with fewer is only ever an exact duplicate
_BANDS, _ROWS = 16, 8
_IN_MEMORY = 400_000  # fingerprints sorted at a time
_ENTRY = np.dtype([("key", "<u8"), ("document", "<u4"), ("exact", "?")])
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _hashes(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(xxh64_intdigest, map(str.encode, texts)), np.uint64)


def _mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ values >> np.uint64(32)) * _ODD
    return values ^ values >> np.uint64(29)


def hash_fractions(texts: pl.Series, words: pl.Series) -> np.ndarray:
    """A number from 0 to 1 for each text, drawn from its words: `So real!` and `so real` get the same."""
    return _hashes(joined or text for joined, text in zip(words.list.join(" "), texts, strict=True)) / 2.0**64


def fingerprints(texts: pl.Series, words: pl.Series) -> np.ndarray:
    """A row per text: its own hash, then a hash per MinHash band, which is 0 for a short text."""
    keys = np.zeros((len(texts), 1 + _BANDS), np.uint64)
    keys[:, 0] = _hashes(texts.to_list())
    long = words.list.len() >= _SHORT
    if not long.any():
        return keys
    words = words.filter(long)
    flat, ends = words.explode(), words.list.len().to_numpy().cumsum(dtype=np.int64)
    distinct = flat.unique()
    hashed = flat.replace_strict(distinct, pl.Series(_hashes(distinct.to_list()))).to_numpy()
    pairs = _mixed(hashed * _ODD + np.roll(hashed, -1)).astype(np.uint32)
    pairs[ends - 1] = pairs[ends - 2]  # a last word has no pair in its own text
    starts = np.concatenate([[0], ends[:-1]])
    factors = _hashes(map(str, range(_BANDS * _ROWS))).astype(np.uint32) | 1  # each one shuffles the 32-bit numbers
    bands = np.empty((_BANDS, len(words)), np.uint64)
    for band, shuffles in enumerate(factors.reshape(_BANDS, _ROWS)):
        bands[band] = band
        for factor in shuffles:
            bands[band] = _mixed(bands[band] + np.minimum.reduceat(pairs * factor, starts))
    keys[long.to_numpy(), 1:] = bands.T
    return keys


def _deal(entries: np.ndarray, piles: np.ndarray, folder: Path, name: str) -> None:
    """Append each entry to the file of its pile."""
    order = np.argsort(piles, kind="stable")
    numbers, starts = np.unique(piles[order], return_index=True)
    for number, rows in zip(numbers, np.split(order, starts[1:]), strict=False):
        with (folder / f"{name}-{number}").open("ab") as file:
            file.write(entries[rows].tobytes())


def _entries(files: Iterable[Path]) -> Iterator[np.ndarray]:
    held, first = [np.empty(0, _ENTRY)], 0
    for file in files:
        keys = np.load(file)
        rows, columns = np.nonzero(keys)
        held.append(np.rec.fromarrays([keys[rows, columns], rows + first, columns == 0], dtype=_ENTRY))
        first += len(keys)
        if sum(map(len, held)) >= _IN_MEMORY / 2:
            yield np.concatenate(held)
            held = held[:1]
    yield np.concatenate(held)


def _repeats(pile: Path) -> Iterator[np.ndarray]:
    """The entries whose key came earlier. Read in pieces, since a million copies of one text share a pile."""
    seen = np.empty(0, np.uint64)
    with pile.open("rb") as file:
        while len(entries := np.fromfile(file, _ENTRY, _IN_MEMORY)):
            known = len(seen)
            seen, firsts = np.unique(np.concatenate([seen, entries["key"]]), return_index=True)
            yield np.delete(entries, firsts[firsts >= known] - known)


def find_repeats(groups: Sequence[Sequence[Path]], folder: Path) -> None:
    """Note in `folder` which documents repeat an earlier one. `groups` lists saved `fingerprints`, in order."""
    sizes = [sum(len(np.load(file, mmap_mode="r")) for file in group) for group in groups]
    starts = np.array([0, *accumulate(sizes)])
    piles = np.uint64(starts[-1] * (1 + _BANDS) // _IN_MEMORY + 1)
    for entries in _entries(file for group in groups for file in group):
        _deal(entries, entries["key"] % piles, folder, "keys")
    for pile in sorted(folder.glob("keys-*")):
        for entries in _repeats(pile):
            owners = np.searchsorted(starts, entries["document"], side="right") - 1
            entries["document"] = entries["document"] - starts[owners]
            _deal(entries, owners, folder, "repeats")
        pile.unlink()


def verdicts(folder: Path, group: int, size: int) -> pl.Series:
    """`duplicate`, `near-duplicate` or null for each of the `size` documents in a group of `find_repeats`."""
    file = folder / f"repeats-{group}"
    entries = np.fromfile(file, _ENTRY) if file.exists() else np.empty(0, _ENTRY)
    kinds = np.zeros(size, np.uint32)
    kinds[entries["document"]] = 1
    kinds[entries["document"][entries["exact"]]] = 2
    return pl.Series([None, "near-duplicate", "duplicate"]).gather(kinds)
