"""Count what the dials need in many documents at once.

Polars splits the texts, each distinct token is described once, and the rest is array arithmetic over the
tokens of the whole batch. One text is a batch of one, so both give the same numbers.
"""

import re
import struct
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from regdial.corpus.packaged_data import word_lists
from regdial.corpus.word_arrays import number_distinct
from regdial.dials.lexicon import KINDS, Term
from regdial.dials.trie import Matches, TermTrie
from regdial.dials.words import SHAPES, WORD_SHAPES, classify_token, polars_token_pattern, unstretched

_ROLE_WORDS = word_lists("roles")
_ROLE_OF = {word: role for role, words in _ROLE_WORDS.items() for word in words}
_ROLES = ("other word", *_ROLE_WORDS, "learned ending", "long word")
_CLITIC = re.compile(r"n't$|'(?:m|re|ve|ll|d)$|^(?:it|he|she|that|there|what|let|who|here)'s$")
_LEARNED = ("tion", "tions", "sion", "ment", "ments", "ity", "ities", "ance", "ence", "ive", "ical", "ial", "ated")
_LONGEST_SHORT_WORD = 6  # letters
_TRIPLE_LETTER = "|".join(letter * 3 for letter in ascii_lowercase)
_CODE = {name: code for names in (SHAPES, _ROLES) for code, name in enumerate(names)}
_FIELDS = ("word", "shape", "role", "letters", "runs", "extra tokens")  # the row that describes one token
_pack = struct.Struct(f"={len(_FIELDS)}i").pack
_SLOTS = 2**19  # of each hash table


def role_of(key: str, letters: int, runs: int) -> str:
    """Name the class of word that `key` belongs to, for formality."""
    if "'" in key and _CLITIC.search(key):
        return "contraction"
    if key in _ROLE_OF or letters <= _LONGEST_SHORT_WORD or runs:
        return _ROLE_OF.get(key, "other word")
    return "learned ending" if key.endswith(_LEARNED) else "long word"


class Tally(NamedTuple):
    """Counts by document, and the tokens and terms behind them."""

    counts: dict[str, Any]
    document: np.ndarray  # of each token
    word: np.ndarray  # each token's number in the vocabulary; 0 if it has none
    shape: np.ndarray
    runs: np.ndarray
    matches: Matches


class _RowCache:
    """The rows of tokens that are already described, each in the slot that its 64-bit hash names. Threads share it."""

    def __init__(self, describe: Callable[[pl.Series], np.ndarray]) -> None:
        self._describe = describe
        self._hashes = np.zeros(_SLOTS, np.uint64)
        self._rows = np.zeros((_SLOTS, len(_FIELDS)), np.int32)
        self._lock = threading.Lock()

    def rows_of(self, tokens: pl.Series) -> np.ndarray:
        hashes = tokens.hash().to_numpy()
        slots = (hashes % _SLOTS).astype(np.int64)
        with self._lock:
            rows = self._rows.take(slots, axis=0)
            missed = np.flatnonzero(self._hashes.take(slots) != hashes)

        new_tokens, which_new = number_distinct(tokens.gather(missed))
        rows[missed] = self._describe(new_tokens).take(which_new, axis=0)

        with self._lock:
            free = missed[self._hashes[slots[missed]] == 0]  # the first to come stays, and common words come first
            self._hashes[slots[free]] = hashes[free]
            stored = free[self._hashes[slots[free]] == hashes[free]]  # two new tokens may want one slot
            self._rows[slots[stored]] = rows[stored]
        return rows


class Tallier:
    """Counts the `terms` of a lexicon, and numbers every token by a vocabulary that starts with `words`, from 1."""

    def __init__(self, terms: Sequence[Term], words: Iterable[str] = ()) -> None:
        term_of_keys = _index_spellings(terms)
        self._term_keys = {key for keys in term_of_keys for key in keys}
        vocabulary = dict.fromkeys(["", *words, *sorted(self._term_keys)])
        self._number_of = {key: number for number, key in enumerate(vocabulary)}
        self.size = len(vocabulary)
        term_of_words = {tuple(map(self._number_of.__getitem__, keys)): term for keys, term in term_of_keys.items()}
        self._trie = TermTrie(term_of_words, self.size)
        self._kind_of_term = np.array([KINDS.index(term.kind) for term in terms], int)
        self._describe_cached = lru_cache(maxsize=2**16)(self._describe)

    def of_one(self, tokens: Sequence[str]) -> Tally:
        """Tally one document. Its counts are plain numbers."""
        return self._count(self._describe_each(tokens), np.array([len(tokens)]), scalar=True)

    def of_tokens(self, *documents: Sequence[str]) -> Tally:
        """Tally a few documents that are already split into tokens."""
        lengths = np.array([len(tokens) for tokens in documents])
        return self._count(self._describe_each(chain(*documents)), lengths)

    def of_texts(self, texts: pl.Series, batch_bytes: int = 1_500_000) -> Iterator[Tally]:
        """Tally many documents, in batches that bound the memory."""
        pattern = polars_token_pattern()
        for batch in _split_by_bytes(texts, batch_bytes):
            token_lists = batch.str.extract_all(pattern)
            lengths = token_lists.list.len()
            tokens = token_lists.filter(lengths > 0).explode()
            yield self._count(self._row_cache.rows_of(tokens), lengths.to_numpy())

    def _describe(self, token: str) -> bytes:
        """Pack the `_FIELDS` of one token."""
        shape, key, runs = classify_token(token)
        if shape not in WORD_SHAPES:
            extra_tokens = len(token) - 1 if shape == "emoticon" else 0  # found whole, but each symbol is a token
            return _pack(self._number_of.get(key, 0), _CODE[shape], 0, 0, 0, extra_tokens)
        letters = len(key)
        if runs:
            key = self._unstretch(key)
        role = role_of(key, letters, runs)
        spelling = token if token in self._term_keys else key  # a few terms keep their capitals
        return _pack(self._number_of.get(spelling, 0), _CODE[shape], _CODE[role], letters, runs, 0)

    def _unstretch(self, key: str) -> str:
        """Find the known word behind a stretched one. Terms come first, so that rates do not depend on other words."""
        candidates = unstretched(key)
        for known in (self._term_keys, self._number_of):
            for word in candidates:
                if word in known:
                    return word
        return key

    def _describe_each(self, tokens: Iterable[str]) -> np.ndarray:
        packed = b"".join(map(self._describe_cached, tokens))
        return np.frombuffer(packed, np.int32).reshape(-1, len(_FIELDS))

    @cached_property
    def _row_cache(self) -> _RowCache:
        return _RowCache(self._describe_column)

    @cached_property
    def _maybe_listed(self) -> np.ndarray:
        """A hash table that is false only for words that are neither in the vocabulary nor have a role."""
        hashes = pl.Series([*self._number_of, *_ROLE_OF]).str.to_lowercase().hash().to_numpy()
        listed = np.zeros(_SLOTS, bool)
        listed[hashes % _SLOTS] = True
        return listed

    def _describe_column(self, tokens: pl.Series) -> np.ndarray:
        """Describe many tokens. Most new ones are addresses or unlisted ASCII words, which Polars can handle."""
        token = pl.col("token")
        key = pl.col("key")
        frame = pl.DataFrame({"token": tokens, "key": tokens.str.to_lowercase()})
        facts = frame.select(
            address=token.str.contains("^(?:@|https?://)."),
            simple=token.str.contains("^[A-Za-z0-9]+$") & ~key.str.contains(_TRIPLE_LETTER),
            number=token < "A",
            all_capitals=token.str.contains("^[A-Z][A-Z0-9]+$"),
            capitalised=token < "a",
            learned=key.str.contains(f"(?:{'|'.join(_LEARNED)})$"),
        )
        address, simple, number, all_capitals, capitalised, learned = facts.to_numpy().T
        letters = np.where(simple, tokens.str.len_bytes().to_numpy(), 0)
        shapes = [_CODE[name] for name in ("placeholder", "number", "all capitals", "capitalised")]
        long_role = np.where(learned, _CODE["learned ending"], _CODE["long word"])

        rows = np.zeros((len(tokens), len(_FIELDS)), np.int32)
        rows[:, _FIELDS.index("shape")] = np.select([address, number, all_capitals, capitalised], shapes)
        rows[:, _FIELDS.index("role")] = np.where(letters > _LONGEST_SHORT_WORD, long_role, _CODE["other word"])
        rows[:, _FIELDS.index("letters")] = letters

        listed = self._maybe_listed[frame["key"].hash().to_numpy() % _SLOTS]
        others = np.flatnonzero(~address & (listed | ~simple))
        rows[others] = self._describe_each(tokens.gather(others).to_list())
        return rows

    def _count(self, rows: np.ndarray, lengths: np.ndarray, scalar: bool = False) -> Tally:
        """Sum the tokens' rows by document. With `scalar` there is one document, and its counts are plain numbers."""
        word, shape, role, letters, runs, extra_tokens = rows.T.copy()
        documents = len(lengths)
        document = np.arange(documents).repeat(lengths)

        def count_codes(names: Sequence[str], codes: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
            if scalar:
                return dict(zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True))
            cells = np.bincount(owners * len(names) + codes, minlength=documents * len(names))
            return dict(zip(names, cells.reshape(documents, len(names)).T.copy(), strict=True))

        matches = self._trie.match(word, document)
        counts = count_codes(SHAPES, shape, document)
        counts |= count_codes(_ROLES, role, document)
        counts |= count_codes(KINDS, self._kind_of_term[matches.term], document[matches.start])
        counts["words"] = sum(counts[name] for name in WORD_SHAPES)

        openings = _find_sentence_openings(shape, letters, document)
        lower_case_openings = openings[shape[openings] == _CODE["lower case"]]
        sums = {
            "tokens": lengths + np.bincount(document, extra_tokens, documents).astype(int),
            "letters": np.bincount(document, letters, documents),
            "runs": np.bincount(document, runs, documents),
            "sentences": np.bincount(document[openings], minlength=documents),
            "lower-case openings": np.bincount(document[lower_case_openings], minlength=documents),
        }
        for name, total in sums.items():
            counts[name] = total.item() if scalar else total
        return Tally(counts, document, word, shape, runs, matches)


def _index_spellings(terms: Sequence[Term]) -> dict[tuple[str, ...], int]:
    """Map the keys of every spelling to the index of its term. A term's own spelling beats another term's form."""
    ranked = [(rank, keys, index) for index, term in enumerate(terms) for rank, keys in enumerate(term.spellings())]
    return {keys: index for _, keys, index in sorted(ranked, reverse=True)}


def _split_by_bytes(texts: pl.Series, batch_bytes: int) -> Iterator[pl.Series]:
    sizes = texts.str.len_bytes().to_numpy() + 16  # even an empty text takes some room
    batch_numbers = sizes.cumsum(dtype=np.int64) // batch_bytes
    borders = np.flatnonzero(np.diff(batch_numbers)) + 1
    for start, end in pairwise([0, *borders.tolist(), len(texts)]):
        yield texts[start:end]


def _find_sentence_openings(shape: np.ndarray, letters: np.ndarray, document: np.ndarray) -> np.ndarray:
    """Find the words that open a sentence. The stop in "U.S.", "Dr." or "3.5" ends none."""
    is_initial = (letters == 1) | ((letters == 2) & (shape == _CODE["capitalised"]))
    ends_sentence = shape == _CODE["full stop"]
    ends_sentence[1:] &= ~is_initial[:-1]
    ends_sentence[:-1] &= shape[1:] != _CODE["number"]
    ends_sentence |= (shape == _CODE["exclamation"]) | (shape == _CODE["question"]) | (shape >= _CODE["emoji"])
    words = (shape < len(WORD_SHAPES)).nonzero()[0]
    sentence = (ends_sentence.cumsum() + document).take(words)
    previous_sentence = np.concatenate([[-1], sentence])[:-1]
    return words[sentence != previous_sentence]
