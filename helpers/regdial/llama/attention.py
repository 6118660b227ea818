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

from regdial.llama.rows import Rows, own_rows

Attend = Callable[[Tensor, int], Tensor]  # (qkv, heads) -> attended
_BUCKET_SIZES = np.array([16, *(step << power for power in range(16) for step in (32, 48))])  # 16, 32, 48, 64, 96, ...
_COUNTS_PER_DOUBLING = 4  # a bucket may hold 32, 40, 48, 56, 64, 80, ... documents, so under a quarter are added


def _split_qkv(qkv: Tensor, heads: int) -> tuple[Tensor, ...]:
    """Return queries, keys and values, each (windows, its heads, time, head_dim)."""
    kv_heads = (qkv.shape[2] - heads) // 2
    return tuple(part.transpose(1, 2) for part in qkv.split([heads, kv_heads, kv_heads], dim=2))


def _attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
    dtype = q.dtype
    if q.is_cpu:  # the CPU kernel is several times slower in 16 bits than in 32
        q = q.float()
        k = k.float()
        v = v.float()
    group = q.shape[1] // k.shape[1]
    k = k.repeat_interleave(group, dim=1)
    v = v.repeat_interleave(group, dim=1)
    with torch.autocast("cpu", enabled=False):
        attended = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, is_causal=mask is None)
    return attended.to(dtype).transpose(1, 2).flatten(2)


def _score_bias(q: Tensor, group: int, mask: Tensor | None) -> Tensor:
    """Return 0 where a query may look and -inf elsewhere, with the rows of a `group` of query heads end to end."""
    _, heads, time, _ = q.shape
    if mask is None:
        causal_bias = q.new_full((time, time), -torch.inf).triu_(1)
        return causal_bias.repeat(group, 1)  # (group * time, time), the same for every window and key head
    by_window = torch.where(mask, 0, -torch.inf).to(q.dtype)  # (windows, 1, time, time)
    by_head = by_window.repeat(1, heads, 1, 1)  # (windows, heads, time, time)
    return by_head.view(-1, group * time, time)  # (windows * kv_heads, group * time, time)


def _attend_written_out(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    """Short documents have few scores to hold, and two bf16 products beat the CPU's fused kernel twice over."""
    windows, heads, time, head_dim = q.shape
    group = heads // k.shape[1]  # query heads that share a key head
    bias = _score_bias(q, group, mask)
    q = q.reshape(-1, group * time, head_dim)  # (windows * kv_heads, group * time, head_dim)
    k = k.flatten(0, 1)  # (windows * kv_heads, time, head_dim), as is v
    v = v.flatten(0, 1)
    shares = torch.baddbmm(bias, q, k.mT, alpha=head_dim**-0.5).softmax(-1)
    attended = shares @ v
    return attended.view(windows, heads, time, head_dim).transpose(1, 2).flatten(2)


def _attend_fastest(qkv: Tensor, heads: int, mask: Tensor | None) -> Tensor:
    short = qkv.is_cpu and qkv.dtype == torch.bfloat16 and qkv.shape[1] <= 256
    q, k, v = _split_qkv(qkv, heads)
    return _attend_written_out(q, k, v, mask) if short else _attend(q, k, v, mask)


def causal(qkv: Tensor, heads: int) -> Tensor:
    """Each window is one document."""
    return _attend_fastest(qkv, heads, None)


def document_mask(starts: Tensor) -> Tensor:
    """(windows, 1, time, time): True where a position may look, which is backwards within its own document."""
    document = starts.cumsum(1)
    return (document[:, :, None] == document[:, None, :]).tril()[:, None]


def masked(starts: Tensor, allowed: Tensor | None = None) -> Attend:
    """The definition that `packed` must equal. It pays for the whole window, but its shapes never change.

    `allowed` (windows, time, time) narrows what a position may look at still further.
    """
    mask = document_mask(starts)
    if allowed is not None:
        mask = mask & allowed[:, None]

    def attend(qkv: Tensor, heads: int) -> Tensor:
        by_window = qkv.reshape(*starts.shape, *qkv.shape[2:])  # the windows may come end to end
        return _attend_fastest(by_window, heads, mask).reshape(*qkv.shape[:2], -1)

    return attend


class _Gather:
    """`source[picks]`, with a gradient that is mostly a gather too, and not autograd's much slower scatter."""

    def __init__(self, picks: np.ndarray, is_read: np.ndarray, source_size: int, device: torch.device) -> None:
        """A pick that is not read has a gradient of 0, which is left out."""
        places = np.flatnonzero(is_read)
        picked, firsts = np.unique(picks[places], return_index=True)
        first_places = np.zeros(source_size, dtype=np.int64)
        first_places[picked] = places[firsts]
        later_places = np.delete(places, firsts)
        repeated, which_repeated = np.unique(picks[later_places], return_inverse=True)
        self.picks = torch.from_numpy(picks).to(device)
        self._first_places = torch.from_numpy(first_places).to(device)
        self._unpicked = torch.from_numpy(np.delete(np.arange(source_size), picked)).to(device)
        self._later_places = torch.from_numpy(later_places).to(device)
        self._repeated = torch.from_numpy(repeated).to(device)
        self._which_repeated = torch.from_numpy(which_repeated).to(device)

    def __call__(self, source: Tensor) -> Tensor:
        return _GatherFunction.apply(source, self)

    def by_source(self, gradient: Tensor) -> Tensor:
        """Return the gradient by the source. What was picked several times has its gradients summed in fp32."""
        result = gradient.index_select(0, self._first_places).index_fill_(0, self._unpicked, 0)
        if len(self._repeated):
            sums = result.index_select(0, self._repeated).float()
            sums.index_add_(0, self._which_repeated, gradient.index_select(0, self._later_places).float())
            result.index_copy_(0, self._repeated, sums.to(result.dtype))
        return result


class _GatherFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, gather: _Gather) -> Tensor:
        ctx.gather = gather
        return source.index_select(0, gather.picks)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.gather.by_source(gradient), None


def _count_empties(counts: np.ndarray) -> np.ndarray:
    """Return how many empty documents bring each count up to a multiple of its step.

    The step is the largest power of two within a quarter of the count, and at least 1. For 37 documents it is 8, so 3
    empty ones make 40.
    """
    largest_steps = np.maximum(counts / _COUNTS_PER_DOUBLING, 1)
    exponents = np.log2(largest_steps).astype(int)  # rounded down
    steps = 2**exponents
    return -counts % steps


def _bucket_documents(starts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each document's first token, its length and its bucket's size, in order of size.

    Empty documents round up the count in each bucket. That leaves few shapes, and a CPU keeps a kernel for each.
    """
    firsts = np.flatnonzero(starts)
    lengths = np.diff(firsts, append=starts.size)
    sizes = np.minimum(_BUCKET_SIZES[np.searchsorted(_BUCKET_SIZES, lengths)], starts.shape[1])
    distinct_sizes, counts = np.unique(sizes, return_counts=True)
    empties = _count_empties(counts)
    sizes = np.append(sizes, np.repeat(distinct_sizes, empties))
    firsts = np.pad(firsts, (0, empties.sum()))
    lengths = np.pad(lengths, (0, empties.sum()))
    order = np.argsort(sizes, kind="stable")
    return firsts[order], lengths[order], sizes[order]


def _assign_slots(firsts: np.ndarray, lengths: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Lay the padded documents end to end. Return each slot's token, each token's slot, and which hold a token."""
    offsets = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)  # of each slot within its document
    is_token = offsets < np.repeat(lengths, sizes)
    token_of = np.repeat(firsts, sizes) + np.where(is_token, offsets, 0)
    slot_of = np.flatnonzero(is_token)[np.argsort(token_of[is_token])]
    return token_of, slot_of, is_token


def packed(starts: np.ndarray, device: torch.device, rows: Rows | None = None) -> Attend:
    """Return attention whose cost follows the documents' lengths, not the window's.

    Documents are sorted into buckets of a few sizes and filled up at the end, where causality hides the filler. Each
    bucket is then one plain causal call with no mask. With `rows`, it takes and returns those, as one long window.
    """
    rows = rows or own_rows(starts.size)
    firsts, lengths, sizes = _bucket_documents(starts)
    token_of, slot_of, is_token = _assign_slots(firsts, lengths, sizes)
    is_used_row = np.arange(len(rows.token_of)) <= rows.row_of.max()
    into_slots = _Gather(rows.row_of[token_of], is_token, len(rows.token_of), device)
    into_rows = _Gather(slot_of[rows.token_of], is_used_row, len(token_of), device)
    distinct_sizes, counts = np.unique(sizes, return_counts=True)
    buckets = list(zip(counts.tolist(), distinct_sizes.tolist(), strict=True))

    def attend(qkv: Tensor, heads: int) -> Tensor:
        slots = into_slots(qkv.flatten(0, 1))
        pieces = slots.split([count * size for count, size in buckets])
        attended = [
            causal(piece.unflatten(0, bucket), heads).flatten(0, 1)
            for piece, bucket in zip(pieces, buckets, strict=True)
        ]
        return into_rows(torch.cat(attended)).unflatten(0, qkv.shape[:2])

    return attend


class Cache:
    """One block's keys and values so far. `visible` (windows, capacity) is False over a short prompt's left padding."""

    def __init__(self, visible: Tensor) -> None:
        self._visible = visible
        self._padded = not visible.all()
        self._length = 0

    def __call__(self, qkv: Tensor, heads: int) -> Tensor:
        windows, time, parts, head_dim = qkv.shape
        start = self._length
        end = start + time
        self._length = end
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
        kept = self._stored.narrow(2, 0, self._length)[rows]
        if len(rows) != len(self._stored):
            self._stored = self._stored.new_empty(len(rows), *self._stored.shape[1:])
        self._stored.narrow(2, 0, self._length).copy_(kept)
        self._visible = self._visible[rows]
