"""RMSNorm and SwiGLU with their gradients written out, so that only their inputs are kept for the backward pass.

Autograd would also keep the steps in between, which are a third of a block's memory and cheap to work out again.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _by_hand() -> bool:
    return torch.is_grad_enabled() and not torch.compiler.is_compiling()  # the compiler does this by itself


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / x.shape[-1] + eps).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        x, weight, scale = ctx.saved_tensors
        scaled = gradient * scale
        along = scaled * x
        pull = (
            (along @ weight)[..., None] * scale.square() / x.shape[-1]
        )  # through the scale, which depends on all of x
        return scaled.mul_(weight).addcmul_(x, pull, value=-1), along.flatten(0, -2).sum(0), None


class _Gate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_up: Tensor) -> Tensor:
        ctx.save_for_backward(gate_up)
        gate, up = gate_up.chunk(2, dim=-1)
        return F.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (gate_up,) = ctx.saved_tensors
        result = torch.empty_like(gate_up)
        (gate, up), (by_gate, by_up) = gate_up.chunk(2, dim=-1), result.chunk(2, dim=-1)
        torch.ops.aten.silu_backward(gradient * up, gate, grad_input=by_gate)
        torch.mul(gradient, F.silu(gate), out=by_up)
        return result


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """`x` over its root mean square, times `weight`."""
    return _Norm.apply(x, weight, eps) if _by_hand() else F.rms_norm(x, weight.shape, weight, eps)


def swiglu(gate_up: Tensor) -> Tensor:
    """The SiLU of the first half, times the second half."""
    if _by_hand():
        return _Gate.apply(gate_up)
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate) * up
