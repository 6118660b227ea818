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
_BANDS = 16  # two texts match if any band does
_ROWS = 8  # min-hashes in a band, which must all be equal
_IN_MEMORY = 400_000  # fingerprints sorted at a time
_ENTRY = np.dtype([("key", "<u8"), ("document", "<u4"), ("exact", "?")])
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _hash_all(texts: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(xxh64_intdigest, map(str.encode, texts)), np.uint64)


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Spread each bit of a number over all 64."""
    values = (values ^ values >> np.uint64(32)) * _ODD
    return values ^ values >> np.uint64(29)


def hash_fractions(texts: pl.Series, words: pl.Series) -> np.ndarray:
    """A number from 0 to 1 for each text, drawn from its words: `So real!` and `so real` get the same."""
    return _hash_all(joined or text for joined, text in zip(words.list.join(" "), texts, strict=True)) / 2.0**64


def _hash_word_pairs(words: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return a 32-bit hash for each pair of neighbouring words, text after text, and where each text starts."""
    flat = words.explode()
    distinct = flat.unique()
    distinct_hashes = pl.Series(_hash_all(distinct.to_list()))
    hashes = flat.replace_strict(distinct, distinct_hashes).to_numpy()
    pairs = _mix_bits(hashes * _ODD + np.roll(hashes, -1)).astype(np.uint32)
    ends = words.list.len().to_numpy().cumsum(dtype=np.int64)
    pairs[ends - 1] = pairs[ends - 2]  # a last word has no pair in its own text
    starts = np.concatenate([[0], ends[:-1]])
    return pairs, starts


def _minhash_bands(words: pl.Series) -> np.ndarray:
    """Hash each band of each text's MinHash signature. The result is (texts, bands)."""
    pairs, starts = _hash_word_pairs(words)
    seeds = map(str, range(_BANDS * _ROWS))
    factors = _hash_all(seeds).astype(np.uint32) | 1  # an odd factor permutes the 32-bit numbers
    bands = np.empty((_BANDS, len(words)), np.uint64)
    for band, band_factors in enumerate(factors.reshape(_BANDS, _ROWS)):
        bands[band] = band
        for factor in band_factors:
            smallest = np.minimum.reduceat(pairs * factor, starts)
            bands[band] = _mix_bits(bands[band] + smallest)
    return bands.T


def fingerprints(texts: pl.Series, words: pl.Series) -> np.ndarray:
    """A row per text: its own hash, then a hash per MinHash band, which is 0 for a short text."""
    keys = np.zeros((len(texts), 1 + _BANDS), np.uint64)
    keys[:, 0] = _hash_all(texts.to_list())
    long = words.list.len() >= _SHORT
    if long.any():
        keys[long.to_numpy(), 1:] = _minhash_bands(words.filter(long))
    return keys


def _append_to_piles(entries: np.ndarray, piles: np.ndarray, folder: Path, name: str) -> None:
    """Append each entry to the file of its pile."""
    order = np.argsort(piles, kind="stable")
    numbers, starts = np.unique(piles[order], return_index=True)
    for number, rows in zip(numbers, np.split(order, starts[1:]), strict=False):
        with (folder / f"{name}-{number}").open("ab") as file:
            file.write(entries[rows].tobytes())


def _load_entries(files: Iterable[Path]) -> Iterator[np.ndarray]:
    """Yield an entry for each fingerprint in `files`, in arrays of bounded size. Documents are numbered throughout."""
    held = [np.empty(0, _ENTRY)]
    first = 0
    for file in files:
        keys = np.load(file)
        rows, columns = np.nonzero(keys)
        held.append(np.rec.fromarrays([keys[rows, columns], rows + first, columns == 0], dtype=_ENTRY))
        first += len(keys)
        if sum(map(len, held)) >= _IN_MEMORY / 2:
            yield np.concatenate(held)
            held = held[:1]
    yield np.concatenate(held)


def _repeated_entries(pile: Path) -> Iterator[np.ndarray]:
    """The entries whose key came earlier. Read in pieces, since a million copies of one text share a pile."""
    seen = np.empty(0, np.uint64)
    with pile.open("rb") as file:
        while True:
            entries = np.fromfile(file, _ENTRY, _IN_MEMORY)
            if not len(entries):
                return
            known = len(seen)
            seen, firsts = np.unique(np.concatenate([seen, entries["key"]]), return_index=True)
            first_occurrences = firsts[firsts >= known] - known
            yield np.delete(entries, first_occurrences)


def find_repeats(groups: Sequence[Sequence[Path]], folder: Path) -> None:
    """Note in `folder` which documents repeat an earlier one. `groups` lists saved `fingerprints`, in order.

    Equal keys land in the same pile, so each pile is searched alone. The repeats are then filed under their groups.
    """
    sizes = [sum(len(np.load(file, mmap_mode="r")) for file in group) for group in groups]
    starts = np.array([0, *accumulate(sizes)])
    piles = np.uint64(starts[-1] * (1 + _BANDS) // _IN_MEMORY + 1)
    for entries in _load_entries(file for group in groups for file in group):
        _append_to_piles(entries, entries["key"] % piles, folder, "keys")
    for pile in sorted(folder.glob("keys-*")):
        for entries in _repeated_entries(pile):
            owners = np.searchsorted(starts, entries["document"], side="right") - 1
            entries["document"] = entries["document"] - starts[owners]
            _append_to_piles(entries, owners, folder, "repeats")
        pile.unlink()


def verdicts(folder: Path, group: int, size: int) -> pl.Series:
    """`duplicate`, `near-duplicate` or null for each of the `size` documents in a group of `find_repeats`."""
    file = folder / f"repeats-{group}"
    entries = np.fromfile(file, _ENTRY) if file.exists() else np.empty(0, _ENTRY)
    kinds = np.zeros(size, np.uint32)
    kinds[entries["document"]] = 1
    kinds[entries["document"][entries["exact"]]] = 2
    return pl.Series([None, "near-duplicate", "duplicate"]).gather(kinds)
