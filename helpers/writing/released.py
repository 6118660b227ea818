"""Functions of release 0.1.0 that the package no longer uses. Most took a torch model and a torch generator."""

import re
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import Any

import torch

from ..llama.export import COPYING_SENTENCE
from ..llama.model import Llama
from .decoder import Ids
from .sampling import Sampling, draw, grow
from .steering import Steering as _Steering
from .steering import steer
from .torch_decoder import TorchDecoder, TorchDraws


class Steering(_Steering):
    whim = property(attrgetter("logit_noise"))

    def __init__(self, *values: Any, whim: float | None = None, **named: Any) -> None:
        super().__init__(*values, **(named if whim is None else named | {"logit_noise": whim}))


def choose(logits: torch.Tensor, sampling: Sampling, generator: torch.Generator) -> torch.Tensor:
    return torch.from_numpy(draw(logits.numpy(force=True), sampling, TorchDraws(generator))).to(logits.device)


def steps(
    model: Llama, prompts: Sequence[Ids], sampling: Sampling, generator: torch.Generator, banned: Ids
) -> Iterator[list[int]]:
    return grow(TorchDecoder(model), prompts, sampling, TorchDraws(generator), banned)


def search(
    model: Llama,
    tokenizer: Any,
    annotator: Any,
    prompt: Any,
    register: Any,
    sampling: Any,
    steering: Any,
    generator: Any,
) -> Iterator[str]:
    return steer(TorchDecoder(model), tokenizer, annotator, prompt, register, sampling, steering, TorchDraws(generator))


def copying_share(card: str) -> float | None:
    found = re.search(rf"([\d.]+)%{re.escape(COPYING_SENTENCE)}", card)
    return float(found[1]) / 100 if found else None
