"""The published tests of a trained model, all with plain sampling. Each returns data to be stored and drawn."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F

from ..dials.register import DIALS, LEVELS, PRESETS, Register
from ..errors import UserError
from ..writing.sampling import PLAIN_TOKENS
from ..writing.writer import Writer
from .metrics import by_dial, floor_errors, interval, request_resamples, shuffled_errors

LIKELIHOOD_DOCUMENTS = 1000


def registers_of(documents: pl.DataFrame) -> list[Register]:
    return [Register(*levels) for levels in documents.select(DIALS).rows()]


def _levels(frame: pl.DataFrame) -> np.ndarray:
    return frame.select(DIALS).to_numpy().astype(int)


@torch.inference_mode()
def text_losses(writer: Writer, texts: Sequence[str], registers: Sequence[Register]) -> np.ndarray:
    """Nats per token of each text and its end, after the prefix of its register."""
    model, tokenizer = writer.model, writer.tokenizer
    room = model.shape.context - len(tokenizer.prefix(PRESETS["formal"]))  # the same cut under any prefix
    losses = []
    for ids, register in zip(tokenizer.encode_all(texts), registers, strict=True):
        scored = [*ids, tokenizer.end][:room]
        whole = torch.tensor([tokenizer.prefix(register) + scored], device=model.embedding.device)
        losses.append(F.cross_entropy(model.logits(whole[:, :-1])[0, -len(scored) :], whole[0, -len(scored) :]).item())
    return np.array(losses)


def likelihood(writer: Writer, held_out: pl.DataFrame, seed: int) -> dict[str, Any]:
    """Held-out text under its own prefix, another document's, and none, paired by document."""
    documents = held_out[np.random.RandomState(seed).permutation(len(held_out))[:LIKELIHOOD_DOCUMENTS]]
    texts, true = documents["text"].to_list(), registers_of(documents)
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


def draw_requests(held_out: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    """`count` held-out documents, equally many of each slang level there is. A thin level repeats its documents."""
    if len(held_out) < 2:
        raise UserError("fewer than two documents are held out; add text or raise held_out.")
    random, slang = np.random.RandomState(seed), held_out["slang"].to_numpy()
    pools = [random.permutation(np.flatnonzero(slang == level)) for level in np.unique(slang)]
    rows = [np.resize(pool, len(range(i, count, len(pools)))) for i, pool in enumerate(pools)]
    return held_out.with_row_index("document")[np.concatenate(rows)]


def cut_to_limit(writer: Writer, texts: Sequence[str]) -> list[str]:
    """Each text as far as a plain sample could have written it."""
    return [writer.tokenizer.readable(ids[:PLAIN_TOKENS]) for ids in writer.tokenizer.encode_all(texts)]


def generation(writer: Writer, requests: pl.DataFrame, seeds: Sequence[int]) -> dict[str, Any]:
    """Write from each request's prefix alone, and measure the distance to it, beside three yardsticks."""
    asked, documents = _levels(requests), requests["document"].to_numpy()
    prompts = [("", register) for register in registers_of(requests)]
    written = [writer.annotator.annotate(writer.write_all(prompts, seed=seed, steering=None)) for seed in seeds]
    errors = np.mean([np.abs(asked - _levels(one)) for one in written], axis=0)
    shuffled = np.mean([shuffled_errors(asked, _levels(one), documents) for one in written], axis=0)
    floor = np.mean([floor_errors(asked, one["tokens"].to_list()) for one in written], axis=0)
    real = np.abs(asked - _levels(writer.annotator.annotate(cut_to_limit(writer, requests["text"].to_list()))))
    summary = partial(by_dial, resamples=request_resamples(documents, asked[:, 0]))
    distinct = [requests.filter(slang=level)["document"].n_unique() for level in range(LEVELS["slang"])]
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

    def point(dial: str, level: int) -> dict[str, Any]:
        register = Register(**dict.fromkeys(DIALS, 0) | {dial: level})
        written = writer.annotator.annotate(writer.write_all([("", register)] * samples, seed=seed, steering=None))
        return interval(written[dial].to_numpy())

    return {dial: [point(dial, level) for level in range(count)] for dial, count in LEVELS.items()}


def _continue_all(writer: Writer, requests: list[tuple[str, str]], seed: int) -> list[dict[str, Any]]:
    room = writer.model.shape.context - len(writer.tokenizer.prefix(PRESETS["formal"]))
    requests = [request for request in requests if len(writer.tokenizer.encode(request[1])) < room]
    texts = writer.write_all([(prompt, PRESETS[preset]) for preset, prompt in requests], seed=seed, steering=None)
    return [
        {"preset": preset, "prompt": prompt, "text": text, "levels": asdict(writer.annotator.measure(text).levels)}
        for (preset, prompt), text in zip(requests, texts, strict=True)
    ]


def one_message(writer: Writer, prompt: str, seed: int) -> list[dict[str, Any]]:
    """The same opening continued under every preset."""
    return _continue_all(writer, [(preset, prompt) for preset in PRESETS], seed)


def everyday_prompts(writer: Writer, seed: int) -> list[dict[str, Any]]:
    """Fifty model-written openings, each continued under the preset that suits it."""
    lines = files(__package__).joinpath("prompts.tsv").read_text(encoding="utf-8").splitlines()
    return _continue_all(writer, [(preset, prompt) for preset, prompt in (row.split("\t") for row in lines[1:])], seed)
