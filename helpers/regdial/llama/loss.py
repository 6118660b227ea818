"""Cross-entropy with z-loss that never holds the whole logit matrix.

Logits are the largest tensor of a small model: 200 MB for one window at full size. Here they exist a slice at a time,
and each slice's gradient is worked out at once, while it is still in the cache.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

Z_LOSS = 1e-4  # times log(sum(exp(logits)))^2, which keeps the logits from drifting out of fp16's range


def slice_rows(vocab_size: int, device: torch.device) -> int:
    """How many positions' logits exist at once."""
    return 256 * min(4, max(1, 2**15 // vocab_size)) if device.type == "cpu" else 2048


def _terms(logits: Tensor, targets: Tensor) -> Tensor:
    """Summed cross-entropy and z-loss, worked out in fp32. `logits` is overwritten with the gradient of their sum."""
    scores, places = logits.float(), targets[:, None]
    top, chosen = scores.amax(-1, keepdim=True), scores.gather(1, places)
    gradient = scores.sub_(top).exp_()
    total = gradient.sum(-1, keepdim=True)
    log_z = top + total.log()
    gradient = gradient.mul_((1 + 2 * Z_LOSS * log_z) / total)
    logits.copy_(gradient.scatter_add_(1, places, torch.full_like(top, -1)))
    return torch.stack([(log_z - chosen).sum(), Z_LOSS * log_z.square().sum()])


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, learning: range | None) -> Any:
        device = hidden.device
        if torch.is_autocast_enabled(device.type):
            hidden = hidden.to(torch.get_autocast_dtype(device.type))
        hidden = F.pad(hidden, (0, 0, 0, -len(hidden) % 64))  # few shapes: a CPU keeps a kernel in memory for each
        weights, rows = head.to(hidden.dtype), slice_rows(len(head), device)
        piece = max(16, 2**19 // len(head)) if device.type == "cpu" else rows  # whose fp32 copy fits a core's cache
        sums = torch.zeros(2, device=device)
        if learning:
            ctx.by_hidden = torch.empty_like(hidden[: len(targets)])
            ctx.by_head = torch.zeros_like(head) if head.requires_grad else None
        for at in range(0, len(hidden), rows):
            part, wanted = hidden[at : at + rows], targets[at : at + rows]
            logits = part @ weights.T  # the padding's are 0, which is also their gradient
            for some, theirs in zip(logits[: len(wanted)].split(piece), wanted.split(piece), strict=True):
                sums += _terms(some, theirs)
            if learning:
                ctx.by_hidden[at : at + rows] = (logits @ weights)[: len(wanted)]
            if learning and head.requires_grad:
                for first in learning[::8192]:  # in strips, so the head's size is never allocated twice
                    words = slice(first, min(first + 8192, learning.stop))
                    ctx.by_head[words] += logits[:, words].T @ part
            del logits, some  # or two slices would be alive at once
        entropy = sums[0].clone()
        ctx.mark_non_differentiable(entropy)
        return sums.sum(), entropy

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        by_hidden, by_head = ctx.by_hidden, ctx.by_head
        del ctx.by_hidden, ctx.by_head
        return by_hidden.float() * scale, None if by_head is None else by_head.mul_(scale), None, None


def head_loss(hidden: Tensor, head: Tensor, targets: Tensor, rows: range | None = None) -> tuple[Tensor, Tensor]:
    """Over (positions, width) and their targets: the summed loss to minimise, and the cross-entropy alone.

    With `rows`, only those rows of the head get a gradient. A frozen head gets none.
    """
    return _HeadLoss.apply(hidden, head, targets, (rows or range(len(head))) if torch.is_grad_enabled() else None)
