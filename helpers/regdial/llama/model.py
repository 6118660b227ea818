"""The Llama: RMSNorm, rotary positions, grouped-query attention and SwiGLU. A Qwen is one with a small addition.

Queries, keys and values share one matrix, and so do the gate and its partner; `folder.py` parts them for transformers.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from regdial.llama import attention
from regdial.llama.attention import Attend
from regdial.llama.config import Shape
from regdial.llama.fused import gated_product, linear, normed_product
from regdial.llama.loss import Z_LOSS, head_loss
from regdial.tokens.loader import NO_TARGET, Batch


def rope_table(shape: Shape) -> Tensor:
    """Cosines and signed sines, (2, context, 1, head_dim)."""
    rates = 1 / shape.rope_theta ** (torch.arange(0, shape.head_dim, 2).float() / shape.head_dim)
    angles = torch.outer(torch.arange(shape.context).float(), rates / rates.new_tensor(shape.rope_slowing))[:, None]
    return torch.stack([angles.cos().repeat(1, 1, 2), torch.cat([-angles.sin(), angles.sin()], dim=-1)])


def rotate(x: Tensor, rope: Tensor) -> Tensor:
    """Turn each pair (i, i + head_dim / 2) of (..., time, heads, head_dim) by its position's angle."""
    cos, sin = rope.to(x.dtype).unbind()
    return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, dims=-1), sin)


class Block(nn.Module):
    """The two halves on either side of attention have fixed shapes, so each can be compiled once for all blocks."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.attention_norm, self.ffn_norm = (nn.Parameter(torch.ones(shape.width)) for _ in range(2))
        self.qkv = nn.Parameter(torch.empty((shape.heads + 2 * shape.kv_heads) * shape.head_dim, shape.width))
        self.out = nn.Parameter(torch.empty(shape.width, shape.query_width))
        self.gate_up = nn.Parameter(torch.empty(2 * shape.ffn, shape.width))
        self.down = nn.Parameter(torch.empty(shape.width, shape.ffn))
        if shape.family == "qwen2":
            self.qkv_bias = nn.Parameter(torch.zeros(len(self.qkv)))
        if shape.family == "qwen3":
            self.q_norm, self.k_norm = (nn.Parameter(torch.ones(shape.head_dim)) for _ in range(2))

    def product(self, x: Tensor, matrix: str, norm: Tensor | None = None) -> Tensor:
        """`x` through the matrix of that name: after a `norm` if one is given, and for `down` after SwiGLU."""
        if norm is not None:
            return normed_product(x, norm, self.shape.norm_eps, getattr(self, matrix))
        return (gated_product if matrix == "down" else linear)(x, getattr(self, matrix))

    def project(self, x: Tensor, rope: Tensor) -> Tensor:
        s = self.shape
        qkv = self.product(x, "qkv", self.attention_norm)
        if s.family == "qwen2":
            qkv = qkv + self.qkv_bias.to(qkv.dtype)
        qkv = qkv.view(*x.shape[:2], -1, s.head_dim)  # (windows, time, heads + 2 * kv_heads, head_dim)
        qk, v = qkv.split_with_sizes([s.heads + s.kv_heads, s.kv_heads], dim=2)
        if s.family == "qwen3":
            gains = torch.cat([self.q_norm.expand(s.heads, -1), self.k_norm.expand(s.kv_heads, -1)])
            qk = (F.rms_norm(qk.float(), [s.head_dim], eps=s.norm_eps) * gains).to(v.dtype)
        return torch.cat([rotate(qk, rope), v], dim=2)

    def mix(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.product(attended, "out")
        return x + self.product(self.product(x, "gate_up", self.ffn_norm), "down")

    def forward(self, x: Tensor, rope: Tensor, attend: Attend) -> Tensor:
        return self.mix(x, attend(self.project(x, rope), self.shape.heads))


class Llama(nn.Module):
    rope: Tensor
    head_rows: range | None = None  # those that learn, if not all do

    def __init__(self, shape: Shape, seed: int = 0, scaled: bool = False) -> None:
        """With `scaled`, a block begins by adding nothing, and its inner signals have the same size at any width."""
        super().__init__()
        self.shape = shape
        self.recompute = False  # keep only each block's input, and run the block again in the backward pass
        self.embedding = nn.Parameter(torch.empty(shape.vocab_size, shape.width))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.layers))
        self.norm = nn.Parameter(torch.ones(shape.width))
        self.untied_head = None if shape.tied else nn.Parameter(torch.empty(shape.vocab_size, shape.width))
        self.register_buffer("rope", rope_table(shape), persistent=False)
        generator = torch.Generator().manual_seed(seed)
        for name, weight in self.named_parameters():
            if weight.ndim == 2 and not weight.is_meta:
                writes_residual = name.endswith((".out", ".down"))
                std = 0.02 / math.sqrt(2 * shape.layers) if writes_residual else 0.02
                if scaled and name.startswith("blocks."):
                    std = 0.0 if writes_residual else shape.width**-0.5
                nn.init.normal_(weight, std=std, generator=generator)

    @property
    def head(self) -> Tensor:
        return self.embedding if self.untied_head is None else self.untied_head

    def embed(self, ids: Tensor) -> Tensor:
        return F.embedding(ids, self.embedding)

    def hidden(self, ids: Tensor, attends: Sequence[Attend] = (), position: int = 0) -> Tensor:
        """(windows, time, width) for `ids` that start at `position`, with each block's way to attend."""
        x, rope = self.embed(ids), self.rope[:, position : position + ids.shape[1]]
        for block, attend in zip(self.blocks, attends or [attention.causal] * len(self.blocks), strict=True):
            again = self.recompute and torch.is_grad_enabled()
            x = checkpoint(block, x, rope, attend, use_reentrant=False) if again else block(x, rope, attend)
        return F.rms_norm(x, self.norm.shape, self.norm, self.shape.norm_eps)

    def logits(self, ids: Tensor, starts: np.ndarray | None = None) -> Tensor:
        """(windows, time, vocabulary); `starts` marks where documents begin, if a window holds several."""
        attends = [] if starts is None else [attention.packed(starts, ids.device)] * len(self.blocks)
        return linear(self.hidden(ids, attends), self.head).float()

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Summed over the batch's targets: the loss to minimise, and the cross-entropy alone."""
        device = self.embedding.device
        ids, targets = torch.from_numpy(batch.inputs).to(device), torch.from_numpy(batch.targets).to(device).flatten()
        if device.type == "xla":  # a TPU compiles anew for every shape, so it takes the plain, fixed-shape way
            attend = attention.masked(torch.from_numpy(batch.starts).to(device))
            logits = F.linear(self.hidden(ids, [attend] * len(self.blocks)), self.head).float().flatten(0, 1)
            entropy = F.cross_entropy(logits, targets, ignore_index=NO_TARGET, reduction="sum")
            return entropy + Z_LOSS * (logits.logsumexp(-1).square() * (targets != NO_TARGET)).sum(), entropy.detach()
        hidden = self.hidden(ids, [attention.packed(batch.starts, device)] * len(self.blocks))
        scored = torch.from_numpy(np.flatnonzero(batch.targets != NO_TARGET)).to(device)
        return head_loss(hidden.flatten(0, 1).index_select(0, scored), self.head, targets[scored], self.head_rows)

    def set_compiled(self, on: bool) -> None:
        """Fuse the element-wise work of the blocks. Compiling happens at the next call."""
        for block in self.blocks:
            for half in ("project", "mix"):
                plain = getattr(Block, half)
                setattr(block, half, (torch.compile(plain, dynamic=False) if on else plain).__get__(block))
