"""Three ways to attend, all causal: under a mask, document by document, and one token at a time from a cache.

Each takes a block's queries, keys and values as one tensor (windows, time, heads + 2 * kv_heads, head_dim), and returns
(windows, time, heads * head_dim). Key and value heads are repeated by hand, because on a T4 torch's own option for
grouped heads falls back to a kernel that holds the whole score matrix.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Attend = Callable[[Tensor, int], Tensor]  # (qkv, heads) -> attended


def _split(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Queries, keys and values, each (windows, its heads, time, head_dim)."""
    kv_heads = (qkv.shape[2] - heads) // 2
    return tuple(part.transpose(1, 2) for part in qkv.split([heads, kv_heads, kv_heads], dim=2))


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    dtype = q.dtype
    if q.is_cpu:  # the CPU kernel is several times slower in 16 bits than in 32
        q, k, v = q.float(), k.float(), v.float()
    k, v = (part.repeat_interleave(q.shape[1] // part.shape[1], dim=1) for part in (k, v))
    with torch.autocast("cpu", enabled=False):
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=mask is None)
    return attended.to(dtype).transpose(1, 2).flatten(2)


def _attend_written_out(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Short documents have few scores to hold, and two bf16 products beat the CPU's fused kernel twice over."""
    windows, heads, time, head_dim = q.shape
    future = q.new_full((time, time), -torch.inf).triu_(1).repeat(heads // k.shape[1], 1)
    if mask is not None:
        future = torch.where(mask, 0, -torch.inf).to(q.dtype).repeat(1, heads, 1, 1).view(-1, *future.shape)
    q, k, v = q.reshape(-1, future.shape[-2], head_dim), k.flatten(0, 1), v.flatten(0, 1)  # a group's heads, end to end
    attended = torch.baddbmm(future, q, k.mT, alpha=head_dim**-0.5).softmax(-1) @ v
    return attended.view(windows, heads, time, head_dim).transpose(1, 2).flatten(2)


def _attend_quickest(qkv: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    short = qkv.is_cpu and qkv.dtype == torch.bfloat16 and qkv.shape[1] <= 256
    q, k, v = _split(qkv, heads)
    return _attend_written_out(q, k, v, mask) if short else _attend(q, k, v, mask)


def causal(qkv: Tensor, heads: int) -> Tensor:
    """Each window is one document."""
    return _attend_quickest(qkv, heads, None)


def document_mask(starts: Tensor) -> Tensor:
    """(windows, 1, time, time): True where a position may look, which is backwards within its own document."""
    document = starts.cumsum(1)
    return (document[:, :, None] == document[:, None, :]).tril()[:, None]


def masked(starts: Tensor, allowed: Tensor | None = None) -> Attend:
    """The definition that `packed` must equal. It pays for the whole window, but its shapes never change.

    `allowed` (windows, time, time) narrows what a position may look at still further.
    """
    mask = document_mask(starts) if allowed is None else document_mask(starts) & allowed[:, None]
    return lambda qkv, heads: _attend_quickest(qkv, heads, mask)


class _Rearrange(torch.autograd.Function):
    """`rows[there]`, whose gradient is the gather `gradient[back]` and not autograd's much slower scatter."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, there: Tensor, back: Tensor, filler: Tensor | None) -> Tensor:
        ctx.back, ctx.filler = back, filler
        return rows.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        gradient = gradient.index_select(0, ctx.back)
        return gradient if ctx.filler is None else gradient.index_fill_(0, ctx.filler, 0), None, None, None


def packed(starts: np.ndarray, device: torch.device) -> Attend:
    """Attention whose cost follows the documents' lengths, not the window's.

    Documents are sorted into a few lengths and filled up at the end, where causality hides the filler. Each length is
    then one plain causal call with no mask.
    """
    first = np.flatnonzero(starts)
    lengths = np.diff(first, append=starts.size)
    ladder = np.array([16, *(step << power for power in range(16) for step in (32, 48))])
    sizes = np.minimum(ladder[np.searchsorted(ladder, lengths)], starts.shape[1])
    kinds, counts = np.unique(sizes, return_counts=True)
    spare = -counts % 2 ** np.log2(np.maximum(counts / 4, 1)).astype(int)  # few shapes: a CPU keeps a kernel for each
    sizes = np.append(sizes, np.repeat(kinds, spare))
    first, lengths = (np.pad(values, (0, spare.sum())) for values in (first, lengths))
    order = np.argsort(sizes, kind="stable")
    first, lengths, sizes = first[order], lengths[order], sizes[order]
    place = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)  # of each slot within its document
    real = place < np.repeat(lengths, sizes)
    tokens = np.repeat(first, sizes) + place * real
    slots = np.flatnonzero(real)[np.argsort(tokens[real])]
    token_of, slot_of, filler = (torch.from_numpy(a).to(device) for a in (tokens, slots, np.flatnonzero(~real)))
    groups = list(zip(kinds.tolist(), (counts + spare).tolist(), strict=True))

    def attend(qkv: Tensor, heads: int) -> Tensor:
        pieces = _Rearrange.apply(qkv.flatten(0, 1), token_of, slot_of, None).split([n * size for size, n in groups])
        attended = [
            causal(piece.unflatten(0, (count, size)), heads).flatten(0, 1)
            for piece, (size, count) in zip(pieces, groups, strict=True)
        ]
        return _Rearrange.apply(torch.cat(attended), slot_of, token_of, filler).unflatten(0, qkv.shape[:2])

    return attend


class Cache:
    """One block's keys and values so far. `visible` (windows, capacity) is False over a short prompt's left padding."""

    def __init__(self, visible: Tensor) -> None:
        self._visible, self._padded, self._length = visible, not visible.all(), 0

    def __call__(self, qkv: Tensor, heads: int) -> Tensor:
        (windows, time, parts, head_dim), start = qkv.shape, self._length
        self._length = end = start + time
        if not start:
            self._stored = qkv.new_empty(windows, parts - heads, self._visible.shape[1], head_dim)
        q, kv = qkv.transpose(1, 2).split_with_sizes([heads, parts - heads], dim=1)
        self._stored.narrow(2, start, time).copy_(kv)
        k, v = self._stored.narrow(2, 0, end).chunk(2, dim=1)
        mask = self._visible[:, None, None, :end] if self._padded else None
        if start:  # one new token: the query heads that share a key stand in for time, so nothing is repeated
            q = q.view(windows, k.shape[1], -1, head_dim)
            return F.scaled_dot_product_attention(q, k, v, attn_mask=mask).reshape(windows, 1, -1)
        if mask is not None:  # padding sees itself, or its softmax would be over nothing
            mask = (mask | torch.eye(end, dtype=torch.bool, device=qkv.device)).tril()
        return _attend(q, k, v, mask)

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only. One named twice forks."""
        filled = self._stored.narrow(2, 0, self._length)[rows]
        if len(rows) != len(self._stored):
            self._stored = self._stored.new_empty(len(rows), *self._stored.shape[1:])
        self._stored.narrow(2, 0, self._length).copy_(filled)
        self._visible = self._visible[rows]
