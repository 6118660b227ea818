"""The rewriter as it trains: a LoRA whose examples branch, with one source and several rewrites in each."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from regdial.llama import attention
from regdial.llama.lora import Lora
from regdial.llama.loss import head_loss
from regdial.llama.model import Llama
from regdial.tokens.loader import NO_TARGET, Batch

RANK = 6  # five megabytes on a base of 360M


def branches(starts: Tensor, forks: Tensor) -> tuple[Tensor, Tensor]:
    """Each token's position, and what it may look at, were its branch the only one after its source."""
    place = torch.arange(starts.shape[1], device=starts.device)
    example_start, own_start = ((place * marks).cummax(1).values for marks in (starts, starts | forks))
    in_source = own_start == example_start
    source_end = (place * in_source).cummax(1).values
    positions = torch.where(in_source, place, source_end + 1 + place - own_start) - example_start
    return positions, in_source[:, None, :] | (own_start[:, :, None] == own_start[:, None, :])


class Branching(Lora):
    def __init__(self, base: Llama, fork_id: int, seed: int) -> None:
        """Every branch begins with `fork_id`."""
        super().__init__(base, RANK, seed)
        self.fork_id = fork_id

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        ids, targets, starts = (
            torch.from_numpy(part).to(self.embedding.device) for part in (batch.inputs, batch.targets, batch.starts)
        )
        positions, allowed = branches(starts, ids == self.fork_id)
        x, rope, attend = self.embed(ids).float(), self.rope[:, positions], attention.masked(starts, allowed)
        for block in self.blocks:
            x = checkpoint(block, x, rope, attend, use_reentrant=False) if self.recompute else block(x, rope, attend)
        scored = targets != NO_TARGET
        hidden = F.rms_norm(x[scored], self.norm.shape, self.norm, self.shape.norm_eps)
        return head_loss(hidden, self.head, targets[scored])
