"""The GRU's training step on our own kernels: one recorded list of commands for a window, and one for the update."""

from collections.abc import Iterator

import numpy as np

from regdial.errors import UserError
from regdial.gru import recipe
from regdial.gru.alphabet import log_chances
from regdial.gru.folder import GruShape, Weights, first_weights
from regdial.gru.vulkan.commands import Buffer, Command, Copy, Recording
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.inference import VulkanLanes
from regdial.gru.vulkan.window import Network, Window
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training.plan import Plan

_PARTIAL_SUMS = 4096
_HEADROOM = 64  # in fp16, one token's gradient then keeps its digits from 1e-6 to 1,000
_MOMENTS = ("exp_avg", "exp_avg_sq")


class VulkanLearner(recipe.GruLearner):
    """In fp16 the products read a rounded copy of each matrix, while NAdam goes on updating the fp32 one."""

    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        super().__init__(shape, settings, plan)
        self.device, first, half = shared_device(), first_weights(shape, settings.seed), plan.precision == "fp16"
        self._full = Network.of(self.device, shape, first, half=False)
        self._network = Network.of(self.device, shape, first, half) if half else self._full
        self.gradients = self._zeros(first)
        self._moments = {kind: self._zeros(first) for kind in _MOMENTS}
        self._report, self._scalars = self.device.zeros(4), self.device.zeros(4)
        self._reported = self.device.on_host(4)
        self._step, self._mu_product = 0, np.float32(1)

        most_rows = self._network.most_rows
        if not (most := min(most_rows // settings.context, plan.micro_batch or settings.batch)):
            raise UserError(f"{self.device.name} takes windows of {most_rows:,} at this width; lower context.")
        self._lanes = next(count for count in range(most, 0, -1) if settings.batch % count == 0)
        self._window = Window(self._network, self._lanes, settings.context, training=True, dropout=settings.dropout)
        groups, rows = range(settings.batch // self._lanes), self._lanes * settings.context
        self._ids, self._targets = ([self.device.zeros(rows) for _ in groups] for _ in range(2))
        self._carries = [self.device.zeros(shape.layers * self._lanes * shape.width) for _ in groups]
        self.window_commands = Recording(command for group in groups for command in self._pass(group))
        self._storing = list(self._store()) if half else []
        self.update_commands = Recording([*self._update(), *self._storing])

    def _zeros(self, like: Weights) -> dict[str, Buffer]:
        return {name: self.device.zeros(one.size) for name, one in like.items()}

    def _pass(self, group: int) -> Iterator[Command]:
        ids, targets, carry = self._ids[group], self._targets[group], self._carries[group]
        if not self.settings.carry:
            yield Copy(None, carry, carry.size // 4)
        yield from self._window.forward(ids, carry, group)
        yield from self._window.loss(targets, self._report, self.smoothing, 1 / self.settings.step_tokens)
        yield from self._window.backward(ids, self.gradients, group, _HEADROOM * self.settings.step_tokens)

    def _update(self) -> Iterator[Command]:
        dispatch, partial = self.device.dispatch, self.device.zeros(_PARTIAL_SUMS)
        yield Copy(None, partial, _PARTIAL_SUMS)
        for gradient in self.gradients.values():
            yield dispatch("squares", (gradient.size // 4, _PARTIAL_SUMS), (gradient, partial), (_PARTIAL_SUMS, 1))
        yield dispatch("clip", (_PARTIAL_SUMS, recipe.CLIP), (partial, self._report), (1, 1))
        for name, size in self.shape.tensors.items():
            rows, width = size if len(size) == 2 else (1, *size)
            weight, moments = self._full.weights[name], (moment[name] for moment in self._moments.values())
            sizes = width, recipe.WEIGHT_DECAY * (len(size) == 2), *recipe.BETAS, recipe.EPSILON
            buffers = self._scalars, self._report, weight, self.gradients[name], *moments
            yield dispatch("nadam", sizes, buffers, (width, rows))
            if name in recipe.ROW_NORMS:
                yield dispatch("max_norm", (width, rows, recipe.ROW_NORMS[name]), (weight,), (rows, 1))
        yield from (Copy(self._report, self._reported, 4), Copy(None, self._report, 4))

    def _store(self) -> Iterator[Command]:
        for name, size in self.shape.tensors.items():
            full, stored = self._full.weights[name], self._network.weights[name]
            if len(size) == 2:
                rows, width = size
                yield self.device.dispatch("store", (width, rows * width), (full, stored), (width, -(-rows // 2)))
            else:
                yield Copy(full, stored, size[0])

    def backward(self, window: Batch, seed: int) -> None:
        self.device.write(self._window.seed, np.array([seed], np.uint32))
        for buffers, ids in ((self._ids, window.inputs), (self._targets, window.targets)):
            for buffer, own in zip(buffers, np.split(ids, len(buffers)), strict=True):
                self.device.write(buffer, own.T.astype(np.uint32))
        self.device.run(self.window_commands)

    def update(self, rate: float) -> tuple[np.ndarray, bool]:
        step, (beta1, beta2) = self._step + 1, recipe.BETAS
        mu, mu_next = (beta1 * (1 - 0.5 * 0.96 ** (at * recipe.MOMENTUM_DECAY)) for at in (step, step + 1))
        mu_product = np.float32(self._mu_product * mu)
        scalars = rate, (1 - mu) / (1 - mu_product), mu_next / (1 - mu_product * mu_next), 1 - beta2**step
        self.device.write(self._scalars, np.array(scalars, np.float32))
        self.device.run(self.update_commands)
        report = self.device.read(self._reported)
        if report[3]:
            self._step, self._mu_product = step, mu_product
        elif not np.isfinite(report[0]):  # one overflow must not poison a lane for good
            self.device.run([Copy(None, carry, carry.size // 4) for carry in self._carries])
        return report[:3], not report[3]

    def evaluate(self, batch: Batch) -> float:
        chances = log_chances(VulkanLanes(self._full, len(batch)).read(batch.inputs))
        return -float(np.take_along_axis(chances, batch.targets[..., None], -1).mean())

    def fetch(self, buffers: dict[str, Buffer]) -> Weights:
        """The contents of a buffer for each weight, such as `gradients`."""
        return {name: self.device.read(buffers[name]).reshape(size) for name, size in self.shape.tensors.items()}

    def weights(self) -> Weights:
        return self.fetch(self._full.weights)

    def memory(self) -> Weights:
        carries = [self.device.read(carry).reshape(self.shape.layers, self._lanes, -1) for carry in self._carries]
        kept = {f"{name}/{kind}": one for kind in _MOMENTS for name, one in self.fetch(self._moments[kind]).items()}
        for name in self.shape.tensors:
            kept |= {f"{name}/step": np.array(self._step, np.float32), f"{name}/mu_product": np.array(self._mu_product)}
        return kept | {"carry": np.concatenate(carries, axis=1)}

    def recall(self, weights: Weights, memory: Weights) -> None:
        for name, weight in weights.items():
            self.device.write(self._full.weights[name], weight.astype(np.float32))
            for kind, buffers in self._moments.items():
                self.device.write(buffers[name], memory.get(f"{name}/{kind}", 0 * weight))
        for buffer, carry in zip(self._carries, np.split(memory["carry"], len(self._carries), axis=1), strict=True):
            self.device.write(buffer, carry)
        self._step, self._mu_product = int(memory.get("head/step", 0)), np.float32(memory.get("head/mu_product", 1))
        self.device.run(self._storing)
