"""A block's matrix products. The two that follow element-wise work have their gradients written out.

Autograd would keep every step between the input and the product, which is half of a block's memory. Here only the input
is kept, and the steps are worked out again. No matrix product is repeated.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`. Inference on a CPU asks for oneDNN: on AMD cores it is twice as fast as the default, MKL."""
    if _ONEDNN and torch.is_inference_mode_enabled() and x.is_cpu:
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")
    return F.linear(x, weight)


def _uses_own_gradients() -> bool:
    return torch.is_grad_enabled() and not torch.compiler.is_compiling()  # the compiler does this by itself


def _product_gradients(gradient: Tensor, x: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gradients of `x @ matrix.T` by `x` and by `matrix`, in the precision that the product had."""
    by_matrix = gradient.flatten(0, -2).T @ x.flatten(0, -2).to(gradient.dtype)
    by_x = (gradient @ matrix.to(gradient.dtype)).to(x.dtype)
    return by_x, by_matrix


class _NormedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, matrix: Tensor) -> Tensor:
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / x.shape[-1]
        scale = (mean_square + eps).rsqrt_()
        ctx.save_for_backward(x, weight, scale, matrix)
        return F.linear((x * scale).mul_(weight), matrix)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, Tensor]:
        x, weight, scale, matrix = ctx.saved_tensors
        unit = x * scale
        gradient, by_matrix = _product_gradients(gradient, unit * weight, matrix)
        along = gradient * unit
        pull = (along @ weight)[..., None] / x.shape[-1]  # through the scale, which depends on all of x
        by_x = gradient.mul_(weight).addcmul_(unit, pull, value=-1).mul_(scale)
        by_weight = along.flatten(0, -2).sum(0)
        return by_x, by_weight, None, by_matrix


class _GatedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate_up: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(gate_up, matrix)
        gate, up = gate_up.chunk(2, dim=-1)
        return F.linear(F.silu(gate).mul_(up), matrix)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        gate_up, matrix = ctx.saved_tensors
        result = torch.empty_like(gate_up)
        gate, up = gate_up.chunk(2, dim=-1)
        by_gate, by_up = result.chunk(2, dim=-1)
        activated = F.silu(gate)
        gradient, by_matrix = _product_gradients(gradient, activated * up, matrix)
        torch.mul(gradient, activated, out=by_up)
        torch.ops.aten.silu_backward(gradient.mul_(up), gate, grad_input=by_gate)
        return result, by_matrix


def normed_product(x: Tensor, weight: Tensor, eps: float, matrix: Tensor) -> Tensor:
    """RMSNorm (`x` over its root mean square, times `weight`), then `matrix`."""
    if _uses_own_gradients():
        return _NormedProduct.apply(x, weight, eps, matrix)
    return linear(F.rms_norm(x, weight.shape, weight, eps), matrix)


def gated_product(gate_up: Tensor, matrix: Tensor) -> Tensor:
    """SwiGLU (the SiLU of the first half, times the second), then `matrix`."""
    if _uses_own_gradients():
        return _GatedProduct.apply(gate_up, matrix)
    gate, up = gate_up.chunk(2, dim=-1)
    return linear(F.silu(gate) * up, matrix)
