"""LoRA: a Llama's weights stay frozen, and each matrix of its blocks learns a correction of low rank."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regdial.llama.model import Block, Llama
from regdial.llama.weights import read_adapter

MATRICES = ("qkv", "out", "gate_up", "down")


def quantise(x: Tensor, dim: int = 1) -> tuple[Tensor, Tensor]:
    """Values in 8 bits, and what to multiply them by: one scale for each stretch along `dim`."""
    scale = x.abs().amax(dim, keepdim=True).float().clamp(min=1e-30) / 127
    return (x / scale).round_().to(torch.int8), scale


def merged(model: Llama, adapter: Path | None) -> Llama:
    """`model`, frozen, with a stored adapter's corrections added to its matrices."""
    model.requires_grad_(False)
    for name, (widen, narrow) in read_adapter(adapter, model.shape).items() if adapter else ():
        matrix = model.get_parameter(name)
        matrix.addmm_(matrix.new_tensor(widen), matrix.new_tensor(narrow))
    return model


class _EightBitProduct(torch.autograd.Function):
    """`x @ matrix.T` and its gradient, multiplied in 8 bits, which a CPU with bf16 does twice as fast.

    With an `exact` matrix only the gradient is. SwiGLU's output needs that: a few huge entries would flatten the rest.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, matrix_scale: Tensor, exact: Tensor | None) -> Tensor:
        ctx.save_for_backward(matrix, matrix_scale)
        if exact is not None:
            return F.linear(x, exact)
        values, scale = quantise(x)
        return torch._int_mm(values, matrix.T).float().mul_(scale).mul_(matrix_scale.T).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        matrix, matrix_scale = ctx.saved_tensors
        values, scale = quantise(gradient * matrix_scale.T)
        return torch._int_mm(values, matrix).float().mul_(scale).to(gradient.dtype), None, None, None


class LoraBlock(Block):
    def __init__(self, block: Block, rank: int, generator: torch.Generator) -> None:
        """At rank 0 it is the frozen block alone."""
        with torch.device("meta"):
            super().__init__(block.shape)
        self.load_state_dict(block.state_dict(), assign=True)
        self.requires_grad_(False)
        sizes = {name: getattr(block, name).shape for name in MATRICES if rank}
        drawn = {name: torch.randn(rank, size[1], generator=generator) / size[1] ** 0.5 for name, size in sizes.items()}
        self.narrow = nn.ParameterDict(drawn)
        self.widen = nn.ParameterDict({name: torch.zeros(size[0], rank) for name, size in sizes.items()})
        self.rounded: dict[str, tuple[Tensor, Tensor]] = {}

    def product(self, x: Tensor, matrix: str, norm: Tensor | None = None) -> Tensor:
        if norm is not None:
            x = F.rms_norm(x, norm.shape, norm, self.shape.norm_eps)
        elif matrix == "down":
            gate, up = x.chunk(2, dim=-1)
            x = F.silu(gate) * up
        frozen = getattr(self, matrix)
        rows = x.flatten(0, -2).to(frozen.dtype)
        if self.rounded:
            own = _EightBitProduct.apply(rows, *self.rounded[matrix], frozen if matrix == "down" else None)
        else:
            own = F.linear(rows, frozen)
        if matrix in self.narrow:
            own = own.addmm(F.linear(rows, self.narrow[matrix]), self.widen[matrix].T)
        return own.unflatten(0, x.shape[:-1])


class Lora(Llama):
    """`base` with an adapter on the blocks from `first_layer` up. The two share their frozen weights."""

    def __init__(self, base: Llama, rank: int, seed: int, first_layer: int = 0) -> None:
        with torch.device("meta"):
            super().__init__(base.shape)
        self.load_state_dict(base.state_dict(), assign=True)
        self.requires_grad_(False)
        generator = torch.Generator().manual_seed(seed)
        ranks = [rank if layer >= first_layer else 0 for layer in range(len(self.blocks))]
        blocks: list[Any] = list(self.blocks)
        self.blocks = nn.ModuleList(LoraBlock(*pair, generator) for pair in zip(blocks, ranks, strict=True))
        self.rope = base.rope

    def hold_frozen_in(self, dtype: torch.dtype) -> None:
        """Keep the frozen matrices as the products will use them, so that no step converts them again."""
        for weight in self.parameters():
            if weight.ndim == 2 and not weight.requires_grad:
                weight.data = weight.data.to(dtype)
        if dtype == torch.bfloat16 and self.embedding.is_cpu and torch.cpu._is_vnni_supported():
            for block in self.blocks[2:-1]:  # the outer blocks have a few huge activations, which 8 bits would ruin
                block.rounded = {name: quantise(getattr(block, name)) for name in MATRICES}  # type: ignore[assignment]
