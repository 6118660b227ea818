"""Encode a great many texts by encoding each distinct word once. The ids are those of `Tokenizer.encode_all`."""

import json
import re
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise

import numpy as np
import polars as pl

from regdial.tokens.tokenizer import Tokenizer

_WORD = r"\s*\S+|\s+"  # GPT-2's splitting never joins a visible character to white space that follows it


def _encode_by_words(tokenizer: Tokenizer, texts: pl.Series) -> list[list[int]]:
    word_lists = texts.str.extract_all(_WORD)
    word_counts = word_lists.list.len()
    if not word_counts.sum():
        return [[] for _ in texts]
    words = word_lists.filter(word_counts > 0).explode()
    distinct = words.unique()
    numbers = pl.int_range(len(distinct), eager=True)
    number_of_word = words.replace_strict(distinct, numbers, return_dtype=pl.Int64).to_numpy()

    # The table holds the ids of the distinct words, end to end.
    encoded = tokenizer.encode_all(distinct.to_list())
    table = np.fromiter(chain.from_iterable(encoded), np.int32)
    sizes = np.fromiter(map(len, encoded), np.int64)
    table_starts = sizes.cumsum() - sizes

    word_lengths = sizes[number_of_word]
    word_borders = np.append(0, word_lengths.cumsum())  # among the ids of all the texts
    shifts = table_starts[number_of_word] - word_borders[:-1]  # from a word's place there to its place in the table
    places_in_table = np.arange(word_borders[-1]) + np.repeat(shifts, word_lengths)
    ids = table[places_in_table].tolist()
    text_borders = word_borders[[0, *word_counts.cum_sum()]].tolist()
    return [ids[start:end] for start, end in pairwise(text_borders)]


def _keeps_words_apart(tokenizer: Tokenizer) -> bool:
    """Tell whether a tokenizer splits like those that we train. A pretrained one may merge across spaces."""
    spec = json.loads(tokenizer.stored)
    our_splitting = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    splits_like_ours = our_splitting.items() <= (spec["pre_tokenizer"] or {}).items()
    a_token_takes_spaces = any(
        token["lstrip"] or token["rstrip"] or re.search(r"\s", token["content"]) for token in spec["added_tokens"]
    )
    return splits_like_ours and not a_token_takes_spaces and not spec["normalizer"]


def column_encoder(tokenizer: Tokenizer) -> Callable[[pl.Series], list[list[int]]]:
    """Choose the fastest way to encode a column of texts that gives this tokenizer's own ids."""
    if _keeps_words_apart(tokenizer):
        return partial(_encode_by_words, tokenizer)
    return lambda texts: tokenizer.encode_all(texts.to_list())
