"""The rewriter's test: held-out messages, what you would do without it, and the figures that code can give."""

import json
import re
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from regdial.decoding.decoder import Decoder
from regdial.decoding.sampling import Sampling, grow
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.evaluation.metrics import interval
from regdial.llama.foreign import ForeignTokenizer
from regdial.rewriting.examples import ParallelSet
from regdial.rewriting.hiding import hidden_spans
from regdial.rewriting.upstream import in_words
from regdial.tokens.tokenizer import Message

_MESSAGES = Path(__file__).with_name("messages.jsonl")


class Case(NamedTuple):
    """`facts` are what its writer said that any faithful rewrite must keep, letter for letter."""

    text: str
    facts: list[str]
    preset: str


def held_out_cases(path: Path = _MESSAGES) -> list[Case]:
    """Model-written, on other topics than the parallel sets and under another prompt. The presets take turns."""
    records = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    order = np.random.RandomState(0).permutation(len(records))
    return [Case(records[n]["text"], records[n]["facts"], preset) for n, preset in zip(order, cycle(PRESETS))]


def asked_in_words(
    decoder: Decoder, tokenizer: ForeignTokenizer, sets: list[ParallelSet], text: str, register: Register
) -> str:
    """The untouched base's likeliest reply, with the style described and three worked examples in it."""
    fitting = [one for one in sets if register in one.levels and one.levels[0] != one.levels[1]]
    request, messages = f"Rewrite this message, keeping its meaning. Style: {in_words(register)}.\n\n", []
    for one in fitting[:: max(len(fitting) // 3, 1)][:3]:
        wanted = one.levels.index(register)
        messages += [Message(request + one.versions[wanted != 1]), Message(one.versions[wanted], register)]
    prompt, written = tokenizer.chat([*messages, Message(request + text)]), []
    for (id_,) in grow(decoder, [prompt], Sampling(80, temperature=0), np.random.default_rng(), []):
        if id_ in tokenizer.ends:
            break
        written.append(id_)
    return tokenizer.readable(written).strip()


def keeps_facts(case: Case, rewrite: str) -> bool:
    """Every fact that the message's writer listed is there, and no number or link is new."""
    old, new = ({*re.findall(r"\d+", text), *hidden_spans(text)} for text in (case.text, rewrite))
    return all(fact.lower() in rewrite.lower() for fact in case.facts) and new <= old


def summary(annotator: Annotator, cases: list[Case], rewrites: list[str]) -> dict[str, Any]:
    """The register error, over all and by preset, and the share of rewrites that keep every fact."""
    levels = annotator.registers(annotator.annotate([str(rewrite) for rewrite in rewrites]))
    misses = [reach.distance(PRESETS[case.preset], got) for case, got in zip(cases, levels, strict=True)]
    errors, presets = np.array(misses) / len(annotator.dials), np.array([case.preset for case in cases])
    return {
        "error": interval(errors),
        "by_preset": {name: float(errors[presets == name].mean()) for name in PRESETS if name in presets},
        "facts": float(np.mean([keeps_facts(*pair) for pair in zip(cases, rewrites, strict=True)])),
    }
