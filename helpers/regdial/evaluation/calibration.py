"""The tests of a trained model: the published ones, then those of replies. Each returns data to store and draw."""

import re
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl

from regdial.decoding.sampling import PLAIN_TOKENS, UNGUARDED, Sampling
from regdial.decoding.writer import Writer
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS, PRESETS, Register
from regdial.errors import UserError
from regdial.evaluation.metrics import by_dial, floor_errors, interval, ratio, request_resamples, shuffled_errors
from regdial.status import with_progress
from regdial.tokens.tokenizer import END, Message

LIKELIHOOD_DOCUMENTS = 1000
_EXAMPLES = 3  # shown to a model that is asked in words


def _rows(name: str) -> list[list[str]]:
    """The rows under the header of one of this package's tables."""
    return [line.split("\t") for line in files(__package__).joinpath(name).read_text(encoding="utf-8").splitlines()[1:]]


def registers_of(documents: pl.DataFrame, names: Sequence[str] = DIALS) -> list[Register]:
    return [Register.of(row) for row in documents.select(names).iter_rows(named=True)]


def _levels(annotator: Annotator, frame: pl.DataFrame) -> np.ndarray:
    return frame.select(annotator.names).to_numpy().astype(int)


def _room(writer: Writer) -> int:
    """The tokens that fit after the longest prefix."""
    return writer.decoder.context - len(writer.tokenizer.prefix(reach.register_grid(writer.annotator.dials)[0]))


def text_losses(writer: Writer, texts: Sequence[str], registers: Sequence[Register]) -> np.ndarray:
    """Nats per token of each text and its end, after the prefix of its register. The cut is the same under any."""
    tokenizer, room = writer.tokenizer, _room(writer)
    scored = [[*ids, tokenizer.end][:room] for ids in tokenizer.encode_all(texts)]
    return writer.nats(list(zip(map(tokenizer.prefix, registers), scored, strict=True))) / list(map(len, scored))


def likelihood(writer: Writer, held_out: pl.DataFrame, seed: int) -> dict[str, Any]:
    """Held-out text under its own prefix, another document's, and none, paired by document."""
    documents = held_out[np.random.RandomState(seed).permutation(len(held_out))[:LIKELIHOOD_DOCUMENTS]]
    texts, true = documents["text"].to_list(), writer.annotator.registers(documents)
    prefixes = {"true": true, "shuffled": true[1:] + true[:1], "none": [Register()] * len(true)}
    losses = {
        name: text_losses(writer, texts, prefixes[name]) for name in with_progress(prefixes, "scoring under prefixes")
    }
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


def generation(
    writer: Writer, requests: pl.DataFrame, seeds: Sequence[int], dial: str = "", texts: Sequence[Sequence[str]] = ()
) -> dict[str, Any]:
    """Write from each request's prefix alone, and measure the distance to it, beside three yardsticks.

    The intervals need the `dial` that the requests were drawn evenly over, if it was not the first. `texts` has each
    seed's plain texts, if they are written already.
    """
    annotator = writer.annotator
    asked, documents = _levels(annotator, requests), requests["document"].to_numpy()
    prompts = [("", register) for register in annotator.registers(requests)]
    texts = texts or [writer.write_all(prompts, UNGUARDED, seed, steering=None) for seed in seeds]
    written = list(map(annotator.annotate, texts))
    errors = np.mean([np.abs(asked - _levels(annotator, one)) for one in written], axis=0)
    shuffled = np.mean([shuffled_errors(asked, _levels(annotator, one), documents) for one in written], axis=0)
    floor = np.mean([floor_errors(asked, one["tokens"].to_list(), annotator.dials) for one in written], axis=0)
    real = np.abs(asked - _levels(annotator, annotator.annotate(cut_to_limit(writer, requests["text"].to_list()))))
    strata = requests[dial := dial or annotator.names[0]].to_numpy()
    summary = partial(by_dial, resamples=request_resamples(documents, strata), names=annotator.names)
    distinct = [len(set(documents[strata == level])) for level in range(annotator.levels[dial])]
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
        return annotator.annotate(writer.write_all([("", register)] * samples, UNGUARDED, seed, steering=None))

    def point(dial: str, level: int) -> dict[str, Any]:
        return interval(written(Register.of(dict.fromkeys(annotator.names, 0) | {dial: level}))[dial].to_numpy())

    dials = with_progress(annotator.dials, "turning each dial")
    return {dial.name: [point(dial.name, level) for level in range(dial.levels)] for dial in dials}


def _continue_all(writer: Writer, requests: Sequence[Sequence[str]], seed: int) -> list[dict[str, Any]]:
    annotator = writer.annotator
    requests = [request for request in requests if len(writer.tokenizer.encode(request[1])) < _room(writer)]
    asked = [(prompt, annotator.restrict(PRESETS[preset])) for preset, prompt in requests]
    return [
        {"preset": preset, "prompt": prompt, "text": text, "levels": dict(annotator.measure(text).levels.items())}
        for (preset, prompt), text in zip(requests, writer.write_all(asked, seed=seed, steering=None), strict=True)
    ]


def one_message(writer: Writer, prompt: str, seed: int) -> list[dict[str, Any]]:
    """The same opening continued under every preset."""
    return _continue_all(writer, [(preset, prompt) for preset in PRESETS], seed)


def everyday_prompts(writer: Writer, seed: int) -> list[dict[str, Any]]:
    """Fifty model-written openings, each continued under the preset that suits it."""
    return _continue_all(writer, _rows("prompts.tsv"), seed)


def covering(held_out: pl.DataFrame, count: int, seed: int, names: Sequence[str] = DIALS) -> pl.DataFrame:
    """`count` held-out documents, drawn in turn from each level of each dial. A thin level repeats its documents."""
    random, numbered = np.random.RandomState(seed), held_out.with_row_index("document")
    columns = held_out.select(names).to_numpy().T
    pools = [random.permutation(np.flatnonzero(levels == level)) for levels in columns for level in np.unique(levels)]
    return numbered[[int((pool := pools[n % len(pools)])[n // len(pools) % len(pool)]) for n in range(count)]]


def prompt_in_words(message: str, register: Register, examples: pl.DataFrame) -> list[Message]:
    """What a user would do instead: describe the style, after the three training exchanges nearest to it."""
    phrases = {(dial, int(level)): words for dial, level, words in _rows("phrases.tsv")}
    levels = dict(register.items())
    said = {dial: phrases.get((dial, level), f"{dial} at level {level}") for dial, level in levels.items()}
    style = f"Reply briefly in a {said.pop('formal', 'natural')} tone, with {', '.join(said.values()) or 'any words'}."
    distances = np.abs(examples.select(list(levels)).to_numpy() - list(levels.values())).sum(axis=1)
    shown = examples[distances.argsort(kind="stable")[:_EXAMPLES]].select("asked", "text").rows()
    turns = [turn for asked, text in shown for turn in (Message(f"{style}\n\n{asked}"), Message(text, register))]
    return [*turns, Message(f"{style}\n\n{message}")]


def calibration(annotator: Annotator, requests: pl.DataFrame, texts: dict[str, list[str]]) -> dict[str, Any]:
    """The RCE of each way's replies; and for `plain`, its shuffled baseline and its lead over that and `in words`."""
    asked, documents = _levels(annotator, requests), requests["document"].to_numpy()
    measured = {way: _levels(annotator, annotator.annotate(own)) for way, own in texts.items()}
    errors = {way: np.abs(asked - levels) for way, levels in measured.items()}
    errors["shuffled"] = shuffled_errors(asked, measured["plain"], documents)
    summary = partial(by_dial, resamples=request_resamples(documents, np.zeros(len(asked))), names=annotator.names)
    leads = {way: summary(errors[way] - errors["plain"]) for way in ("shuffled", "in words") if way in errors}
    return {"rce": {way: summary(own) for way, own in errors.items()}, "lead": leads}


def loss_change(before: Writer, after: Writer, texts: Sequence[str]) -> dict[str, Any]:
    """Nats a token under each, with no level in the prefix and the end left out; and the second over the first."""

    def nats(writer: Writer) -> np.ndarray:
        tokenizer = writer.tokenizer
        lead = tokenizer.prefix(Register()) if tokenizer.has_dials else [tokenizer.ids.get(END, tokenizer.end)]
        return writer.nats([(lead, ids) for ids in tokenizer.encode_all(texts)])

    old, new = nats(before), nats(after)
    tokens = sum(map(len, after.tokenizer.encode_all(texts)))
    return {"texts": len(texts), "before": old.sum() / tokens, "after": new.sum() / tokens, "ratio": ratio(new, old)}


def facts(writer: Writer, register: Register) -> list[dict[str, Any]]:
    """Thirty simple questions, model-labelled, each with the greedy plain reply and whether the answer is in it."""
    questions, answers = zip(*_rows("facts.tsv"), strict=True)
    texts = writer.write_all([([Message(one)], register) for one in questions], Sampling(temperature=0), steering=None)
    return [
        {"question": question, "text": text, "right": bool(re.search(rf"\b(?:{answer})", text, re.IGNORECASE))}
        for question, answer, text in zip(questions, answers, texts, strict=True)
    ]
