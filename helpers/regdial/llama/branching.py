"""A LoRA that trains on trees: several branches share one trunk, and none sees another."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from regdial.llama import attention
from regdial.llama.lora import Lora
from regdial.llama.loss import head_loss
from regdial.tokens.loader import NO_TARGET, TreeBatch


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


class BranchingLora(Lora):
    def forward(self, batch: TreeBatch) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        arrays = (batch.inputs, batch.targets, batch.starts, batch.forks)
        ids, targets, starts, forks = (torch.from_numpy(array).to(self.embedding.device) for array in arrays)
        positions, allowed = branch_layout(starts, forks)
        rope = self.rope[:, positions]
        attend = attention.masked(starts, allowed)
        x = self.embed(ids).float()
        for block in self.blocks:
            x = checkpoint(block, x, rope, attend, use_reentrant=False) if self.recompute else block(x, rope, attend)
        scored = targets != NO_TARGET
        hidden = F.rms_norm(x[scored], self.norm.shape, self.norm, self.shape.norm_eps)
        return head_loss(hidden, self.head, targets[scored])
