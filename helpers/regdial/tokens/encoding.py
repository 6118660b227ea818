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


def _by_words(tokenizer: Tokenizer, texts: pl.Series) -> list[list[int]]:
    lists = texts.str.extract_all(_WORD)
    counts = lists.list.len()
    if not counts.sum():
        return [[] for _ in texts]
    words = lists.filter(counts > 0).explode()
    distinct = words.unique()
    which = words.replace_strict(distinct, pl.int_range(len(distinct), eager=True), return_dtype=pl.Int64).to_numpy()
    encoded = tokenizer.encode_all(distinct.to_list())
    table, sizes = np.fromiter(chain.from_iterable(encoded), np.int32), np.fromiter(map(len, encoded), np.int64)
    lengths = sizes[which]
    borders = np.append(0, lengths.cumsum())  # of the words, among all the ids
    shifts = (sizes.cumsum() - sizes)[which] - borders[:-1]  # from a word's place there to its place in the table
    ids = table[np.arange(borders[-1]) + np.repeat(shifts, lengths)].tolist()
    return [ids[start:end] for start, end in pairwise(borders[[0, *counts.cum_sum()]].tolist())]


def column_encoder(tokenizer: Tokenizer) -> Callable[[pl.Series], list[list[int]]]:
    """By words for a tokenizer like those that we train. A pretrained one may merge across spaces."""
    spec = json.loads(tokenizer._stored)
    ours = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    spacious = any(one["lstrip"] or one["rstrip"] or re.search(r"\s", one["content"]) for one in spec["added_tokens"])
    if spec["normalizer"] or spacious or not ours.items() <= (spec["pre_tokenizer"] or {}).items():
        return lambda texts: tokenizer.encode_all(texts.to_list())
    return partial(_by_words, tokenizer)
