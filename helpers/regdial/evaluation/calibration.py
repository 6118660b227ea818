"""Register error: how far the levels measured in a model's texts lie from the levels that were asked for.

Each score comes with its baselines and intervals, as data to store and draw.
"""

from collections.abc import Sequence
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl

from regdial.decoding.sampling import PLAIN_TOKENS, UNGUARDED
from regdial.decoding.writer import Writer
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS, Register
from regdial.errors import UserError
from regdial.evaluation.metrics import by_dial, floor_errors, request_resamples, shuffled_errors


def read_table(name: str) -> list[list[str]]:
    """Return the rows under the header of one of this package's tables, such as "prompts.tsv"."""
    lines = files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines()
    return [line.split("\t") for line in lines[1:]]


def registers_of(documents: pl.DataFrame, names: Sequence[str] = DIALS) -> list[Register]:
    return [Register.of(row) for row in documents.select(names).iter_rows(named=True)]


def _levels(annotator: Annotator, frame: pl.DataFrame) -> np.ndarray:
    return frame.select(annotator.names).to_numpy().astype(int)


def tokens_after_prefix(writer: Writer) -> int:
    """Return how many tokens fit in the model's context after a prefix that sets every dial."""
    register = reach.register_grid(writer.annotator.dials)[0]
    return writer.decoder.context - len(writer.tokenizer.prefix(register))


def text_losses(writer: Writer, texts: Sequence[str], registers: Sequence[Register]) -> np.ndarray:
    """Return the nats per token of each text and its end, after its register's prefix. The cut ignores the prefix."""
    tokenizer = writer.tokenizer
    room = tokens_after_prefix(writer)
    bodies = [[*ids, tokenizer.end][:room] for ids in tokenizer.encode_all(texts)]
    prefixes = [tokenizer.prefix(register) for register in registers]
    nats = writer.nats(list(zip(prefixes, bodies, strict=True)))
    return nats / [len(body) for body in bodies]


def draw_requests(held_out: pl.DataFrame, count: int, seed: int, dial: str = "slang") -> pl.DataFrame:
    """Draw `count` held-out documents, equally many of each level of `dial`. A thin level repeats its documents."""
    if len(held_out) < 2:
        raise UserError("fewer than two documents are held out; add text or raise held_out.")
    rng = np.random.RandomState(seed)
    levels = held_out[dial].to_numpy()
    pools = [rng.permutation(np.flatnonzero(levels == level)) for level in np.unique(levels)]
    rows = []
    for number, pool in enumerate(pools):
        share = len(range(number, count, len(pools)))  # as if they were dealt out in turn
        rows.append(np.resize(pool, share))
    return held_out.with_row_index("document")[np.concatenate(rows)]


def cut_to_limit(writer: Writer, texts: Sequence[str]) -> list[str]:
    """Cut each text to the length that a plain sample may have."""
    return [writer.tokenizer.readable(ids[:PLAIN_TOKENS]) for ids in writer.tokenizer.encode_all(texts)]


def score_generation(
    writer: Writer, requests: pl.DataFrame, seeds: Sequence[int], dial: str = "", texts: Sequence[Sequence[str]] = ()
) -> dict[str, Any]:
    """Write from each request's prefix alone, and measure the register error beside three baselines.

    The intervals need the `dial` that the requests were drawn evenly over, if it was not the first. `texts` has each
    seed's plain texts, if they are written already.
    """
    annotator = writer.annotator
    dial = dial or annotator.names[0]
    if not texts:
        prompts = [("", register) for register in annotator.registers(requests)]
        texts = [writer.write_all(prompts, UNGUARDED, seed, steering=None) for seed in seeds]

    asked = _levels(annotator, requests)
    documents = requests["document"].to_numpy()
    written = [annotator.annotate(own) for own in texts]
    measured = [_levels(annotator, own) for own in written]
    errors = np.mean([np.abs(asked - levels) for levels in measured], axis=0)
    shuffled = np.mean([shuffled_errors(asked, levels, documents) for levels in measured], axis=0)
    floor = np.mean([floor_errors(asked, own["tokens"].to_list(), annotator.dials) for own in written], axis=0)
    real_texts = cut_to_limit(writer, requests["text"].to_list())
    real = np.abs(asked - _levels(annotator, annotator.annotate(real_texts)))

    strata = requests[dial].to_numpy()
    summarise = partial(by_dial, resamples=request_resamples(documents, strata), names=annotator.names)
    return {
        "requests": len(requests),
        "seeds": list(seeds),
        "distinct_documents": [len(set(documents[strata == level])) for level in range(annotator.levels[dial])],
        "rce": summarise(errors),
        "shuffled": summarise(shuffled),
        "real": summarise(real),
        "floor": summarise(floor),
        "rce_below": {"shuffled": summarise(shuffled - errors)["all"], "real": summarise(real - errors)["all"]},
    }


def score_texts(annotator: Annotator, requests: pl.DataFrame, texts: dict[str, list[str]]) -> dict[str, Any]:
    """Measure the register error of each way's texts. `plain` also gets a shuffled baseline, and its leads."""
    asked = _levels(annotator, requests)
    documents = requests["document"].to_numpy()
    measured = {way: _levels(annotator, annotator.annotate(own)) for way, own in texts.items()}
    errors = {way: np.abs(asked - levels) for way, levels in measured.items()}
    errors["shuffled"] = shuffled_errors(asked, measured["plain"], documents)
    resamples = request_resamples(documents, strata=np.zeros(len(asked)))
    summarise = partial(by_dial, resamples=resamples, names=annotator.names)
    leads = {way: summarise(errors[way] - errors["plain"]) for way in ("shuffled", "in words") if way in errors}
    return {"rce": {way: summarise(own) for way, own in errors.items()}, "lead": leads}
