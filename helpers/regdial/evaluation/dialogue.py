"""Measurements of the dialogue GRU: held-out figures beside two baselines, speed on each back end, and memory."""

import lzma
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import psutil
import torch

from regdial.evaluation.metrics import ratio
from regdial.evaluation.timing import time_in_turns
from regdial.gru import lanes
from regdial.gru.alphabet import FIRST_SPEAKER, SYMBOLS
from regdial.gru.int8 import Int8Learner
from regdial.gru.preparation import Record
from regdial.gru.recipe import GruLearner
from regdial.gru.talk import Talker
from regdial.gru.vulkan.device import Buffer, Dispatch, shared_device
from regdial.gru.vulkan.products import TILES, Matrix, product
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.tracks.gru import gru_learner
from regdial.training import devices

_SIZE = len(SYMBOLS)
_MOST_CHARS = 30_000_000  # of training text; the n-gram's tables are sorted in memory


def _joined(conversations: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(conversations[:: -(-sum(map(len, conversations)) // _MOST_CHARS)])


def xz_bits(training: Sequence[np.ndarray], tests: dict[str, list[np.ndarray]]) -> dict[str, float]:
    """Bits per character: by how much each test makes the training text's archive grow."""
    known = _joined(training).tobytes()
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 9, "dict_size": 2 * len(known) + 2**20, "pb": 0}]

    def size(text: bytes) -> int:
        return len(lzma.compress(text, lzma.FORMAT_RAW, filters=filters))

    alone = size(known)
    growth = {name: size(known + np.concatenate(test).tobytes()) - alone for name, test in tests.items()}
    return {name: 8 * growth[name] / sum(len(ids) - 1 for ids in test) for name, test in tests.items()}


def _grams(ids: np.ndarray, order: int) -> np.ndarray:
    """Each symbol with those before it, as one number. The first are filled up with PAD."""
    return np.convolve(ids, _SIZE ** np.arange(order, dtype=np.int64))[: len(ids)]


def _look_up(keys: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], 0)


class Ngram:
    """Interpolated Kneser-Ney, with a discount for counts of one, two and more, each estimated from the counts."""

    def __init__(self, training: Sequence[np.ndarray], order: int = 6) -> None:
        self._tables, grams = [], _grams(_joined(training), order)
        for length in range(order, 0, -1):
            keys, counts = np.unique(grams, return_counts=True)
            n = np.maximum(np.bincount(counts.clip(max=5), minlength=6), 1)
            guesses = [k - (k + 1) * n[1] / (n[1] + 2 * n[2]) * n[k + 1] / n[k] for k in (1, 2, 3)]
            discounts = np.clip(guesses, 0.1, (0.9, 1.9, 2.9))[counts.clip(max=3) - 1]
            contexts, owner = np.unique(keys // _SIZE, return_inverse=True)
            totals = np.bincount(owner, counts)
            kept, freed = (counts - discounts) / totals[owner], np.bincount(owner, discounts) / totals
            self._tables.append((length, keys, kept, contexts, freed))
            grams = keys % _SIZE ** (length - 1)  # a shorter gram counts once for each symbol that it has followed

    def chances(self, ids: np.ndarray) -> np.ndarray:
        """Of each symbol, given those before it."""
        chances = np.full(len(ids), 1 / _SIZE)
        for length, keys, kept, contexts, freed in reversed(self._tables):
            grams = _grams(ids, length)
            weight = _look_up(contexts, freed, grams // _SIZE)
            chances = np.where(weight > 0, _look_up(keys, kept, grams) + weight * chances, chances)
        return chances

    def bits(self, conversation: np.ndarray) -> float:
        """For all after BOS."""
        return float(-np.log2(self.chances(conversation)[1:]).sum())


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
    ids = np.random.RandomState(0).randint(1, _SIZE, (settings.batch, settings.step_tokens // settings.batch + 1))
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
    calls: dict = {name: partial(lambda one, _: one.train_step(batch, 1e-4), one) for name, one in learners.items()}
    calls |= {"bare": _bare_step(first.settings, first.plan.precision)} if bare else {}
    return {name: first.settings.step_tokens / seconds for name, seconds in time_in_turns(calls, rounds).items()}


def _bytes(learner: GruLearner) -> dict[str, int]:
    """What a window keeps for its backward pass, and what the optimizer keeps, by counting the tensors."""
    kept: dict[int, int] = {}

    def count(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor._base if tensor._base is not None else tensor, torch.nn.Parameter):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        learner.train_step(random_batch(learner.settings), 1e-4)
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
    talk, process, written, turn, points = talker.conversation(0), psutil.Process(), 0, 0, []
    for mark in np.linspace(0, chars, 11)[1:]:
        while written < mark:
            written, turn = written + len(talk.reply("ab"[turn % 2])) + 1, turn + 1
        points.append((written, process.memory_info().rss / 1e6))
    return points


def _finish(command: Dispatch, result: Buffer, _: int) -> None:
    shared_device().run([command])
    shared_device().read(result)  # which waits for the work


def vulkan_speeds(settings: Settings, rounds: int) -> dict[str, Any]:
    """Our product against a naive shader, at the three shapes that a step spends its time in; then the whole step."""
    device, rows, width = shared_device(), settings.batch * settings.context, settings.width

    def drawn(*size: int) -> Matrix:
        return Matrix(device.holding(np.random.RandomState(0).randn(*size).astype(np.float32)), size[0], size[1])

    x, weight, by_gates = drawn(rows, width), drawn(3 * width, width), drawn(rows, 3 * width)
    shapes = {"a window's inputs": (x, weight.T), "one time step": (x.part(0, settings.batch), weight.T)}
    products = []
    for name, (a, b) in (shapes | {"a weight's gradient": (by_gates.T, x)}).items():
        c = device.zeros(a.rows * b.columns)
        seconds = time_in_turns({one: partial(_finish, product(device, a, b, c, kernel=one), c) for one in TILES}, rounds)
        products.append({"name": name} | {one: 2 * a.rows * a.columns * b.columns / seconds[one] for one in TILES})
    learners = {backend: gru_learner(replace(settings, backend=backend)) for backend in ("torch", "vulkan")}
    facts = {"adapter": device.name, "software": device.software, "width": width, "rows": rows}
    return facts | {"products": products, "chars_per_second": step_speeds(learners, rounds)}
