"""The arithmetic of training on one device: a batch in, an update out. The loop decides everything else."""

import gc
import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from regdial.errors import notice
from regdial.llama.adapters import Adapter, adapt
from regdial.llama.config import Shape
from regdial.llama.lora import Lora
from regdial.llama.model import Llama
from regdial.settings import Settings
from regdial.tokens.loader import NO_TARGET, Batch
from regdial.training import devices, optimizers
from regdial.training.checkpoints import Snapshot
from regdial.training.plan import Plan

NamedTensors = Iterable[tuple[str, Tensor]]
_GROWTH_INTERVAL = 2000  # steps without an overflow, after which the loss scale doubles
_FIRST_SCALE = 2.0**16


@dataclass
class LossScale:
    """What the loss is multiplied by, since fp16 gradients would otherwise underflow.

    One scale serves both optimizers, which must skip a step together; torch's GradScaler would let each decide.
    """

    scale: float
    good_steps: int = 0

    def update(self, overflowed: bool) -> None:
        if overflowed:
            self.scale /= 2
            self.good_steps = 0
            return
        self.good_steps += 1
        if self.good_steps == _GROWTH_INTERVAL:
            self.scale *= 2
            self.good_steps = 0


class Learner:
    """A model with its optimizers. Under torchrun each rank has one, and takes its share of every batch."""

    def __init__(self, shape: Shape, settings: Settings, plan: Plan, adapter: Adapter | None = None) -> None:
        """It trains a new Llama, or else an `adapter` on a pretrained one."""
        devices.set_deterministic(settings.deterministic)
        self.plan = plan
        self.device = devices.choose(settings)
        if self.device.torch.type == "cuda":
            gc.collect()  # an earlier learner may be caught in reference cycles, as FSDP2's is
            torch.cuda.empty_cache()
        self._dtype = devices.DTYPES[plan.precision]
        self.model = adapt(adapter, shape, settings.seed) if adapter else Llama(shape, settings.seed, settings.scaled)
        self.model.to("cpu" if plan.fsdp else self.device.torch)
        if isinstance(self.model, Lora):
            self.model.hold_frozen_in(self._dtype)
        self.model.recompute = settings.recompute
        self._names: dict[Tensor, str] = {p: name for name, p in self.model.named_parameters() if p.requires_grad}
        self._optimizers = optimizers.build_optimizers(self.model, settings, self._dtype)
        self._warm_gain = optimizers.WARM_GAIN if settings.normuon else 1.0
        self.loss_scale = LossScale(_FIRST_SCALE if plan.precision == "fp16" else 1.0)
        self._rank = dist.get_rank() if dist.is_initialized() else 0
        self._ranks = dist.get_world_size() if dist.is_initialized() else 1
        if plan.compiled:
            self._compile()
        self._ddp = None
        self._fsdp = None
        if plan.fsdp:
            from regdial.training.fsdp import Fsdp  # a second of imports

            self._fsdp = Fsdp(self.model, self.device.torch, self._dtype)
        elif self._ranks > 1:  # looking for unused parameters stops DDP regrouping its sums, which a resume notices
            self._ddp = DistributedDataParallel(
                self.model, gradient_as_bucket_view=True, find_unused_parameters=self._ranks > 2
            )

    def _compile(self) -> None:
        """Compile now, on a dummy batch, so that a failure is met before training begins."""
        ids = np.zeros((self.plan.micro_batch, self.model.shape.context), dtype=np.int64)
        starts = np.zeros_like(ids, dtype=bool)
        starts[:, 0] = True
        try:
            self.model.set_compiled(True)
            with warnings.catch_warnings(action="ignore"):
                with self._autocast():
                    loss, _ = self.model(Batch(ids, ids, starts))
                loss.backward()
        except Exception as error:  # no compiler, or one that cannot build this: the plain code is the same mathematics
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            notice(f"torch.compile failed, so training goes on more slowly; compile=off skips the attempt. {cause}")
            self.model.set_compiled(False)
            self.plan = replace(self.plan, compiled=False)
        self.model.zero_grad()

    def warm_start(self, vectors: Tensor) -> None:
        """Begin from `vectors` as embeddings. A quarter of each random one stays, to tell unseen tokens apart."""
        self.model.embedding.data.mul_(0.25).add_(vectors.to(self.device.torch), alpha=self._warm_gain)

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.torch.type, self._dtype, enabled=self._dtype != torch.float32)

    def _micro_batches(self, batch: Batch) -> list[Batch]:
        """Cut this rank's share of `batch` into passes."""
        mine = batch[self._rank :: self._ranks]
        size = self.plan.micro_batch
        passes = [mine[at : at + size] for at in range(0, len(mine), size)]
        largest_share = len(batch[:: self._ranks])
        if self._fsdp and len(passes) * size < largest_share:  # rank 0's last pass needs our shards too
            passes.append(replace(batch[:1], targets=np.full_like(batch.targets[:1], NO_TARGET)))
        return passes

    def _mean_over_ranks(self, entropy: Tensor, batch: Batch) -> float:
        if self._ranks > 1:
            dist.all_reduce(entropy)
        return entropy.item() / max(batch.target_count, 1)

    def backward(self, batch: Batch) -> Tensor:
        """Add the gradient of the batch's mean loss, a micro-batch at a time; returns this rank's cross-entropy."""
        passes = self._micro_batches(batch)
        weight = self.loss_scale.scale * self._ranks / max(batch.target_count, 1)  # the ranks' gradients are averaged
        entropy = torch.zeros((), device=self.device.torch)
        model = self._ddp or self.model
        for part in passes:
            is_last = part is passes[-1]
            with self._ddp.no_sync() if self._ddp and not is_last else nullcontext():
                with self._autocast():
                    loss, part_entropy = model(part)
                (loss * weight).backward()
            entropy += part_entropy
            self.device.end_step()
        return entropy

    def _gradients_and_norm(self) -> tuple[list[Tensor], float]:
        """Return the gradients that this rank holds, and the norm of the whole model's."""
        if not self._fsdp:
            gradients = [p.grad for p in self.model.parameters() if p.grad is not None]
            return gradients, torch.nn.utils.get_total_norm(gradients).item()
        gradients = self._fsdp.gradients()
        square = torch.nn.utils.get_total_norm(gradients).square()
        dist.all_reduce(square)
        return gradients, square.sqrt().item()

    def _unscale_and_clip(self) -> bool:
        """Take the loss scale out of the gradients and clip them. Return False if they have overflowed."""
        scale = self.loss_scale.scale
        gradients, norm = self._gradients_and_norm()
        norm /= scale
        if not np.isfinite(norm):
            return False
        if scale != 1 or norm > optimizers.CLIP:
            torch._foreach_mul_(gradients, optimizers.CLIP / max(norm, optimizers.CLIP) / scale)
        return True

    def _update_weights(self, rate: float) -> None:
        optimizers.set_rate(self._optimizers, rate)
        rounds = self._fsdp.update_rounds() if self._fsdp else [None]
        for _ in rounds:
            for optimizer in self._optimizers:
                optimizer.step()

    def train_step(self, batch: Batch, rate: float) -> tuple[float, bool]:
        """Take one optimizer step. Return the mean cross-entropy, and whether the step was skipped for an overflow."""
        entropy = self.backward(batch)
        finite = self._unscale_and_clip()
        if finite:
            self._update_weights(rate)
        if self.plan.precision == "fp16":
            self.loss_scale.update(overflowed=not finite)
        self.model.zero_grad()
        self.device.end_step()
        return self._mean_over_ranks(entropy, batch), not finite

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> float:
        """Return the mean cross-entropy of `batch`."""
        entropy = torch.zeros((), device=self.device.torch)
        with self._autocast(), torch.compiler.set_stance("force_eager"):  # not worth a second compilation
            for part in self._micro_batches(batch):
                entropy += self.model(part)[1]
                self.device.end_step()
        return self._mean_over_ranks(entropy, batch)

    def weights(self) -> Iterator[tuple[str, Tensor]]:
        """Yield each weight that learns, whole. Under FSDP2 every rank must go through them."""
        for weight, name in self._names.items():
            whole = self._fsdp.read(weight) if self._fsdp else weight
            yield name, whole.detach()

    def moments(self) -> dict[str, Tensor]:
        """Return the optimizers' state; under FSDP2, that of the parameters that this rank owns."""
        return {
            f"{self._names[p]}/{kind}": value
            for optimizer in self._optimizers
            for p, state in optimizer.state.items()
            for kind, value in state.items()
        }

    def snapshot(self) -> Snapshot:
        weights = {name: weight.cpu() for name, weight in self.weights()}
        moments = {key: value.cpu() for key, value in self.moments().items()}
        scaler = {self.plan.precision: asdict(self.loss_scale)}
        return Snapshot(weights, moments | {"random": torch.get_rng_state()}, {"scaler": scaler})

    def restore(self, snapshot: Snapshot) -> None:
        self.restore_weights(snapshot.weights.items())
        self.restore_optimizers(snapshot.optimizer.items(), snapshot.state)

    def restore_weights(self, weights: NamedTensors) -> None:
        """Like `restore_optimizers`, it keeps only what this rank needs, so tensors can arrive one at a time."""
        named = {name: weight for weight, name in self._names.items()}
        for name, value in weights:
            if self._fsdp:
                self._fsdp.write(named[name], value)
            else:
                named[name].data.copy_(value)

    def restore_optimizers(self, stored: NamedTensors, state: dict[str, Any]) -> None:
        for optimizer in self._optimizers:  # or the device would hold the old and the new at once
            optimizer.state.clear()
        parameters = self._fsdp.owned if self._fsdp else self._names.keys()
        owned = {self._names[p] for p in parameters}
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
        if self.plan.precision in state["scaler"]:
            self.loss_scale = LossScale(**state["scaler"][self.plan.precision])
