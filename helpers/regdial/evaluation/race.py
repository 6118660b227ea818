"""Instruments for the speed notebook. Contestants take turns, so that a busy spell on the machine slows them alike."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F

from regdial.dials.register import Register
from regdial.evaluation.timing import time_in_turns
from regdial.llama.attention import document_mask
from regdial.llama.folder import transformers_config, transformers_weights
from regdial.llama.model import Llama, Shape
from regdial.settings import Settings
from regdial.tokens.loader import Batch, Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import optimizers
from regdial.training.devices import DTYPES
from regdial.training.progress import learning_rate, plateau_steps

if TYPE_CHECKING:
    import polars as pl

_TICKS = 1_000_000  # a race follows the schedule by the clock, in this many parts


class Contestant(Protocol):
    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]: ...
    def evaluate(self, batch: Batch) -> float: ...


def transformers_twin(model: Llama, attention: str = "sdpa") -> Any:
    """transformers' model with a copy of our weights."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = transformers_config(model.shape)
    config["attn_implementation"] = attention
    twin = LlamaForCausalLM(LlamaConfig(**config))
    twin.load_state_dict(transformers_weights(model), strict=not model.shape.tied)
    return twin.eval()


class Peer:
    """transformers' Llama as a careful user would train it: our first weights, mixed precision, fused AdamW."""

    def __init__(
        self, shape: Shape, device: torch.device, precision: str, attention: str, seed: int = 0, compiled: bool = False
    ) -> None:
        self.model: torch.nn.Module = transformers_twin(Llama(shape, seed), attention)
        self.model.to(device).train()
        self._device, self._dtype = device, DTYPES[precision]
        (self._optimizer,) = optimizers.build_plain(self.model, "adamw", self._dtype)
        self._scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
        self._loss = torch.compile(self._mean_loss) if compiled else self._mean_loss

    def _mean_loss(self, ids: torch.Tensor, targets: torch.Tensor, starts: torch.Tensor) -> torch.Tensor:
        mask = torch.where(document_mask(starts), 0.0, torch.finfo(self._dtype).min).to(self._dtype)
        logits = self.model(input_ids=ids, attention_mask=mask, use_cache=False).logits
        return F.cross_entropy(logits.float().flatten(0, 1), targets.flatten())

    def loss(self, batch: Batch) -> torch.Tensor:
        tensors = [torch.from_numpy(array).to(self._device) for array in (batch.inputs, batch.targets, batch.starts)]
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            return self._loss(*tensors)

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        loss = self.loss(batch)
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimizer)
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), optimizers.CLIP)
        for group in self._optimizer.param_groups:
            group["lr"] = rate
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.item(), False

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> float:
        parts = [batch[at : at + 8] for at in range(0, len(batch), 8)]
        return sum(self.loss(part).item() * part.target_count for part in parts) / batch.target_count


def packed_batches(
    documents: "pl.DataFrame", tokenizer: Tokenizer, context: int, windows: int
) -> Callable[[int], Batch]:
    """Batch number n of `documents`, with their prefixes, packed into windows of any length."""
    from regdial.tokens.shards import pack  # the race goes without it, and without Polars

    documents = documents.sample(min(len(documents), 5000), shuffle=True, seed=0)
    rows = zip(documents["text"], documents.select(list(tokenizer.levels)).iter_rows(named=True), strict=True)
    framed = (tokenizer.prefix(Register.of(levels)) + tokenizer.encode(text) for text, levels in rows)
    stock = list(pack(framed, context, tokenizer.end, tokenizer.pad))
    return lambda n: Batch.of(np.array(list(islice(cycle(stock), n * windows, (n + 1) * windows))), tokenizer)


def matmul_peak(device: torch.device, dtype: torch.dtype) -> float:
    """The most floating-point operations a second that a few square matrix products reach."""
    rates = []
    for size in (1024, 2048) if device.type == "cpu" else (4096, 8192):
        a, product = (torch.randn(size, size).to(device, dtype) for _ in range(2))
        multiply = partial(lambda a, product, _: torch.mm(a, a.T, out=product), a, product)
        rates += [2 * size**3 / time_in_turns({"product": multiply}, rounds=3)["product"] for _ in range(10)]
    return max(rates)


def race(
    build: Callable[[], Contestant],
    loader: Loader,
    settings: Settings,
    seconds: float,
    target: float | None = None,
    give_up: float = 0.0,
) -> list[dict[str, float]]:
    """Train on the ramp stage with the settings' schedule stretched over `seconds`; returns the validation curve.

    Building the contestant, and any compiling, is on the clock; validating is not. With a `target` the run ends when it
    gets there, and if the schedule runs out first it goes on at the final rate until `give_up` seconds.
    """
    validation = loader.validation("ramp", 128)
    loader.cursor["ramp"] = settings.seed * loader.windows["ramp"]  # each seed reads in another epoch's order
    clocked = replace(settings, steps=_TICKS, warmup_steps=round(_TICKS * settings.warmup_steps / settings.steps))
    started = time.perf_counter()
    contestant, curve, tokens = build(), [], 0
    spent = time.perf_counter() - started
    early, late = np.arange(0.2, 0.85, 0.2), np.arange(0.9 if target else 1.0, max(give_up / seconds, 1) + 1e-9, 0.025)
    for mark in seconds * np.concatenate([early, late]):
        while spent < mark:
            started = time.perf_counter()
            batch = loader.take("ramp", settings.batch)
            contestant.train_step(batch, learning_rate(int(_TICKS * spent / seconds), clocked, plateau_steps(clocked)))
            spent, tokens = spent + time.perf_counter() - started, tokens + batch.inputs.size
        curve.append({"seconds": spent, "tokens": tokens, "loss": contestant.evaluate(validation)})
        if target and curve[-1]["loss"] <= target:
            break
    return curve
