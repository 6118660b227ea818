"""LoRA: a Llama's weights stay frozen, and each matrix of its blocks learns a correction of low rank."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .model import Block, Llama

MATRICES = ("qkv", "out", "gate_up", "down")


class LoraBlock(Block):
    def __init__(self, block: Block, rank: int, generator: torch.Generator) -> None:
        with torch.device("meta"):
            super().__init__(block.shape)
        self.load_state_dict(block.state_dict(), assign=True)
        self.requires_grad_(False)
        sizes = {name: getattr(block, name).shape for name in MATRICES}
        drawn = {name: torch.randn(rank, size[1], generator=generator) / size[1] ** 0.5 for name, size in sizes.items()}
        self.narrow = nn.ParameterDict(drawn)
        self.widen = nn.ParameterDict({name: torch.zeros(size[0], rank) for name, size in sizes.items()})

    def product(self, x: Tensor, matrix: str, norm: Tensor | None = None) -> Tensor:
        if norm is not None:
            x = F.rms_norm(x, norm.shape, norm, self.shape.norm_eps)
        elif matrix == "down":
            gate, up = x.chunk(2, dim=-1)
            x = F.silu(gate) * up
        return F.linear(x, getattr(self, matrix)) + F.linear(F.linear(x, self.narrow[matrix]), self.widen[matrix])


class Lora(Llama):
    """`base` with an adapter on every block. The two share their frozen weights."""

    def __init__(self, base: Llama, rank: int, seed: int) -> None:
        with torch.device("meta"):
            super().__init__(base.shape)
        self.load_state_dict(base.state_dict(), assign=True)
        self.requires_grad_(False)
        generator = torch.Generator().manual_seed(seed)
        self.blocks = nn.ModuleList(LoraBlock(block, rank, generator) for block in self.blocks)  # type: ignore[arg-type]
        self.rope = base.rope
