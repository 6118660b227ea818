"""Cross-entropy with z-loss that never holds the whole logit matrix.

Logits are the largest tensor of a small model: 200 MB for one window at full size. Here they exist a slice at a time,
and each slice's gradient is worked out at once, while it is still in the cache.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from regdial.llama.fused import product_dtype

Z_LOSS = 1e-4  # times log(sum(exp(logits)))^2, which keeps the logits from drifting out of fp16's range
_STRIP_ROWS = 8192
_LEAST_PROBABILITY = torch.finfo(torch.float32).tiny  # so a target costs 87 nats at most


def slice_rows(vocab_size: int, device: torch.device) -> int:
    """Return how many positions' logits exist at once."""
    if device.type != "cpu":
        return 4096
    return 256 * min(4, max(1, 2**15 // vocab_size))


def _loss_and_gradient(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """Return the summed cross-entropy, and the loss to minimise. `logits` is overwritten with the loss's gradient."""
    places = targets[:, None]
    probabilities = logits.softmax(-1, dtype=torch.float32)
    chosen = probabilities.gather(1, places).clamp_(min=_LEAST_PROBABILITY)
    entropy = -chosen.log()
    log_z = logits.gather(1, places) + entropy
    weights = weights[:, None]
    factor = weights + 2 * Z_LOSS * log_z
    torch.mul(probabilities, factor, out=logits)
    logits.scatter_(1, places, (chosen * factor - weights).to(logits.dtype))
    return torch.stack([entropy.sum(), (weights * entropy + Z_LOSS * log_z.square()).sum()])


def _add_head_gradient(by_head: Tensor, by_logits: Tensor, hidden: Tensor, head_rows: range) -> None:
    """A CPU works in strips of rows, so that the head's size is never allocated twice."""
    strip_rows = _STRIP_ROWS if by_head.is_cpu else len(head_rows)
    for first in head_rows[::strip_rows]:
        strip = slice(first, min(first + strip_rows, head_rows.stop))
        by_head[strip] += by_logits[:, strip].T @ hidden


class _HeadLoss(torch.autograd.Function):
    """The forward pass works out the gradients too, unless `head_rows` is None. The backward pass only scales them."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, weights: Tensor, head_rows: range | None
    ) -> Any:
        device = hidden.device
        hidden = hidden.to(product_dtype(hidden))
        hidden = F.pad(hidden, (0, 0, 0, -len(hidden) % 64))  # few shapes: a CPU keeps a kernel in memory for each
        matrix = head.to(hidden.dtype)
        rows = slice_rows(len(head), device)
        piece_rows = max(16, 2**19 // len(head)) if device.type == "cpu" else rows  # its fp32 copy fits a core's cache
        sums = torch.zeros(2, device=device)
        if head_rows:
            ctx.by_hidden = torch.empty_like(hidden[: len(targets)])
            ctx.by_head = torch.zeros_like(head) if head.requires_grad else None
        for at in range(0, len(hidden), rows):
            slice_hidden = hidden[at : at + rows]
            slice_targets = targets[at : at + rows]
            count = len(slice_targets)
            logits = slice_hidden @ matrix.T  # the padding's are 0, which is also their gradient
            pieces = (part.split(piece_rows) for part in (logits[:count], slice_targets, weights[at : at + rows]))
            for piece in zip(*pieces, strict=True):
                sums += _loss_and_gradient(*piece)
            if head_rows:  # `logits` now holds its own gradient
                ctx.by_hidden[at : at + rows] = (logits @ matrix)[:count]
                if head.requires_grad:
                    _add_head_gradient(ctx.by_head, logits, slice_hidden, head_rows)
            del logits, piece  # or two slices would be alive at once
        entropy = sums[0].clone()
        ctx.mark_non_differentiable(entropy)
        return sums[1].clone(), entropy

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, Tensor | None, None, None, None]:
        by_hidden = ctx.by_hidden.float() * scale
        by_head = None if ctx.by_head is None else ctx.by_head.mul_(scale)
        del ctx.by_hidden, ctx.by_head
        return by_hidden, by_head, None, None, None


def head_loss(
    hidden: Tensor, head: Tensor, targets: Tensor, rows: range | None = None, weights: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """For (positions, width) and their targets, return the summed loss to minimise, and the cross-entropy alone.

    With `rows`, only those rows of the head get a gradient. A frozen head gets none. With `weights`, each target's
    cross-entropy counts that many times in the loss.
    """
    if weights is None:
        weights = torch.ones(len(targets), device=hidden.device)
    if not torch.is_grad_enabled():
        return _HeadLoss.apply(hidden, head, targets, weights, None)
    return _HeadLoss.apply(hidden, head, targets, weights, rows or range(len(head)))
