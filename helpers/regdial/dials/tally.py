"""Count what the dials need in many documents at once.

Polars splits the texts, each distinct token is described once, and the rest is array arithmetic over the
tokens of the whole batch. One text is a batch of one, so both give the same numbers.
"""

import re
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import chain, pairwise
from string import ascii_lowercase
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from regdial.corpus.packaged_data import word_lists
from regdial.dials.lexicon import KINDS, Term
from regdial.dials.words import SHAPES, WORD_SHAPES, classify_token, token_pattern, unstretched

_ROLE_WORDS = word_lists("roles")
_ROLE_OF = {word: role for role, words in _ROLE_WORDS.items() for word in words}
_ROLES = ("other word", *_ROLE_WORDS, "learned ending", "long word")
_CLITIC = re.compile(r"n't$|'(?:m|re|ve|ll|d)$|^(?:it|he|she|that|there|what|let|who|here)'s$")
_LEARNED = ("tion", "tions", "sion", "ment", "ments", "ity", "ities", "ance", "ence", "ive", "ical", "ial", "ated")
_CODE = {name: code for names in (SHAPES, _ROLES) for code, name in enumerate(names)}
_FIELDS = ("word", "shape", "role", "letters", "runs", "extra")
_pack = struct.Struct(f"={len(_FIELDS)}i").pack
_TRIPLE = "|".join(letter * 3 for letter in ascii_lowercase)
_SLOTS = 2**19


def role_of(key: str, letters: int, runs: int) -> str:
    """The class of word that `key` belongs to, for formality."""
    if "'" in key and _CLITIC.search(key):
        return "contraction"
    if key in _ROLE_OF or letters <= 6 or runs:
        return _ROLE_OF.get(key, "other word")
    return "learned ending" if key.endswith(_LEARNED) else "long word"


class Tally(NamedTuple):
    """Counts by document, and the tokens and terms behind them."""

    counts: dict[str, Any]
    document: np.ndarray  # of each token
    word: np.ndarray  # each token's place in the vocabulary; 0 if it has none
    shape: np.ndarray
    runs: np.ndarray
    matches: tuple[np.ndarray, np.ndarray, np.ndarray]  # first token, token after the last, and term


class Tallier:
    """Counts the `terms` of a lexicon, and gives every token its place in a vocabulary that starts with `words`."""

    def __init__(self, terms: Sequence[Term], words: Iterable[str] = ()) -> None:
        found = [(spelling, index) for index, term in enumerate(terms) for spelling in enumerate(term.spellings())]
        spellings = {keys: index for (_, keys), index in sorted(found, reverse=True)}  # a term beats another's form
        self._in_terms = {key for keys in spellings for key in keys}
        vocabulary = dict.fromkeys(["", *words, *sorted(self._in_terms)])
        self._place = {key: place for place, key in enumerate(vocabulary)}
        self.size = len(vocabulary)
        # A trie: nodes below `size` are first words, and an edge is named by its node and the next word.
        edges: dict[int, int] = {}
        term_at = {}
        for (first, *rest), index in spellings.items():
            node = self._place[first]
            for key in rest:
                node = edges.setdefault(node * self.size + self._place[key], self.size + len(edges))
            term_at[node] = index
        self._term_at = np.array([term_at.get(node, -1) for node in range(self.size + len(edges))])
        self._edges, self._targets = np.array([*sorted(edges.items()), (2**62, 0)]).T.copy()
        self._has_edge, self._ends_edge = np.zeros((2, len(self._term_at)), bool)
        self._has_edge[self._edges[:-1] // self.size] = self._ends_edge[self._edges[:-1] % self.size] = True
        self._kind = np.array([KINDS.index(term.kind) for term in terms], int)
        self._remembered = lru_cache(maxsize=2**16)(self._describe)

    def _describe(self, token: str) -> bytes:
        shape, key, runs = classify_token(token)
        if shape not in WORD_SHAPES:  # an emoticon is found whole, but each of its symbols is a token
            return _pack(self._place.get(key, 0), _CODE[shape], 0, 0, 0, len(token) - 1 if shape == "emoticon" else 0)
        letters = len(key)
        if runs:
            options = unstretched(key)  # terms come first, so that the rates do not depend on the other words
            key = next((word for known in (self._in_terms, self._place) for word in options if word in known), key)
        role = role_of(key, letters, runs)
        place = self._place.get(token if token in self._in_terms else key, 0)  # a few terms keep their capitals
        return _pack(place, _CODE[shape], _CODE[role], letters, runs, 0)

    @cached_property
    def _maybe_listed(self) -> np.ndarray:
        listed = np.zeros(_SLOTS, bool)
        listed[pl.Series([*self._place, *_ROLE_OF]).str.to_lowercase().hash().to_numpy() % _SLOTS] = True
        return listed

    def _describe_all(self, tokens: pl.Series) -> np.ndarray:
        """`_describe` for each token. Most new ones are addresses or unlisted ASCII words, which Polars can handle."""
        token, key = pl.col("token"), pl.col("key")
        frame = pl.DataFrame({"token": tokens, "key": tokens.str.to_lowercase()})
        facts = frame.select(
            address=token.str.contains("^(?:@|https?://)."),
            plain=token.str.contains("^[A-Za-z0-9]+$") & ~key.str.contains(_TRIPLE),
            number=token < "A",
            capital=token < "a",
            shouted=token.str.contains("^[A-Z][A-Z0-9]+$"),
            learned=key.str.contains(f"(?:{'|'.join(_LEARNED)})$"),
            letters=token.str.len_bytes(),
        )
        address, plain, number, capital, shouted, learned, letters = facts.to_numpy().T.astype(np.int32)
        rows = np.zeros((len(tokens), len(_FIELDS)), np.int32)
        rows[:, 1] = np.select([address > 0, number > 0], [_CODE["placeholder"], _CODE["number"]], capital + shouted)
        rows[:, 2] = plain * (letters > 6) * np.where(learned, _CODE["learned ending"], _CODE["long word"])
        rows[:, 3] = plain * letters
        listed = self._maybe_listed[frame["key"].hash().to_numpy() % _SLOTS]
        rest = np.flatnonzero((address == 0) & (listed | (plain == 0)))
        rows[rest] = _rows(map(self._remembered, tokens.gather(rest).to_list()))
        return rows

    def of_tokens(self, *documents: Sequence[str]) -> Tally:
        """The tally of a few documents."""
        return self._count(_rows(map(self._remembered, chain(*documents))), np.array(list(map(len, documents))))

    def of_one(self, tokens: Sequence[str]) -> Tally:
        """The tally of one document, whose counts are plain numbers."""
        return self._count(_rows(map(self._remembered, tokens)), np.array([len(tokens)]), plain=True)

    def of_texts(self, texts: pl.Series, batch_bytes: int = 1_500_000) -> Iterator[Tally]:
        """The tallies of many documents, in batches that bound the memory."""
        pattern = token_pattern().pattern.replace(r"\b", r"(?-u:\b)")
        # Tokens already described, each in the slot that its 64-bit hash names.
        hashes, described = np.zeros(_SLOTS, np.uint64), np.zeros((_SLOTS, len(_FIELDS)), np.int32)
        batch = (texts.str.len_bytes().to_numpy() + 16).cumsum(dtype=np.int64) // batch_bytes
        for first, after in pairwise([0, *(np.flatnonzero(np.diff(batch)) + 1).tolist(), len(texts)]):
            lists = texts[first:after].str.extract_all(pattern)
            lengths = lists.list.len()
            tokens = lists.filter(lengths > 0).explode()
            hashed = tokens.hash().to_numpy()
            slots = (hashed % _SLOTS).astype(np.int64)
            rows, missed = described.take(slots, axis=0), np.flatnonzero(hashes.take(slots) != hashed)
            new, which = np.unique(hashed[missed], return_inverse=True)
            example = np.empty(len(new), np.int64)
            example[which] = missed
            rows[missed] = self._describe_all(tokens.gather(example)).take(which, axis=0)
            free = example[hashes[slots[example]] == 0]  # the first to come stays, and common words come first
            hashes[slots[free]] = hashed[free]
            kept = free[hashes[slots[free]] == hashed[free]]  # two new tokens may want one slot
            described[slots[kept]] = rows[kept]
            yield self._count(rows, lengths.to_numpy())

    def _count(self, rows: np.ndarray, lengths: np.ndarray, plain: bool = False) -> Tally:
        word, shape, role, letters, runs, extra = rows.T.copy()
        n = len(lengths)
        document = np.arange(n).repeat(lengths)

        def by_name(names: Sequence[str], codes: np.ndarray, where: np.ndarray) -> dict[str, Any]:
            cells = np.bincount(codes if plain else where * len(names) + codes, minlength=n * len(names))
            return dict(zip(names, cells.tolist() if plain else cells.reshape(n, len(names)).T.copy(), strict=True))

        start, _, term = matches = self._match(word, document)
        opening = _openings(shape, letters, document)
        counts = by_name(SHAPES, shape, document) | by_name(_ROLES, role, document)
        counts |= by_name(KINDS, self._kind[term], document[start])
        counts["words"] = sum(counts[name] for name in WORD_SHAPES)
        sums = {
            "tokens": lengths + np.bincount(document, extra, n).astype(int),
            "letters": np.bincount(document, letters, n),
            "runs": np.bincount(document, runs, n),
            "sentences": np.bincount(document[opening], minlength=n),
            "lower-case openings": np.bincount(document[opening[shape[opening] == 0]], minlength=n),
        }
        counts |= {name: one.item() for name, one in sums.items()} if plain else sums
        return Tally(counts, document, word, shape, runs, matches)

    def _match(self, word: np.ndarray, document: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The longest term at each token, unless it begins inside an earlier one."""
        term, span = self._term_at.take(word), np.ones(len(word), int)
        continues = np.concatenate([self._ends_edge.take(word[1:]) & (document[1:] == document[:-1]), [False]])
        at = (self._has_edge.take(word) & continues).nonzero()[0]
        node, depth = word[at].astype(np.int64), 1
        while len(at):
            edge = node * self.size + word[at + depth]
            slot = self._edges.searchsorted(edge)
            walks = self._edges[slot] == edge
            at, node, depth = at[walks], self._targets[slot[walks]], depth + 1
            whole = self._term_at[node] >= 0
            term[at[whole]], span[at[whole]] = self._term_at[node[whole]], depth
            further = self._has_edge[node] & continues[at + depth - 1]
            at, node = at[further], node[further]
        start = (term >= 0).nonzero()[0]
        end = start + span[start]
        clear = start >= np.concatenate([[0], np.maximum.accumulate(end)])[:-1]
        return start[clear], end[clear], term[start[clear]]


def _rows(described: Iterable[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(described), np.int32).reshape(-1, len(_FIELDS))


def _openings(shape: np.ndarray, letters: np.ndarray, document: np.ndarray) -> np.ndarray:
    """The words that open a sentence. The stop in "U.S.", "Dr." or "3.5" ends none."""
    initial = (letters == 1) | ((letters == 2) & (shape == _CODE["capitalised"]))
    stop = shape == _CODE["full stop"]
    stop[1:] &= ~initial[:-1]
    stop[:-1] &= shape[1:] != _CODE["number"]
    stop |= (shape == _CODE["exclamation"]) | (shape == _CODE["question"]) | (shape >= _CODE["emoji"])
    words = (shape < len(WORD_SHAPES)).nonzero()[0]
    sentence = (stop.cumsum() + document).take(words)
    return words[sentence != np.concatenate([[-1], sentence])[:-1]]
