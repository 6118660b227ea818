"""The GRU's training step on our own kernels: one recorded list of commands for a window, and one for the update."""

import math
from collections.abc import Iterator

import numpy as np

from regdial.errors import UserError
from regdial.gru import recipe
from regdial.gru.folder import GruShape, Weights, first_weights
from regdial.gru.inference import target_log_probabilities
from regdial.gru.vulkan.commands import Buffer, Command, Copy, Recording, clear
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.inference import VulkanLanes
from regdial.gru.vulkan.window import Network, Window
from regdial.settings import Settings
from regdial.tokens.loader import Batch
from regdial.training.plan import Plan

_PARTIAL_SUMS = 4096
_HEADROOM = 64  # in fp16, one token's gradient then keeps its digits from 1e-6 to 1,000
_MOMENTS = ("exp_avg", "exp_avg_sq")


def _nadam_momentum(step: int) -> float:
    return recipe.BETAS[0] * (1 - 0.5 * 0.96 ** (step * recipe.MOMENTUM_DECAY))


class VulkanLearner(recipe.GruLearner):
    """In fp16 the products read a rounded copy of each matrix, while NAdam goes on updating the fp32 one."""

    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        super().__init__(shape, settings, plan)
        self.device = shared_device()
        weights = first_weights(shape, settings.seed)
        half = plan.precision == "fp16"
        self._master = Network.of(self.device, shape, weights, half=False)
        self._network = Network.of(self.device, shape, weights, half=True) if half else self._master
        self.gradients = self._zeros_like(weights)
        self._moments = {kind: self._zeros_like(weights) for kind in _MOMENTS}
        self._step = 0
        self._mu_product = np.float32(1)  # of NAdam's momentum at every step so far
        self._nadam_scalars = self.device.zeros(4)
        self._report = self.device.zeros(4)  # nats, top-1 hits, top-5 hits, and the clip's factor or 0 to skip
        self._report_on_host = self.device.host_buffer(4)

        # The lanes take turns in one window's buffers, a group at a time.
        self._group_lanes = self._choose_group_lanes()
        self._window = Window(
            self._network, self._group_lanes, settings.context, training=True, dropout=settings.dropout
        )
        groups = range(settings.batch // self._group_lanes)
        rows = self._group_lanes * settings.context
        self._ids = [self.device.zeros(rows) for _ in groups]
        self._targets = [self.device.zeros(rows) for _ in groups]
        self._carries = [self.device.zeros(shape.layers * self._group_lanes * shape.width) for _ in groups]

        self.window_commands = Recording(command for group in groups for command in self._build_pass(group))
        self._rounding_commands = list(self._build_rounding()) if half else []
        self.update_commands = Recording([*self._build_update(), *self._rounding_commands])

    def _zeros_like(self, weights: Weights) -> dict[str, Buffer]:
        return {name: self.device.zeros(one.size) for name, one in weights.items()}

    def _choose_group_lanes(self) -> int:
        """The most lanes that fit one pass and divide the batch."""
        most_rows = self._network.most_rows
        most_lanes = min(most_rows // self.settings.context, self.plan.micro_batch or self.settings.batch)
        if not most_lanes:
            raise UserError(f"{self.device.name} takes windows of {most_rows:,} at this width; lower context.")
        return max(count for count in range(1, most_lanes + 1) if self.settings.batch % count == 0)

    def _build_pass(self, group: int) -> Iterator[Command]:
        """The forward and backward pass of one group of lanes."""
        ids = self._ids[group]
        carry = self._carries[group]
        step_tokens = self.settings.step_tokens
        if not self.settings.carry:
            yield clear(carry)
        yield from self._window.forward(ids, carry, group)
        yield from self._window.loss(self._targets[group], self._report, self.smoothing, 1 / step_tokens)
        yield from self._window.backward(ids, self.gradients, group, _HEADROOM * step_tokens)

    def _build_update(self) -> Iterator[Command]:
        """Clip, take NAdam's step, cap the rows, and hand the report to the host."""
        dispatch = self.device.dispatch
        squares = self.device.zeros(_PARTIAL_SUMS)
        yield clear(squares)
        for gradient in self.gradients.values():
            yield dispatch("squares", (gradient.floats, _PARTIAL_SUMS), (gradient, squares), (_PARTIAL_SUMS, 1))
        yield dispatch("clip", (_PARTIAL_SUMS, recipe.CLIP), (squares, self._report), (1, 1))
        for name, size in self.shape.tensors.items():
            is_matrix = len(size) == 2
            rows = size[0] if is_matrix else 1
            width = size[-1]
            decay = recipe.WEIGHT_DECAY if is_matrix else 0.0
            weight = self._master.weights[name]
            moments = [self._moments[kind][name] for kind in _MOMENTS]
            buffers = (self._nadam_scalars, self._report, weight, self.gradients[name], *moments)
            yield dispatch("nadam", (width, decay, *recipe.BETAS, recipe.EPSILON), buffers, (width, rows))
            if name in recipe.ROW_NORMS:
                yield dispatch("max_norm", (width, rows, recipe.ROW_NORMS[name]), (weight,), (rows, 1))
        yield Copy(self._report, self._report_on_host, 4)
        yield clear(self._report)

    def _build_rounding(self) -> Iterator[Command]:
        """Bring the fp16 network up to date with the fp32 one."""
        for name, size in self.shape.tensors.items():
            master = self._master.weights[name]
            rounded = self._network.weights[name]
            if len(size) == 2:
                rows, width = size
                threads = (width, math.ceil(rows / 2))  # each stores two numbers
                yield self.device.dispatch("store", (width, rows * width), (master, rounded), threads)
            else:
                yield Copy(master, rounded, size[0])

    def _write_by_group(self, buffers: list[Buffer], ids: np.ndarray) -> None:
        for buffer, lanes in zip(buffers, np.split(ids, len(buffers)), strict=True):
            self.device.write(buffer, lanes.T.astype(np.uint32))

    def backward(self, window: Batch, seed: int) -> None:
        self.device.write(self._window.seed, np.array([seed], np.uint32))
        self._write_by_group(self._ids, window.inputs)
        self._write_by_group(self._targets, window.targets)
        self.device.run(self.window_commands)

    def update(self, rate: float) -> tuple[recipe.ScoreSums, bool]:
        step = self._step + 1
        mu = _nadam_momentum(step)
        mu_next = _nadam_momentum(step + 1)
        mu_product = np.float32(self._mu_product * mu)
        gradient_weight = (1 - mu) / (1 - mu_product)
        momentum_weight = mu_next / (1 - mu_product * mu_next)
        bias_correction = 1 - recipe.BETAS[1] ** step
        scalars = np.array([rate, gradient_weight, momentum_weight, bias_correction], np.float32)
        self.device.write(self._nadam_scalars, scalars)
        self.device.run(self.update_commands)

        report = self.device.read(self._report_on_host)
        nats, top1_hits, top5_hits, clip_factor = report
        skipped = not clip_factor
        if not skipped:
            self._step = step
            self._mu_product = mu_product
        elif not np.isfinite(nats):  # one overflow must not poison a lane for good
            self.device.run([clear(carry) for carry in self._carries])
        return recipe.ScoreSums(nats, top1_hits, top5_hits), skipped

    def evaluate(self, batch: Batch) -> float:
        logits = VulkanLanes(self._master, len(batch)).read(batch.inputs)
        return -float(target_log_probabilities(logits, batch.targets).mean())

    def fetch(self, buffers: dict[str, Buffer]) -> Weights:
        """The contents of a buffer for each weight, such as `gradients`."""
        return {name: self.device.read(buffers[name]).reshape(size) for name, size in self.shape.tensors.items()}

    def weights(self) -> Weights:
        return self.fetch(self._master.weights)

    def training_state(self) -> recipe.TrainingState:
        state: recipe.TrainingState = {}
        for kind, buffers in self._moments.items():
            state |= {f"{name}/{kind}": moment for name, moment in self.fetch(buffers).items()}
        for name in self.shape.tensors:
            state[f"{name}/step"] = np.array(self._step, np.float32)
            state[f"{name}/mu_product"] = np.array(self._mu_product)
        carries = [self.device.read(carry).reshape(self.shape.layers, self._group_lanes, -1) for carry in self._carries]
        state["carry"] = np.concatenate(carries, axis=1)
        return state

    def load_state(self, weights: Weights, state: recipe.TrainingState) -> None:
        for name, weight in weights.items():
            self.device.write(self._master.weights[name], weight.astype(np.float32))
            for kind, buffers in self._moments.items():
                self.device.write(buffers[name], state.get(f"{name}/{kind}", np.zeros_like(weight)))
        carries = np.split(state["carry"], len(self._carries), axis=1)
        for buffer, carry in zip(self._carries, carries, strict=True):
            self.device.write(buffer, carry)
        self._step = int(state.get("head/step", 0))
        self._mu_product = np.float32(state.get("head/mu_product", 1))
        self.device.run(self._rounding_commands)
