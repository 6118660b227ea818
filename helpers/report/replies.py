"""Tests of a model that replies: its register, against asking an untouched model in words, and what it still knows."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ..dials.annotator import Annotator
from ..dials.register import DIALS, Register
from ..tokens.tokenizer import END, Message
from ..writing.sampling import Sampling
from ..writing.writer import Writer
from .evaluation import shipped_rows, summed_nats
from .metrics import by_dial, ratio, request_resamples, shuffled_errors

_EXAMPLES = 3


def covering(held_out: pl.DataFrame, count: int, seed: int, names: Sequence[str] = DIALS) -> pl.DataFrame:
    """`count` held-out documents, drawn in turn from each level of each dial. A thin level repeats its documents."""
    random, numbered = np.random.RandomState(seed), held_out.with_row_index("document")
    columns = held_out.select(names).to_numpy().T
    pools = [random.permutation(np.flatnonzero(levels == level)) for levels in columns for level in np.unique(levels)]
    return numbered[[int((pool := pools[n % len(pools)])[n // len(pools) % len(pool)]) for n in range(count)]]


def in_words(message: str, register: Register, examples: pl.DataFrame) -> list[Message]:
    """What a user would do instead: describe the style, after the three training exchanges nearest to it."""
    phrases = {(dial, int(level)): words for dial, level, words in shipped_rows("phrases.tsv")}
    levels = dict(register.items())
    said = {dial: phrases.get((dial, level), f"{dial} at level {level}") for dial, level in levels.items()}
    style = f"Reply briefly in a {said.pop('formal', 'natural')} tone, with {', '.join(said.values()) or 'any words'}."
    nearest = (
        np.abs(examples.select(list(levels)).to_numpy() - list(levels.values())).sum(axis=1).argsort(kind="stable")
    )
    shown = examples[nearest[:_EXAMPLES]].select("asked", "text").rows()
    turns = [turn for asked, text in shown for turn in (Message(f"{style}\n\n{asked}"), Message(text, register))]
    return [*turns, Message(f"{style}\n\n{message}")]


def calibration(annotator: Annotator, requests: pl.DataFrame, texts: dict[str, list[str]]) -> dict[str, Any]:
    """The RCE of each way's replies; and for `plain`, its shuffled baseline and its lead over that and `in words`."""
    asked, documents = requests.select(annotator.names).to_numpy().astype(int), requests["document"].to_numpy()
    measured = {way: annotator.annotate(own).select(annotator.names).to_numpy() for way, own in texts.items()}
    errors = {way: np.abs(asked - levels) for way, levels in measured.items()}
    errors["shuffled"] = shuffled_errors(asked, measured["plain"], documents)
    summary = partial(by_dial, resamples=request_resamples(documents, np.zeros(len(asked))), names=annotator.names)
    leads = {way: summary(errors[way] - errors["plain"]) for way in ("shuffled", "in words") if way in errors}
    return {"rce": {way: summary(own) for way, own in errors.items()}, "lead": leads}


def _nats(writer: Writer, texts: Sequence[str]) -> np.ndarray:
    """Of each text as the start of a document, with no level in its prefix and its end left out."""
    tokenizer = writer.tokenizer
    lead = tokenizer.prefix(Register()) if tokenizer.has_dials else [tokenizer.ids.get(END, tokenizer.end)]
    scored = [ids[: writer.decoder.context - len(lead)] for ids in tokenizer.encode_all(texts)]
    return summed_nats(writer, [lead] * len(scored), scored)


def loss_change(before: Writer, after: Writer, texts: Sequence[str]) -> dict[str, Any]:
    """Nats a token under each, and the second over the first."""
    old, new = _nats(before, texts), _nats(after, texts)
    tokens = sum(map(len, after.tokenizer.encode_all(texts)))
    return {"texts": len(texts), "before": old.sum() / tokens, "after": new.sum() / tokens, "ratio": ratio(new, old)}


def facts(writer: Writer, register: Register) -> list[dict[str, Any]]:
    """Thirty simple questions, model-labelled, each with the greedy plain reply and whether the answer is in it."""
    questions, answers = zip(*shipped_rows("facts.tsv"), strict=True)
    texts = writer.write_all([([Message(one)], register) for one in questions], Sampling(temperature=0), steering=None)
    return [
        {"question": question, "text": text, "right": bool(re.search(rf"\b(?:{answer})", text, re.IGNORECASE))}
        for question, answer, text in zip(questions, answers, texts, strict=True)
    ]
