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

from regdial.corpus.word_arrays import number_distinct, rectangles

_SHORT = 8  # words; a text with fewer is only ever an exact duplicate
_BANDS = 16  # two texts match if any band does
_ROWS = 8  # min-hashes in a band, which must all be equal
_PAIRS_AT_ONCE = 4096  # so that their permutations stay in the processor's cache
_IN_MEMORY = 400_000  # fingerprints sorted at a time
_ENTRY = np.dtype([("key", "<u8"), ("document", "<u4"), ("exact", "?")])
_ODD = np.uint64(0x9E3779B97F4A7C15)


def _hash_all(texts: pl.Series) -> np.ndarray:
    return np.fromiter(map(xxh64_intdigest, texts.cast(pl.Binary).to_list()), np.uint64)


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """Spread each bit of a number over all 64."""
    values = (values ^ values >> np.uint64(32)) * _ODD
    return values ^ values >> np.uint64(29)


def hash_fractions(texts: pl.Series, words: pl.Series) -> np.ndarray:
    """A number from 0 to 1 for each text, drawn from its words: `So real!` and `so real` get the same."""
    joined = words.list.join(" ")
    return _hash_all(joined.zip_with(joined != "", texts)) / 2.0**64


def _hash_word_pairs(words: pl.Series) -> np.ndarray:
    """Hash each word with the next to 32 bits, text after text. The pair of a text's last word reaches outside it."""
    vocabulary, numbers = number_distinct(words.explode())
    hashes = _hash_all(vocabulary)[numbers]
    return _mix_bits(hashes * _ODD + np.roll(hashes, -1)).astype(np.uint32)


def _minhashes(words: pl.Series) -> np.ndarray:
    """Find each text's smallest pair under each permutation."""
    pairs = _hash_word_pairs(words)
    seeds = pl.Series(range(_BANDS * _ROWS)).cast(pl.String)
    factors = _hash_all(seeds).astype(np.uint32) | 1  # an odd factor permutes the 32-bit numbers
    smallest = np.empty((len(words), len(factors)), np.uint32)
    for texts, places in rectangles(words.list.len().to_numpy(), _PAIRS_AT_ONCE):
        own_pairs = pairs[places[:-1]]
        smallest[texts] = (own_pairs[:, :, None] * factors).min(axis=0)
    return smallest


def _minhash_bands(words: pl.Series) -> np.ndarray:
    """Hash each band of each text's MinHash signature. The result is (texts, bands)."""
    signatures = _minhashes(words).reshape(-1, _BANDS, _ROWS)
    bands = np.arange(_BANDS, dtype=np.uint64)
    for row in range(_ROWS):
        bands = _mix_bits(bands + signatures[:, :, row])
    return bands


def fingerprints(texts: pl.Series, words: pl.Series) -> np.ndarray:
    """A row per text: its own hash, then a hash per MinHash band, which is 0 for a short text."""
    keys = np.zeros((len(texts), 1 + _BANDS), np.uint64)
    keys[:, 0] = _hash_all(texts)
    long = words.list.len() >= _SHORT
    if long.any():
        keys[long.to_numpy(), 1:] = _minhash_bands(words.filter(long))
    return keys


def _append_to_piles(entries: np.ndarray, piles: np.ndarray, folder: Path, name: str) -> None:
    """Append each entry to the file of its pile."""
    sizes = np.bincount(piles.astype(np.intp))
    narrow = piles.astype(np.min_scalar_type(len(sizes)))  # NumPy sorts up to 16 bits in linear time
    ordered = entries.take(narrow.argsort(kind="stable"))
    starts = sizes.cumsum() - sizes
    for number in np.flatnonzero(sizes):
        with (folder / f"{name}-{number}").open("ab") as file:
            file.write(ordered[starts[number] : starts[number] + sizes[number]].tobytes())


def _load_entries(files: Iterable[Path]) -> Iterator[np.ndarray]:
    """Yield an entry for each fingerprint in `files`, in arrays of bounded size. Documents are numbered throughout."""
    held = [np.empty(0, _ENTRY)]
    first = 0
    for file in files:
        keys = np.load(file)
        places = np.flatnonzero(keys != 0)
        rows, columns = np.divmod(places, keys.shape[1])
        held.append(np.rec.fromarrays([keys.take(places), rows + first, columns == 0], dtype=_ENTRY))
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
            keys = pl.Series(np.concatenate([seen, entries["key"]]))
            is_first = keys.is_first_distinct()
            yield entries.compress(~is_first.to_numpy()[len(seen) :])
            seen = keys.filter(is_first).to_numpy()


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
