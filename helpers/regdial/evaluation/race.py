"""The race to a given loss against transformers' Llama, which notebook 14 and `benchmarks/first_gpu.py` run."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F

from regdial.llama.attention import document_mask
from regdial.llama.config import Shape, transformers_config
from regdial.llama.folder import transformers_weights
from regdial.llama.model import Llama
from regdial.settings import Settings
from regdial.tokens.loader import Batch, Loader
from regdial.training import optimizers
from regdial.training.devices import DTYPES
from regdial.training.progress import learning_rate, plateau_steps

_TICKS = 1_000_000  # a race follows the schedule by the clock, in this many parts


class Contestant(Protocol):
    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]: ...
    def evaluate(self, batch: Batch) -> float: ...


def transformers_twin(model: Llama, attention: str = "sdpa") -> Any:
    """Build transformers' model with a copy of our weights."""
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
        self._device = device
        self._dtype = DTYPES[precision]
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
        optimizers.set_rate([self._optimizer], rate)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._optimizer.zero_grad()
        return loss.item(), False

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> float:
        parts = [batch[at : at + 8] for at in range(0, len(batch), 8)]
        return sum(self.loss(part).item() * part.target_count for part in parts) / batch.target_count


def _validation_times(seconds: float, has_target: bool, give_up: float) -> np.ndarray:
    """Validate at each fifth of the schedule. With a target, validate often from nine tenths on, to see it crossed."""
    early = np.arange(0.2, 0.85, 0.2)
    last = max(give_up / seconds, 1)
    late = np.arange(0.9 if has_target else 1.0, last + 1e-9, 0.025)
    return seconds * np.concatenate([early, late])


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
    contestant = build()
    spent = time.perf_counter() - started
    tokens = 0
    curve = []
    for mark in _validation_times(seconds, bool(target), give_up):
        while spent < mark:
            started = time.perf_counter()
            batch = loader.take("ramp", settings.batch)
            tick = int(_TICKS * spent / seconds)
            contestant.train_step(batch, learning_rate(tick, clocked, plateau_steps(clocked)))
            spent += time.perf_counter() - started
            tokens += batch.inputs.size
        curve.append({"seconds": spent, "tokens": tokens, "loss": contestant.evaluate(validation)})
        if target and curve[-1]["loss"] <= target:
            break
    return curve
