"""A block's matrix products and its rotation, with their gradients written out for where nothing compiles, as on a T4.

Autograd would keep every step between the input and the product, which is half of a block's memory, and each step is a
trip through memory. Here there are few steps, nearly all in the product's precision, and one tensor is kept.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()


def linear(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T`. Inference on a CPU asks for oneDNN: on AMD cores it is twice as fast as the default, MKL."""
    if torch.compiler.is_compiling():  # asking about inference mode would cut the graph in two
        return F.linear(x, weight)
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


def product_dtype(x: Tensor) -> torch.dtype:
    """Return the type in which a matrix product would take `x`."""
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _multiply_as(dtype: torch.dtype, x: Tensor, factor: Tensor) -> Tensor:
    """`(x * factor).to(dtype)`, in one trip."""
    return torch.mul(x, factor, out=torch.empty_like(x, dtype=dtype))


class _NormedProduct(torch.autograd.Function):
    """The norm's weights scale the matrix's columns, which are far fewer than the entries of `x`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float, matrix: Tensor) -> Tensor:
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / x.shape[-1]
        scale = (mean_square + eps).rsqrt_()
        unit = _multiply_as(product_dtype(x), x, scale)
        ctx.save_for_backward(unit, weight, scale, matrix)
        return F.linear(unit, _multiply_as(unit.dtype, matrix, weight))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, Tensor]:
        unit, weight, scale, matrix = ctx.saved_tensors
        by_unit, by_scaled_matrix = _product_gradients(gradient, unit, _multiply_as(unit.dtype, matrix, weight))
        pull = (by_unit * unit).mean(-1, keepdim=True)  # through the scale, which depends on all of x
        by_x = by_unit.addcmul_(unit, pull, value=-1) * scale
        by_weight = _multiply_as(weight.dtype, by_scaled_matrix, matrix).sum(0)
        return by_x, by_weight, None, by_scaled_matrix * weight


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


def rotate(x: Tensor, rope: Tensor) -> Tensor:
    """Turn each pair (i, i + head_dim / 2) of (..., time, heads, head_dim) by its position's angle."""
    cos, sin = rope.to(x.dtype).unbind()
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), sin)


def _rotate_first_heads(x: Tensor, rope: Tensor, heads: int, direction: int) -> Tensor:
    """`rotate`, forwards or backwards, written straight into the result."""
    cos, sin = rope.unbind()
    result = torch.empty_like(x)
    result[:, :, heads:] = x[:, :, heads:]
    first, second = x[:, :, :heads].chunk(2, dim=-1)
    new_first, new_second = torch.mul(x[:, :, :heads], cos, out=result[:, :, :heads]).chunk(2, dim=-1)
    first_sin, second_sin = sin.chunk(2, dim=-1)
    new_first.addcmul_(second, first_sin, value=direction)
    new_second.addcmul_(first, second_sin, value=direction)
    return result


class _Rotation(torch.autograd.Function):
    """A rotation's gradient is the rotation back."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, rope: Tensor, heads: int) -> Tensor:
        ctx.save_for_backward(rope)
        ctx.heads = heads
        return _rotate_first_heads(qkv, rope.to(qkv.dtype), heads, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (rope,) = ctx.saved_tensors
        return _rotate_first_heads(gradient, rope.to(gradient.dtype), ctx.heads, -1), None, None


def rotate_queries_and_keys(qkv: Tensor, rope: Tensor, kv_heads: int) -> Tensor:
    """Rotate all but the values of (windows, time, heads + 2 * kv_heads, head_dim)."""
    heads = qkv.shape[2] - kv_heads
    if _uses_own_gradients():
        return _Rotation.apply(qkv, rope, heads)
    qk, v = qkv.split_with_sizes([heads, kv_heads], dim=2)
    return torch.cat([rotate(qk, rope), v], dim=2)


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
