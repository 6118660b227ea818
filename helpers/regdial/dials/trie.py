"""Find the terms of a lexicon among the tokens of many documents, with array arithmetic and no loop over tokens."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_NO_TERM = -1
_LAST_EDGE = (2**62, 0)  # sorts after every real edge, so that a search always lands inside the array


class Matches(NamedTuple):
    """The terms found, in the order of the tokens."""

    start: np.ndarray  # the first token of each
    end: np.ndarray  # the token after its last
    term: np.ndarray


class TermTrie:
    """A trie over word numbers. Nodes below `vocabulary_size` are first words.

    An edge is named by one number: its node times `vocabulary_size`, plus the next word.
    """

    def __init__(self, term_of_words: Mapping[tuple[int, ...], int], vocabulary_size: int) -> None:
        self._vocabulary_size = vocabulary_size
        target_of_edge: dict[int, int] = {}
        term_of_node = {}
        for words, term in term_of_words.items():
            node = words[0]
            for word in words[1:]:
                new_node = vocabulary_size + len(target_of_edge)
                node = target_of_edge.setdefault(node * vocabulary_size + word, new_node)
            term_of_node[node] = term

        node_count = vocabulary_size + len(target_of_edge)
        self._term_at = np.array([term_of_node.get(node, _NO_TERM) for node in range(node_count)])
        self._edges, self._targets = np.array([*sorted(target_of_edge.items()), _LAST_EDGE]).T.copy()
        parents, next_words = np.divmod(self._edges[:-1], vocabulary_size)
        self._has_edge = np.zeros(node_count, bool)
        self._has_edge[parents] = True
        self._ends_edge = np.zeros(node_count, bool)
        self._ends_edge[next_words] = True

    def match(self, word: np.ndarray, document: np.ndarray) -> Matches:
        """Find the longest term at each token, unless it begins inside an earlier one."""
        term = self._term_at.take(word)
        length = np.ones(len(word), int)
        may_continue = np.zeros(len(word), bool)
        may_continue[:-1] = self._ends_edge.take(word[1:]) & (document[1:] == document[:-1])

        # One walk down the trie starts at each token that could open a phrase, and all walks step together.
        first = (self._has_edge.take(word) & may_continue).nonzero()[0]
        node = word[first].astype(np.int64)
        depth = 1
        while len(first):
            edge = node * self._vocabulary_size + word[first + depth]
            slot = self._edges.searchsorted(edge)
            exists = self._edges[slot] == edge
            first = first[exists]
            node = self._targets[slot[exists]]
            depth += 1

            complete = self._term_at[node] != _NO_TERM
            term[first[complete]] = self._term_at[node[complete]]
            length[first[complete]] = depth

            goes_on = self._has_edge[node] & may_continue[first + depth - 1]
            first = first[goes_on]
            node = node[goes_on]

        start = (term != _NO_TERM).nonzero()[0]
        end = start + length[start]
        covered_until = np.concatenate([[0], np.maximum.accumulate(end)])[:-1]
        clear = start >= covered_until
        return Matches(start[clear], end[clear], term[start[clear]])
