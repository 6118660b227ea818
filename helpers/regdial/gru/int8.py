"""Three experiments in 8 bits: NAdam's moments, the gates kept for the backward pass, and that pass's products.

torch's GRU hides its gates, so the last two use the recurrence written out here. Nothing else in the package does.

The last pays only on a CPU with VNNI instructions. Notebook 12 measures what each costs and saves.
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
from regdial.quantisation import quantise_tensor
from regdial.settings import Settings
from regdial.training.plan import Plan

_BLOCK = 256  # moments that share a scale
_MOMENT_POWERS = {"exp_avg": 1, "exp_avg_sq": 2}  # the second is stored as its root, which has half the range
Quantised = tuple[Tensor, Tensor]  # int8 values, and what to multiply them by


def int8_product(a: Tensor, b: Quantised) -> Tensor:
    """`a @ b`, multiplied in int8 and summed in int32. `b` has a scale for each column."""
    a_values, a_scale = quantise_tensor(a, 1)
    b_values, b_scale = b
    rows, depth = a.shape
    columns = b_values.shape[1]
    if a.is_cuda:  # which wants over 16 rows, and the other sizes in eights
        a_values = F.pad(a_values, (0, -depth % 8, 0, max(17 - rows, 0)))
        b_values = F.pad(b_values, (0, -columns % 8, 0, -depth % 8))
    sums = torch._int_mm(a_values.contiguous(), b_values)[:rows, :columns]
    return sums * a_scale * b_scale


class _Recurrence(torch.autograd.Function):
    """One GRU layer over a window. As in torch's manual, `r`, `z` and `n` are the reset, update and new gates.

    `option` is the setting `int8`. `cache` holds the layer's quantised matrices until the optimizer's next step.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, h: Tensor, option: str, cache: dict, *weights: Tensor) -> Tensor:
        input_matrix, state_matrix, input_bias, state_bias = weights
        width = h.shape[-1]
        states = [h]
        saved_gates: list[Tensor] = []  # the values and the scale of each time, in turn
        for from_input in F.linear(x, input_matrix, input_bias):
            from_state = F.linear(states[-1], state_matrix, state_bias)
            input_rz, input_n = from_input.split(2 * width, dim=1)
            state_rz, state_n = from_state.split(2 * width, dim=1)
            r, z = (input_rz + state_rz).sigmoid_().chunk(2, dim=1)
            n = torch.addcmul(input_n, r, state_n).tanh_()
            states.append(torch.lerp(n, states[-1], z))
            gates = torch.stack([r - 0.5, z - 0.5, n, state_n])  # centred, to use both signs
            if option == "gates":
                saved_gates += quantise_tensor(gates, -1)
            else:
                saved_gates += [gates, gates.new_ones(())]
        history = torch.stack(states)
        ctx.option = option
        ctx.cache = cache
        ctx.save_for_backward(x, history, input_matrix, state_matrix, *saved_gates)
        return history[1:]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, history, input_matrix, state_matrix, *saved_gates = ctx.saved_tensors

        def multiply(a: Tensor, b: Tensor, cache_key: str = "") -> Tensor:
            if ctx.option != "backward":
                return a @ b
            if not cache_key:
                return int8_product(a, quantise_tensor(b, 0))
            if cache_key not in ctx.cache:
                ctx.cache[cache_key] = quantise_tensor(b, 0)
            return int8_product(a, ctx.cache[cache_key])

        grad_h = torch.zeros_like(history[0])
        input_side = []  # the gradient of `from_input` at each time, from the last
        state_side = []  # and that of `from_state`
        for time in reversed(range(len(x))):
            values, scale = saved_gates[2 * time : 2 * time + 2]
            centred_r, centred_z, n, state_n = values * scale
            r = centred_r + 0.5
            z = centred_z + 0.5
            grad_h = grad_h + grad_output[time]
            grad_n = grad_h * (1 - z) * (1 - n * n)
            grad_r = grad_n * state_n * r * (1 - r)
            grad_z = grad_h * (history[time] - n) * z * (1 - z)
            input_side.append(torch.cat([grad_r, grad_z, grad_n], dim=1))
            state_side.append(torch.cat([grad_r, grad_z, grad_n * r], dim=1))
            grad_h = grad_h * z + multiply(state_side[-1], state_matrix, "state")

        grad_from_input = torch.cat(input_side[::-1])
        grad_from_state = torch.cat(state_side[::-1])
        grad_weights = (
            multiply(grad_from_input.T, x.flatten(0, 1)),
            multiply(grad_from_state.T, history[:-1].flatten(0, 1)),
            grad_from_input.sum(0),
            grad_from_state.sum(0),
        )
        grad_x = multiply(grad_from_input, input_matrix, "input").view_as(x)
        return grad_x, None, None, None, *grad_weights


def _forward_written_out(cell: Any, option: str, cache: dict, x: Tensor, state: Tensor) -> tuple[Tensor, None]:
    with torch.autocast(x.device.type, enabled=False):
        return _Recurrence.apply(x.float(), state[0], option, cache, *cell.all_weights[0]), None


def _import_bitsandbytes() -> Any:
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it warns of 4-bit kernels that we do not use
    try:
        from bitsandbytes import functional
    except ImportError:
        raise UserError("int8=moments needs the bitsandbytes package; run `pip install bitsandbytes`.") from None
    return functional


class Int8Learner(TorchLearner):
    """As `settings.int8` says. With `off` it is the written-out recurrence in fp32, to compare the others with."""

    def __init__(self, shape: GruShape, settings: Settings, plan: Plan) -> None:
        super().__init__(shape, settings, plan)
        self._caches: list[dict[str, Quantised]] = [{} for _ in self.model.cells]
        if settings.int8 != "moments":
            for cell, cache in zip(self.model.cells, self._caches, strict=True):
                cell.forward = partial(_forward_written_out, cell, settings.int8, cache)

    def step_optimizer(self) -> None:
        for cache in self._caches:
            cache.clear()
        if self.settings.int8 == "moments":
            self._step_with_int8_moments()
        else:
            self.optimizer.step()

    def _step_with_int8_moments(self) -> None:
        """Step one weight at a time, so that only its moments are ever in fp32."""
        bnb = _import_bitsandbytes()
        gradients = {weight: weight.grad for weight in self.model.parameters()}
        self.model.zero_grad()
        for weight, gradient in gradients.items():
            state = self.optimizer.state[weight]
            if state:
                for kind, power in _MOMENT_POWERS.items():
                    scale = state.pop(f"{kind}_scale")
                    state[kind] = bnb.dequantize_blockwise(state[kind], absmax=scale, blocksize=_BLOCK) ** power
            weight.grad = gradient
            self.optimizer.step()
            weight.grad = None
            for kind, power in _MOMENT_POWERS.items():
                state[kind], quant_state = bnb.quantize_blockwise(state[kind] ** (1 / power), blocksize=_BLOCK)
                state[f"{kind}_scale"] = quant_state.absmax
