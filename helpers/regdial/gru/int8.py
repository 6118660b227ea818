"""Three experiments in 8 bits: NAdam's moments, the gates kept for the backward pass, and that pass's products.

torch's GRU hides its gates, so the last two use the recurrence written out here. Nothing else in the package does.
"""

import logging
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from regdial.errors import UserError
from regdial.gru.folder import GruShape
from regdial.gru.learner import TorchLearner
from regdial.quantisation import quantise_tensor as quantise
from regdial.settings import Settings
from regdial.training.plan import Plan

_BLOCK = 256  # moments that share a scale
Quantised = tuple[Tensor, Tensor]  # int8 values, and what to multiply them by


def int8_product(a: Tensor, b: Quantised) -> Tensor:
    """`a @ b`, multiplied in int8 and summed in int32. `b` has a scale for each column."""
    values, scale = quantise(a, 1)
    (rows, depth), (other, other_scale), columns = a.shape, b, b[0].shape[1]
    if a.is_cuda:  # which wants over 16 rows, and the other sizes in eights
        values = F.pad(values, (0, -depth % 8, 0, max(17 - rows, 0)))
        other = F.pad(other, (0, -columns % 8, 0, -depth % 8))
    return torch._int_mm(values.contiguous(), other)[:rows, :columns] * scale * other_scale


class _Recurrence(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, h: Tensor, option: str, rounded: dict, *weights: Tensor) -> Tensor:
        input_matrix, state_matrix, input_bias, state_bias = weights
        width, states, gates = h.shape[-1], [h], list[Tensor]()
        for from_input in F.linear(x, input_matrix, input_bias):
            from_state = F.linear(states[-1], state_matrix, state_bias)
            r, z = (from_input[:, : 2 * width] + from_state[:, : 2 * width]).sigmoid_().chunk(2, dim=1)
            n = torch.addcmul(from_input[:, 2 * width :], r, from_state[:, 2 * width :]).tanh_()
            states.append(torch.lerp(n, states[-1], z))
            kept = torch.stack([r - 0.5, z - 0.5, n, from_state[:, 2 * width :]])  # centred, to use both signs
            gates += quantise(kept, -1) if option == "gates" else (kept, kept.new_ones(()))
        history = torch.stack(states)
        ctx.option, ctx.rounded = option, rounded
        ctx.save_for_backward(x, history, input_matrix, state_matrix, *gates)
        return history[1:]

    @staticmethod
    def backward(ctx: Any, by_output: Tensor) -> tuple[Tensor | None, ...]:
        x, history, input_matrix, state_matrix, *gates = ctx.saved_tensors

        def times(a: Tensor, b: Tensor, name: str = "") -> Tensor:
            if ctx.option != "backward":
                return a @ b
            if name and name not in ctx.rounded:  # a weight, which is rounded once for each optimizer step
                ctx.rounded[name] = quantise(b, 0)
            return int8_product(a, ctx.rounded[name] if name else quantise(b, 0))

        by_h, by_inputs, by_states = torch.zeros_like(history[0]), [], []
        for time in reversed(range(len(x))):
            r, z, n, h_n = gates[2 * time] * gates[2 * time + 1]
            r, z, by_h = r + 0.5, z + 0.5, by_h + by_output[time]
            by_n = by_h * (1 - z) * (1 - n * n)
            by_r, by_z = by_n * h_n * r * (1 - r), by_h * (history[time] - n) * z * (1 - z)
            by_inputs.append(torch.cat([by_r, by_z, by_n], dim=1))
            by_states.append(torch.cat([by_r, by_z, by_n * r], dim=1))
            by_h = by_h * z + times(by_states[-1], state_matrix, "state")
        by_input, by_state = torch.cat(by_inputs[::-1]), torch.cat(by_states[::-1])
        matrices = times(by_input.T, x.flatten(0, 1)), times(by_state.T, history[:-1].flatten(0, 1))
        by_x = times(by_input, input_matrix, "input").view_as(x)
        return by_x, None, None, None, *matrices, by_input.sum(0), by_state.sum(0)


def _written_out(cell: Any, option: str, rounded: dict, x: Tensor, state: Tensor) -> tuple[Tensor, None]:
    with torch.autocast(x.device.type, enabled=False):
        return _Recurrence.apply(x.float(), state[0], option, rounded, *cell.all_weights[0]), None


class Int8Learner(TorchLearner):
    """As `settings.int8` says. With `off` it is the written-out recurrence in fp32, to compare the others with."""

    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        super().__init__(shape, settings, plan)
        self._rounded: list[dict[str, Quantised]] = [{} for _ in self.model.cells]
        if settings.int8 != "moments":
            for cell, rounded in zip(self.model.cells, self._rounded, strict=True):
                cell.forward = partial(_written_out, cell, settings.int8, rounded)

    def step(self) -> None:
        for rounded in self._rounded:
            rounded.clear()
        if self.settings.int8 != "moments":
            return super().step()
        logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it warns of 4-bit kernels that we do not use
        try:
            from bitsandbytes.functional import dequantize_blockwise, quantize_blockwise
        except ImportError:
            raise UserError("int8=moments needs the bitsandbytes package; run `pip install bitsandbytes`.") from None
        gradients = {weight: weight.grad for weight in self.model.parameters()}
        self.model.zero_grad()
        for weight, gradient in gradients.items():  # one at a time, so that only one weight's moments are ever in fp32
            state, powers = self.optimizer.state[weight], {"exp_avg": 1, "exp_avg_sq": 2}  # a root has half the range
            for kind, power in powers.items() if state else ():
                scale = state.pop(f"{kind}_scale")
                state[kind] = dequantize_blockwise(state[kind], absmax=scale, blocksize=_BLOCK) ** power
            weight.grad = gradient
            super().step()
            weight.grad = None
            for kind, power in powers.items():
                state[kind], facts = quantize_blockwise(state[kind] ** (1 / power), blocksize=_BLOCK)
                state[f"{kind}_scale"] = facts.absmax
