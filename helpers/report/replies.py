"""Tests of a model that replies: its register, against asking an untouched model in words, and what it still knows."""

import re
from collections.abc import Sequence
from dataclasses import astuple
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F

from ..dials.annotator import Annotator
from ..dials.register import DIALS, LEVELS, Register
from ..tokens.tokenizer import END, Message
from ..writing.sampling import Sampling
from ..writing.writer import Writer
from .metrics import by_dial, ratio, request_resamples, shuffled_errors

_EXAMPLES = 3
_WORDS = {
    "slang": ("no slang", "one mild slang word", "one slang word", "two slang words", "lots of slang"),
    "emoji": ("no emoji", "one emoji in at least fifty words", "one emoji", "several emoji"),
    "abbrev": ("no chat abbreviations", "one chat abbreviation (lol, tbh)", "a few chat abbreviations (lol, tbh, u)",
               "many chat abbreviations (lol, tbh, u, rn, idk)"),
    "elong": ("no stretched words", "one stretched word (sooo)", "several stretched words (sooo, yesss)"),
    "formal": ("very casual", "plain, everyday", "fairly formal", "very formal"),
}  # fmt: skip


def covering(held_out: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    """`count` held-out documents, drawn in turn from each level of each dial. A thin level repeats its documents."""
    random, numbered = np.random.RandomState(seed), held_out.with_row_index("document")
    pools = [np.flatnonzero(held_out[dial].to_numpy() == level) for dial in DIALS for level in range(LEVELS[dial])]
    pools = [random.permutation(pool) for pool in pools if len(pool)]
    return numbered[[int((pool := pools[n % len(pools)])[n // len(pools) % len(pool)]) for n in range(count)]]


def in_words(message: str, register: Register, examples: pl.DataFrame) -> list[Message]:
    """What a user would do instead: describe the style, after the three training exchanges nearest to it."""
    *counts, tone = (_WORDS[dial][level] for dial, level in register.items())
    style = f"Reply briefly in a {tone} tone, with {', '.join(counts)}."
    nearest = np.argsort(np.abs(examples.select(DIALS).to_numpy() - astuple(register)).sum(axis=1), kind="stable")
    shown = examples[nearest[:_EXAMPLES]].select("asked", "text").rows()
    turns = [turn for asked, text in shown for turn in (Message(f"{style}\n\n{asked}"), Message(text, register))]
    return [*turns, Message(f"{style}\n\n{message}")]


def calibration(annotator: Annotator, requests: pl.DataFrame, texts: dict[str, list[str]]) -> dict[str, Any]:
    """The RCE of each way's replies; and for `plain`, its shuffled baseline and its lead over that and `in words`."""
    asked, documents = requests.select(DIALS).to_numpy().astype(int), requests["document"].to_numpy()
    measured = {way: annotator.annotate(own).select(DIALS).to_numpy() for way, own in texts.items()}
    errors = {way: np.abs(asked - levels) for way, levels in measured.items()}
    errors["shuffled"] = shuffled_errors(asked, measured["plain"], documents)
    resamples = request_resamples(documents, np.zeros(len(asked)))
    leads = {
        way: by_dial(errors[way] - errors["plain"], resamples) for way in ("shuffled", "in words") if way in errors
    }
    return {"rce": {way: by_dial(own, resamples) for way, own in errors.items()}, "lead": leads}


@torch.inference_mode()
def _nats(writer: Writer, texts: Sequence[str]) -> np.ndarray:
    """Of each text as the start of a document, with no level in its prefix and its end left out."""
    tokenizer, device = writer.tokenizer, writer.model.embedding.device
    lead = tokenizer.prefix(Register()) if tokenizer.has_dials else [tokenizer.ids.get(END, tokenizer.end)]
    sums = []
    for ids in tokenizer.encode_all(texts):
        whole = torch.tensor([*lead, *ids], device=device)[: writer.model.shape.context]
        logits = writer.model.logits(whole[None, :-1])[0, len(lead) - 1 :]
        sums.append(F.cross_entropy(logits, whole[len(lead) :], reduction="sum").item())
    return np.array(sums)


def loss_change(before: Writer, after: Writer, texts: Sequence[str]) -> dict[str, Any]:
    """Nats a token under each, and the second over the first."""
    old, new = _nats(before, texts), _nats(after, texts)
    tokens = sum(map(len, after.tokenizer.encode_all(texts)))
    return {"texts": len(texts), "before": old.sum() / tokens, "after": new.sum() / tokens, "ratio": ratio(new, old)}


def facts(writer: Writer, register: Register) -> list[dict[str, Any]]:
    """Thirty simple questions, model-labelled, each with the greedy plain reply and whether the answer is in it."""
    lines = files(__package__).joinpath("facts.tsv").read_text(encoding="utf-8").splitlines()[1:]
    questions, answers = zip(*(line.split("\t") for line in lines), strict=True)
    texts = writer.write_all([([Message(one)], register) for one in questions], Sampling(temperature=0), steering=None)
    return [
        {"question": question, "text": text, "right": bool(re.search(rf"\b(?:{answer})", text, re.IGNORECASE))}
        for question, answer, text in zip(questions, answers, texts, strict=True)
    ]
