"""The published tests of a trained model, all with plain sampling. Each returns data to be stored and drawn."""

from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl

from ..dials import reach
from ..dials.register import DIALS, PRESETS, Register
from ..errors import UserError
from ..run.status import counted
from ..writing.sampling import PLAIN_TOKENS
from ..writing.writer import Writer
from .metrics import by_dial, floor_errors, interval, request_resamples, shuffled_errors

LIKELIHOOD_DOCUMENTS = 1000
_BATCH_TOKENS = 1024


def shipped_rows(name: str) -> list[list[str]]:
    """The rows under the header of one of this package's tables."""
    return [line.split("\t") for line in files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines()[1:]]


def registers_of(documents: pl.DataFrame, names: Sequence[str] = DIALS) -> list[Register]:
    return [Register.of(row) for row in documents.select(names).iter_rows(named=True)]


def _levels(writer: Writer, frame: pl.DataFrame) -> np.ndarray:
    return frame.select(writer.annotator.names).to_numpy().astype(int)


def _room(writer: Writer) -> int:
    """The tokens that fit after the longest prefix."""
    return writer.decoder.context - len(writer.tokenizer.prefix(reach.settings(writer.annotator.dials)[0]))


def summed_nats(writer: Writer, leads: Sequence[list[int]], scored: Sequence[list[int]]) -> np.ndarray:
    """Of each list of ids in `scored`, after its lead. Lists of like length share a batch."""
    lengths = np.add(list(map(len, leads)), list(map(len, scored)))
    order, nats = lengths.argsort(kind="stable"), np.zeros(len(scored))
    starts = np.flatnonzero(np.diff(lengths[order].cumsum() // _BATCH_TOKENS)) + 1
    for batch in counted(np.split(order, starts), "scoring texts"):
        chances = writer.decoder.score([leads[row] for row in batch], [scored[row] for row in batch])
        nats[batch] = [-own.sum() for own in chances]
    return nats


def text_losses(writer: Writer, texts: Sequence[str], registers: Sequence[Register]) -> np.ndarray:
    """Nats per token of each text and its end, after the prefix of its register. The cut is the same under any."""
    tokenizer, room = writer.tokenizer, _room(writer)
    scored = [[*ids, tokenizer.end][:room] for ids in tokenizer.encode_all(texts)]
    return summed_nats(writer, list(map(tokenizer.prefix, registers)), scored) / np.array(list(map(len, scored)))


def likelihood(writer: Writer, held_out: pl.DataFrame, seed: int) -> dict[str, Any]:
    """Held-out text under its own prefix, another document's, and none, paired by document."""
    documents = held_out[np.random.RandomState(seed).permutation(len(held_out))[:LIKELIHOOD_DOCUMENTS]]
    texts, true = documents["text"].to_list(), writer.annotator.registers(documents)
    prefixes = {"true": true, "shuffled": true[1:] + true[:1], "none": [Register()] * len(true)}
    losses = {name: text_losses(writer, texts, registers) for name, registers in prefixes.items()}
    differs = np.array([own != other for own, other in zip(true, prefixes["shuffled"], strict=True)])
    gain = losses["shuffled"] - losses["true"]
    return {
        "documents": len(documents),
        "nats": {name: interval(values) for name, values in losses.items()},
        "cost": {"shuffled": interval(gain), "none": interval(losses["none"] - losses["true"])},
        "true_wins": interval(np.where(differs, gain > 0, 0.5)),  # the same prefix twice is a tie
        "gains": gain.round(4).tolist(),
    }


def draw_requests(held_out: pl.DataFrame, count: int, seed: int, dial: str = "slang") -> pl.DataFrame:
    """`count` held-out documents, equally many of each level of `dial`. A thin level repeats its documents."""
    if len(held_out) < 2:
        raise UserError("fewer than two documents are held out; add text or raise held_out.")
    random, levels = np.random.RandomState(seed), held_out[dial].to_numpy()
    pools = [random.permutation(np.flatnonzero(levels == level)) for level in np.unique(levels)]
    rows = [np.resize(pool, len(range(i, count, len(pools)))) for i, pool in enumerate(pools)]
    return held_out.with_row_index("document")[np.concatenate(rows)]


def cut_to_limit(writer: Writer, texts: Sequence[str]) -> list[str]:
    """Each text as far as a plain sample could have written it."""
    return [writer.tokenizer.readable(ids[:PLAIN_TOKENS]) for ids in writer.tokenizer.encode_all(texts)]


def generation(writer: Writer, requests: pl.DataFrame, seeds: Sequence[int]) -> dict[str, Any]:
    """Write from each request's prefix alone, and measure the distance to it, beside three yardsticks."""
    annotator, asked, documents = writer.annotator, _levels(writer, requests), requests["document"].to_numpy()
    prompts = [("", register) for register in annotator.registers(requests)]
    written = [annotator.annotate(writer.write_all(prompts, seed=seed, steering=None)) for seed in seeds]
    errors = np.mean([np.abs(asked - _levels(writer, one)) for one in written], axis=0)
    shuffled = np.mean([shuffled_errors(asked, _levels(writer, one), documents) for one in written], axis=0)
    floor = np.mean([floor_errors(asked, one["tokens"].to_list(), annotator.dials) for one in written], axis=0)
    real = np.abs(asked - _levels(writer, annotator.annotate(cut_to_limit(writer, requests["text"].to_list()))))
    strata = asked[:, 0]  # requests are drawn evenly over the first dial
    summary = partial(by_dial, resamples=request_resamples(documents, strata), names=annotator.names)
    distinct = [len(set(documents[strata == level])) for level in range(annotator.dials[0].levels)]
    return {
        "requests": len(requests),
        "seeds": list(seeds),
        "distinct_documents": distinct,
        "rce": summary(errors),
        "shuffled": summary(shuffled),
        "real": summary(real),
        "floor": summary(floor),
        "rce_below": {"shuffled": summary(shuffled - errors)["all"], "real": summary(real - errors)["all"]},
    }


def sweep(writer: Writer, samples: int, seed: int) -> dict[str, list[dict[str, Any]]]:
    """Turn one dial at a time with the others at 0: the level measured at each level asked."""
    annotator = writer.annotator

    @cache  # every dial's level 0 is the same request
    def written(register: Register) -> pl.DataFrame:
        return annotator.annotate(writer.write_all([("", register)] * samples, seed=seed, steering=None))

    def point(dial: str, level: int) -> dict[str, Any]:
        return interval(written(Register.of(dict.fromkeys(annotator.names, 0) | {dial: level}))[dial].to_numpy())

    dials = counted(annotator.dials, "turning each dial")
    return {dial.name: [point(dial.name, level) for level in range(dial.levels)] for dial in dials}


def _continue_all(writer: Writer, requests: Sequence[Sequence[str]], seed: int) -> list[dict[str, Any]]:
    annotator = writer.annotator
    requests = [request for request in requests if len(writer.tokenizer.encode(request[1])) < _room(writer)]
    asked = [(prompt, annotator.narrowed(PRESETS[preset])) for preset, prompt in requests]
    return [
        {"preset": preset, "prompt": prompt, "text": text, "levels": dict(annotator.measure(text).levels.items())}
        for (preset, prompt), text in zip(requests, writer.write_all(asked, seed=seed, steering=None), strict=True)
    ]


def one_message(writer: Writer, prompt: str, seed: int) -> list[dict[str, Any]]:
    """The same opening continued under every preset."""
    return _continue_all(writer, [(preset, prompt) for preset in PRESETS], seed)


def everyday_prompts(writer: Writer, seed: int) -> list[dict[str, Any]]:
    """Fifty model-written openings, each continued under the preset that suits it."""
    return _continue_all(writer, shipped_rows("prompts.tsv"), seed)
