"""Measurements of the dialogue GRU: held-out figures by source, speed against a bare GRU, and memory."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch

from ..gru import lanes
from ..gru.alphabet import FIRST_SPEAKER, SYMBOLS
from ..gru.int8 import Int8Learner
from ..gru.preparation import Record
from ..gru.recipe import GruLearner
from ..gru.talk import Talker
from ..gru.track import gru_learner
from ..run.settings import Settings
from ..tokens.loader import Batch
from ..training import devices
from .baselines import Ngram, xz_bits
from .metrics import ratio
from .speed import in_turns


def _before_last(ids: np.ndarray) -> int:
    """How often the next speaker is whoever spoke before last."""
    speakers = ids[ids >= FIRST_SPEAKER]
    return int((speakers[2:] == speakers[:-2]).sum())


def by_source(talker: Talker, records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """Each held-out conversation is read from a blank state. Intervals resample conversations."""
    training, tests = lanes.of_split(records, "train"), dict[str, list[np.ndarray]]()
    for record in records:
        if record.split == "held_out":
            tests.setdefault(record.source, []).append(record.ids)
    ngram, xz, rows = Ngram(training), xz_bits(training, tests), {}
    for source, held_out in sorted(tests.items()):
        count, bits, first, five, changes, named = talker.sums(held_out).T
        counted = np.array([ngram.bits(ids) for ids in held_out])
        rows[source] = {
            "conversations": len(held_out),
            "characters": int(count.sum()),
            "loss": ratio(bits * np.log(2), count),
            "bits_per_char": ratio(bits, count),
            "top1": ratio(first, count),
            "top5": ratio(five, count),
            "next_speaker": ratio(named, changes),
            "before_last": ratio(np.array(list(map(_before_last, held_out))), changes),
            "ngram": ratio(counted, count),
            "below_ngram": ratio(counted - bits, count),
            "xz": xz[source],
        }
    return rows


def random_batch(settings: Settings) -> Batch:
    ids = np.random.RandomState(0).randint(
        1, len(SYMBOLS), (settings.batch, settings.step_tokens // settings.batch + 1)
    )
    return Batch(ids[:, :-1], ids[:, 1:], ids[:, :-1] == 1)


def _bare_step(settings: Settings, precision: str) -> Callable[[int], None]:
    """`torch.nn.GRU` alone, on ready vectors: forward, backward and NAdam, with no embedding, norm, dropout or head."""
    device, dtype = devices.choose(settings).torch, devices.DTYPES[precision]
    model = torch.nn.GRU(settings.width, settings.width, settings.layers).to(device)
    optimizer = torch.optim.NAdam(model.parameters(), lr=1e-4)
    x = torch.randn(settings.context, settings.batch, settings.width, device=device, requires_grad=True)

    def step(_: int) -> None:
        for _ in range(settings.accumulation):
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                model(x)[0].float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def step_speeds(learners: dict[str, GruLearner], rounds: int, bare: bool = False) -> dict[str, float]:
    """Characters a second, with the learners taking turns. They must have one size of step."""
    first = next(iter(learners.values()))
    batch = random_batch(first.settings)
    calls: dict[str, Any] = {
        name: partial(lambda one, _: one.learn(batch, 1e-4), one) for name, one in learners.items()
    }
    calls |= {"bare": _bare_step(first.settings, first.plan.precision)} if bare else {}
    return {name: first.settings.step_tokens / seconds for name, seconds in in_turns(calls, rounds).items()}


def _bytes(learner: GruLearner) -> dict[str, int]:
    """What a window keeps for its backward pass, and what the optimizer keeps, by counting the tensors."""
    kept: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor._base if tensor._base is not None else tensor, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        learner.learn(random_batch(learner.settings), 1e-4)
    moments = sum(one.nbytes for name, one in learner.memory().items() if "exp_avg" in name)
    return {"activation_bytes": sum(kept.values()), "optimizer_bytes": moments}


def int8_costs(settings: Settings, options: Sequence[str], rounds: int) -> dict[str, dict[str, float]]:
    """Memory and speed of one window's step: for torch's GRU, the written-out one, and each of `options`."""
    full = replace(settings, int8="off", backend="torch", precision="fp32", accumulation=1)
    learners = {"fp32": (plain := gru_learner(full)), "fp32, written out": Int8Learner(plain.shape, full, plain.plan)}
    learners |= {option: gru_learner(replace(full, int8=option)) for option in options}
    speeds = step_speeds(learners, rounds)
    return {name: {"chars_per_second": speeds[name], **_bytes(one)} for name, one in learners.items()}


def memory_while_talking(talker: Talker, chars: int) -> list[tuple[int, float]]:
    """The characters written so far and this process's megabytes, ten times over one unbroken conversation."""
    talk, process, written, turn, points = talker.conversation(0), psutil.Process(os.getpid()), 0, 0, []
    for mark in np.linspace(0, chars, 11)[1:]:
        while written < mark:
            written, turn = written + len(talk.reply("ab"[turn % 2])) + 1, turn + 1
        points.append((written, process.memory_info().rss / 1e6))
    return points
