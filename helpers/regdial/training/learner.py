"""The arithmetic of training on one device: a batch in, an update out. The loop decides everything else."""

import gc
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from regdial.dials.register import LEVELS
from regdial.errors import notice
from regdial.llama.adapters import adapt
from regdial.llama.config import Shape
from regdial.llama.model import Llama
from regdial.settings import Settings
from regdial.tokens.loader import NO_TARGET, Batch
from regdial.training import devices, optimizers
from regdial.training.checkpoints import Snapshot
from regdial.training.plan import Plan

_FIRST_SCALE, _SCALE_GROWS_AFTER = 2.0**16, 2000
Named = Iterable[tuple[str, Tensor]]


class Learner:
    """A model with its optimizers. Under torchrun each rank has one, and takes its share of every batch."""

    def __init__(
        self, shape: Shape, settings: Settings, plan: Plan, base: Path | None = None, levels: Mapping[str, int] = LEVELS
    ) -> None:
        """With `base`, a pretrained Llama's folder, it trains adapters on that one, for dials of these `levels`."""
        devices.set_deterministic(settings.deterministic)
        self.plan, self.device, self._levels = plan, devices.choose(settings), levels
        if self.device.torch.type == "cuda":
            gc.collect()  # an earlier learner may be caught in reference cycles, as FSDP2's is
            torch.cuda.empty_cache()
        self.model = self.build(shape, settings, base).to("cpu" if plan.fsdp else self.device.torch)
        self.model.recompute = settings.recompute
        self._names: dict[Tensor, str] = {p: name for name, p in self.model.named_parameters() if p.requires_grad}
        self._dtype = devices.DTYPES[plan.precision]
        if settings.scaled:
            self._optimizers = optimizers.build_scaled(self.model, settings, self._dtype)
        else:
            self._optimizers = optimizers.build(self.model, settings.optimizer, self._dtype)
        # fp16 gradients underflow unless the loss is scaled up. One scale serves both optimizers, which must skip a
        # step together; torch's GradScaler would let each decide for itself.
        self._scaler = {"scale": _FIRST_SCALE if plan.precision == "fp16" else 1.0, "good_steps": 0}
        self._rank, self._ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        if plan.compiled:
            self._compile()
        self._shared: Any = self.model
        self._divided = None
        if plan.fsdp:
            from regdial.training.fsdp import Divided  # a second of imports

            self._divided = Divided(self.model, self.device.torch, self._dtype)
        elif self._ranks > 1:  # looking for unused parameters stops DDP regrouping its sums, which a resume notices
            self._shared = DistributedDataParallel(
                self.model, gradient_as_bucket_view=True, find_unused_parameters=self._ranks > 2
            )

    def build(self, shape: Shape, settings: Settings, base: Path | None) -> Llama:
        return adapt(base, shape, settings.seed, self._levels) if base else Llama(shape, settings.seed, settings.scaled)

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
        passes = [mine[at : at + size] for at in range(0, len(mine), size)]
        if self._divided and len(passes) * size < len(batch[:: self._ranks]):  # rank 0's last pass needs our rows too
            passes.append(replace(batch[:1], targets=np.full_like(batch.targets[:1], NO_TARGET)))
        return passes

    def _mean(self, entropy: Tensor, batch: Batch) -> float:
        if self._ranks > 1:
            dist.all_reduce(entropy)
        return entropy.item() / max(batch.target_count, 1)

    def backward(self, batch: Batch) -> Tensor:
        """Add the gradient of the batch's mean loss, a micro-batch at a time; returns this rank's cross-entropy."""
        passes, scale = self._passes(batch), self._scaler["scale"]
        weight = scale * self._ranks / max(batch.target_count, 1)  # the whole step's count; the ranks are averaged
        entropy = torch.zeros((), device=self.device.torch)
        for part in passes:
            with self._shared.no_sync() if self._shared is not self.model and part is not passes[-1] else nullcontext():
                with self._autocast():
                    loss, part_entropy = self._shared(part)
                (loss * weight).backward()
            entropy += part_entropy
            self.device.end_step()
        return entropy

    def _gradients(self) -> tuple[list[Tensor], float]:
        """Those that this rank holds, and the norm of the whole model's."""
        if not self._divided:
            gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
            return gradients, torch.nn.utils.get_total_norm(gradients).item()
        gradients = self._divided.gradients()
        dist.all_reduce(square := torch.nn.utils.get_total_norm(gradients).square())
        return gradients, square.sqrt().item()

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        """One optimizer step. Returns the mean cross-entropy, and whether the step was skipped for an overflow."""
        entropy, scale = self.backward(batch), self._scaler["scale"]
        gradients, norm = self._gradients()
        norm /= scale
        skipped = not np.isfinite(norm)
        if not skipped:
            if scale != 1 or norm > optimizers.CLIP:
                torch._foreach_mul_(gradients, optimizers.CLIP / max(norm, optimizers.CLIP) / scale)
            del gradients  # so that each is freed once it is used
            for optimizer in self._optimizers:
                for group in optimizer.param_groups:
                    group["lr"] = rate * group.get("boost", 1)
            for _ in self._divided.turns() if self._divided else range(1):
                for optimizer in self._optimizers:
                    optimizer.step()
        if self.plan.precision == "fp16":
            good_steps = 0 if skipped else self._scaler["good_steps"] + 1
            change = 0.5 if skipped else 2 if good_steps == _SCALE_GROWS_AFTER else 1
            self._scaler = {"scale": scale * change, "good_steps": good_steps % _SCALE_GROWS_AFTER}
        self.model.zero_grad()
        self.device.end_step()
        return self._mean(entropy, batch), skipped

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> float:
        """The mean cross-entropy of `batch`."""
        entropy = torch.zeros((), device=self.device.torch)
        with self._autocast(), torch.compiler.set_stance("force_eager"):  # not worth a second compilation
            for part in self._passes(batch):
                entropy += self.model(part)[1]
                self.device.end_step()
        return self._mean(entropy, batch)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Each that learns, whole, so a frozen base is left out. Under FSDP2 every rank must go through them."""
        for weight, name in self._names.items():
            yield name, (self._divided.read(weight) if self._divided else weight).detach()

    def moments(self) -> dict[str, Tensor]:
        """The optimizers' state; under FSDP2, of the parameters that this rank owns."""
        return {
            f"{self._names[p]}/{kind}": value
            for optimizer in self._optimizers
            for p, state in optimizer.state.items()
            for kind, value in state.items()
        }

    def snapshot(self) -> Snapshot:
        weights = {name: weight.cpu() for name, weight in self.weights()}
        moments = {key: value.cpu() for key, value in self.moments().items()}
        scaler = {self.plan.precision: self._scaler}
        return Snapshot(weights, moments | {"random": torch.get_rng_state()}, {"scaler": scaler})

    def restore(self, snapshot: Snapshot) -> None:
        self.restore_weights(snapshot.weights.items())
        self.restore_optimizers(snapshot.optimizer.items(), snapshot.state)

    def restore_weights(self, weights: Named) -> None:
        """Like `restore_optimizers`, it keeps only what this rank needs, so tensors can arrive one at a time."""
        named = {name: weight for weight, name in self._names.items()}
        for name, value in weights:
            if self._divided:
                self._divided.write(named[name], value)
            else:
                named[name].data.copy_(value)

    def restore_optimizers(self, stored: Named, state: dict[str, Any]) -> None:
        for optimizer in self._optimizers:  # or the device would hold the old and the new at once
            optimizer.state.clear()
        owned = {self._names[p] for p in (self._divided.owned if self._divided else self._names)}
        moments: dict[str, dict[str, Tensor]] = {}
        for key, value in stored:
            name, _, kind = key.partition("/")
            if key == "random":
                torch.set_rng_state(value)
            elif name in owned:
                moments.setdefault(name, {})[kind] = value.to(self.device.torch) if value.ndim else value
        for optimizer in self._optimizers:
            names = [self._names[p] for group in optimizer.param_groups for p in group["params"]]
            numbered = {number: moments[name] for number, name in enumerate(names) if name in moments}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": numbered})
        self._scaler = state["scaler"].get(self.plan.precision, self._scaler)
