"""LoRA: a Llama's weights stay frozen, and each matrix of its blocks learns a correction of low rank."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regdial.llama import attention
from regdial.llama.loss import head_loss
from regdial.llama.model import Block, Llama
from regdial.quantisation import quantise_tensor
from regdial.tokens.loader import NO_TARGET, Batch, TreeBatch

MATRICES = ("qkv", "out", "gate_up", "down")


class _EightBitProduct(torch.autograd.Function):
    """`x @ matrix.T` and its gradient, multiplied in 8 bits, which a CPU with bf16 does twice as fast.

    With an `exact` matrix only the gradient is. SwiGLU's output needs that: a few huge entries would flatten the rest.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, matrix: Tensor, matrix_scale: Tensor, exact: Tensor | None) -> Tensor:
        ctx.save_for_backward(matrix, matrix_scale)
        if exact is not None:
            return F.linear(x, exact)
        values, scale = quantise_tensor(x)
        sums = torch._int_mm(values, matrix.T).float()
        return sums.mul_(scale).mul_(matrix_scale.T).to(x.dtype)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        matrix, matrix_scale = ctx.saved_tensors
        values, scale = quantise_tensor(gradient * matrix_scale.T)
        sums = torch._int_mm(values, matrix).float()
        return sums.mul_(scale).to(gradient.dtype), None, None, None


class LoraBlock(Block):
    def __init__(self, block: Block, rank: int, generator: torch.Generator) -> None:
        """At rank 0 it is the frozen block alone."""
        with torch.device("meta"):
            super().__init__(block.shape)
        self.load_state_dict(block.state_dict(), assign=True)
        self.requires_grad_(False)
        sizes = {name: getattr(block, name).shape for name in MATRICES if rank}
        narrow = {}
        widen = {}
        for name, (outputs, inputs) in sizes.items():
            narrow[name] = torch.randn(rank, inputs, generator=generator) / inputs**0.5
            widen[name] = torch.zeros(outputs, rank)
        self.narrow = nn.ParameterDict(narrow)
        self.widen = nn.ParameterDict(widen)
        self._quantised: dict[str, tuple[Tensor, Tensor]] = {}

    def quantise_frozen(self) -> None:
        """From now on, multiply by the frozen matrices in 8 bits."""
        self._quantised = {name: quantise_tensor(getattr(self, name)) for name in MATRICES}

    def product(self, x: Tensor, matrix: str, norm: Tensor | None = None) -> Tensor:
        if norm is not None:
            x = F.rms_norm(x, norm.shape, norm, self.shape.norm_eps)
        elif matrix == "down":
            gate, up = x.chunk(2, dim=-1)
            x = F.silu(gate) * up
        frozen = getattr(self, matrix)
        rows = x.flatten(0, -2).to(frozen.dtype)
        if self._quantised:
            exact = frozen if matrix == "down" else None
            result = _EightBitProduct.apply(rows, *self._quantised[matrix], exact)
        else:
            result = F.linear(rows, frozen)
        if matrix in self.narrow:
            result = result.addmm(F.linear(rows, self.narrow[matrix]), self.widen[matrix].T)
        return result.unflatten(0, x.shape[:-1])


def branch_layout(starts: Tensor, forks: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's position, and what it may look at, were its branch the only one after its trunk."""
    place = torch.arange(starts.shape[1], device=starts.device)
    trunk_start = torch.where(starts, place, 0).cummax(1).values
    own_start = torch.where(starts | forks, place, 0).cummax(1).values
    in_trunk = own_start == trunk_start
    trunk_end = torch.where(in_trunk, place, 0).cummax(1).values
    positions = torch.where(in_trunk, place, trunk_end + 1 + place - own_start) - trunk_start
    same_branch = own_start[:, :, None] == own_start[:, None, :]
    return positions, in_trunk[:, None, :] | same_branch


class Lora(Llama):
    """`base` with an adapter on the blocks from `first_layer` up. The two share their frozen weights."""

    def __init__(self, base: Llama, rank: int, seed: int, first_layer: int = 0) -> None:
        with torch.device("meta"):
            super().__init__(base.shape)
        self.load_state_dict(base.state_dict(), assign=True)
        self.requires_grad_(False)
        generator = torch.Generator().manual_seed(seed)
        blocks: list[Any] = list(self.blocks)
        for layer, block in enumerate(blocks):
            self.blocks[layer] = LoraBlock(block, rank if layer >= first_layer else 0, generator)
        self.rope = base.rope

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """It also trains on trees, in which several branches share one trunk, and none sees another."""
        if not isinstance(batch, TreeBatch):
            return super().forward(batch)
        arrays = (batch.inputs, batch.targets, batch.starts, batch.forks)
        ids, targets, starts, forks = (torch.from_numpy(array).to(self.embedding.device) for array in arrays)
        positions, allowed = branch_layout(starts, forks)
        hidden = self.hidden(ids, [attention.masked(starts, allowed)] * len(self.blocks), positions)
        scored = targets != NO_TARGET
        return head_loss(hidden[scored], self.head, targets[scored])

    @torch.no_grad()
    def merge_into(self, base: Llama) -> None:
        """Add the corrections to the matrices of another copy of the base, on the CPU."""
        blocks: list[Any] = list(self.blocks)
        for block, frozen in zip(blocks, base.blocks, strict=True):
            for matrix, narrow in block.narrow.items():
                frozen.get_parameter(matrix).add_((block.widen[matrix] @ narrow).cpu())

    def hold_frozen_in(self, dtype: torch.dtype) -> None:
        """Keep the blocks' frozen matrices as the products will use them, so that no step converts them again."""
        for weight in self.blocks.parameters():
            if weight.ndim == 2 and not weight.requires_grad:
                weight.data = weight.data.to(dtype)
        if dtype == torch.bfloat16 and self.embedding.is_cpu and torch.cpu._is_vnni_supported():
            inner: Any = self.blocks[2:-1]  # the outer blocks have a few huge activations, which 8 bits would ruin
            for block in inner:
                block.quantise_frozen()
