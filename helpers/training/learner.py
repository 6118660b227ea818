"""The arithmetic of training on one device: a batch in, an update out. The loop decides everything else."""

import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ..dials.register import LEVELS
from ..errors import notice
from ..llama.adapters import adapt
from ..llama.config import Shape
from ..llama.model import Llama
from ..run.settings import Settings
from ..tokens.loader import Batch
from . import devices, optimizers
from .checkpoints import Snapshot
from .plan import Plan

_FIRST_SCALE, _SCALE_GROWS_AFTER = 2.0**16, 2000


class Learner:
    """A model with its optimizers. Under torchrun each rank has one, and takes its share of every batch."""

    def __init__(
        self, shape: Shape, settings: Settings, plan: Plan, base: Path | None = None, levels: Mapping[str, int] = LEVELS
    ) -> None:
        """With `base`, a pretrained Llama's folder, it trains adapters on that one, for dials of these `levels`."""
        devices.set_deterministic(settings.deterministic)
        self.plan, self.device, self._levels = plan, devices.choose(settings), levels
        self.model = self.build(shape, settings, base).to(self.device.torch)
        self.model.recompute = settings.recompute
        self._names: dict[Tensor, str] = {p: name for name, p in self.model.named_parameters() if p.requires_grad}
        self._dtype = devices.DTYPES[plan.precision]
        self._optimizers = optimizers.build(self.model, settings.optimizer, self._dtype)
        # fp16 gradients underflow unless the loss is scaled up. One scale serves both optimizers, which must skip a
        # step together; torch's GradScaler would let each decide for itself.
        self._scaler = {"scale": _FIRST_SCALE if plan.precision == "fp16" else 1.0, "good_steps": 0}
        self._rank, self._ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        if plan.compiled:
            self._compile()
        self._shared: Any = self.model
        if self._ranks > 1:  # looking for unused parameters stops DDP regrouping its sums, which a resume would notice
            self._shared = DistributedDataParallel(
                self.model, gradient_as_bucket_view=True, find_unused_parameters=self._ranks > 2
            )

    def build(self, shape: Shape, settings: Settings, base: Path | None) -> Llama:
        return adapt(base, shape, settings.seed, self._levels) if base else Llama(shape, settings.seed)

    def _compile(self) -> None:
        ids = np.zeros((self.plan.micro_batch, self.model.shape.context), dtype=np.int64)
        try:
            self.model.set_compiled(True)
            with warnings.catch_warnings(action="ignore"):
                with self._autocast():
                    loss, _ = self.model(Batch(ids, ids, ids + np.arange(ids.shape[1]) == 0))
                loss.backward()
        except Exception as error:  # no compiler, or one that cannot build this: the plain code is the same mathematics
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            notice(f"torch.compile failed, so training goes on more slowly; compile=off skips the attempt. {cause}")
            self.model.set_compiled(False)
            self.plan = replace(self.plan, compiled=False)
        self.model.zero_grad()

    def warm_start(self, vectors: Tensor) -> None:
        """Begin from `vectors` as embeddings. Some of the random ones stays, to tell unseen tokens apart."""
        self.model.embedding.data.mul_(0.25).add_(vectors.to(self.device.torch))

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.torch.type, self._dtype, enabled=self._dtype != torch.float32)

    def _passes(self, batch: Batch) -> list[Batch]:
        mine, size = batch[self._rank :: self._ranks], self.plan.micro_batch
        return [mine[at : at + size] for at in range(0, len(mine), size)]

    def _mean(self, entropy: Tensor, batch: Batch) -> float:
        if self._ranks > 1:
            dist.all_reduce(entropy)
        return entropy.item() / max(batch.target_count, 1)

    def backward(self, batch: Batch) -> Tensor:
        """Add the gradient of the batch's mean loss, a micro-batch at a time; returns this rank's cross-entropy."""
        passes, scale = self._passes(batch), self._scaler["scale"]
        weight = scale * self._ranks / max(batch.target_count, 1)  # the whole step's count; DDP divides by the ranks
        entropy = torch.zeros((), device=self.device.torch)
        for part in passes:
            with self._shared.no_sync() if self._ranks > 1 and part is not passes[-1] else nullcontext():
                with self._autocast():
                    loss, part_entropy = self._shared(part)
                (loss * weight).backward()
            entropy += part_entropy
            self.device.end_step()
        return entropy

    def learn(self, batch: Batch, rate: float) -> tuple[float, bool]:
        """One optimizer step. Returns the mean cross-entropy, and whether the step was skipped for an overflow."""
        entropy, scale = self.backward(batch), self._scaler["scale"]
        gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
        norm = torch.nn.utils.get_total_norm(gradients).item() / scale
        skipped = not np.isfinite(norm)
        if not skipped:
            if scale != 1 or norm > optimizers.CLIP:
                torch._foreach_mul_(gradients, optimizers.CLIP / max(norm, optimizers.CLIP) / scale)
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate * group.get("boost", 1)
                optimizer.step()
        if self.plan.precision == "fp16":
            good_steps = 0 if skipped else self._scaler["good_steps"] + 1
            change = 0.5 if skipped else 2 if good_steps == _SCALE_GROWS_AFTER else 1
            self._scaler = {"scale": scale * change, "good_steps": good_steps % _SCALE_GROWS_AFTER}
        self.model.zero_grad()
        self.device.end_step()
        return self._mean(entropy, batch), skipped

    @torch.no_grad()
    def assess(self, batch: Batch) -> float:
        """The mean cross-entropy of `batch`."""
        entropy = torch.zeros((), device=self.device.torch)
        with self._autocast(), torch.compiler.set_stance("force_eager"):  # not worth a second compilation
            for part in self._passes(batch):
                entropy += self.model(part)[1]
                self.device.end_step()
        return self._mean(entropy, batch)

    def snapshot(self) -> Snapshot:
        moments = {
            f"{self._names[p]}/{kind}": value.cpu()
            for optimizer in self._optimizers
            for p, state in optimizer.state.items()
            for kind, value in state.items()
        }
        weights = {name: weight.detach().cpu() for weight, name in self._names.items()}  # a frozen base is not stored
        scaler = {self.plan.precision: self._scaler}
        return Snapshot(weights, moments | {"random": torch.get_rng_state()}, {"scaler": scaler})

    def restore(self, snapshot: Snapshot) -> None:
        for weight, name in self._names.items():
            weight.data.copy_(snapshot.weights[name])
        moments: dict[str, dict[str, Tensor]] = {}
        for key, value in snapshot.optimizer.items():
            name, _, kind = key.partition("/")
            moments.setdefault(name, {})[kind] = value
        for optimizer in self._optimizers:
            owned = [self._names[p] for group in optimizer.param_groups for p in group["params"]]
            state = {number: moments[name] for number, name in enumerate(owned) if name in moments}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        torch.set_rng_state(snapshot.optimizer["random"])
        self._scaler = snapshot.state["scaler"].get(self.plan.precision, self._scaler)
