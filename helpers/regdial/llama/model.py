"""The Llama: RMSNorm, rotary positions, grouped-query attention and SwiGLU. A Qwen is one with a small addition.

Queries, keys and values share one matrix, and so do the gate and its partner; `folder.py` parts them for transformers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from types import MethodType

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from regdial.llama import attention
from regdial.llama.attention import Attend
from regdial.llama.config import Shape
from regdial.llama.fused import gated_product, linear, normed_product, rotate_queries_and_keys
from regdial.llama.loss import Z_LOSS, head_loss
from regdial.llama.rows import own_rows, positions_in_documents, shared_rows
from regdial.tokens.loader import NO_TARGET, Batch, WeightedBatch

_MASKED_CONTEXT = 256  # on a GPU, up to here one masked call costs less than launching a kernel for each bucket


def rope_table(shape: Shape) -> Tensor:
    """Return cosines and signed sines, (2, context, 1, head_dim)."""
    rates = 1 / shape.rope_theta ** (torch.arange(0, shape.head_dim, 2).float() / shape.head_dim)
    rates = rates / rates.new_tensor(shape.rope_slowing)
    angles = torch.outer(torch.arange(shape.context).float(), rates)[:, None]
    cosines = angles.cos().repeat(1, 1, 2)
    sines = torch.cat([-angles.sin(), angles.sin()], dim=-1)
    return torch.stack([cosines, sines])


class Block(nn.Module):
    """The two halves on either side of attention treat each token alike, so each is compiled once for all blocks."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.attention_norm = nn.Parameter(torch.ones(shape.width))
        self.ffn_norm = nn.Parameter(torch.ones(shape.width))
        self.qkv = nn.Parameter(torch.empty((shape.heads + 2 * shape.kv_heads) * shape.head_dim, shape.width))
        self.out = nn.Parameter(torch.empty(shape.width, shape.query_width))
        self.gate_up = nn.Parameter(torch.empty(2 * shape.ffn, shape.width))
        self.down = nn.Parameter(torch.empty(shape.width, shape.ffn))
        if shape.family == "qwen2":
            self.qkv_bias = nn.Parameter(torch.zeros(len(self.qkv)))
        if shape.family == "qwen3":
            self.q_norm = nn.Parameter(torch.ones(shape.head_dim))
            self.k_norm = nn.Parameter(torch.ones(shape.head_dim))

    def product(self, x: Tensor, matrix: str, norm: Tensor | None = None) -> Tensor:
        """Pass `x` through the matrix of that name: after a `norm` if one is given, and for `down` after SwiGLU."""
        if norm is not None:
            return normed_product(x, norm, self.shape.norm_eps, getattr(self, matrix))
        if matrix == "down":
            return gated_product(x, self.down)
        return linear(x, getattr(self, matrix))

    def project(self, x: Tensor, rope: Tensor) -> Tensor:
        """Return queries, keys and values, with the first two rotated by their positions."""
        s = self.shape
        qkv = self.product(x, "qkv", self.attention_norm)
        if s.family == "qwen2":
            qkv = qkv + self.qkv_bias.to(qkv.dtype)
        qkv = qkv.view(*x.shape[:2], -1, s.head_dim)  # (windows, time, heads + 2 * kv_heads, head_dim)
        if s.family == "qwen3":
            qk, v = qkv.split_with_sizes([s.heads + s.kv_heads, s.kv_heads], dim=2)
            gains = torch.cat([self.q_norm.expand(s.heads, -1), self.k_norm.expand(s.kv_heads, -1)])
            qk = F.rms_norm(qk.float(), [s.head_dim], eps=s.norm_eps) * gains
            qkv = torch.cat([qk.to(v.dtype), v], dim=2)
        return rotate_queries_and_keys(qkv, rope, s.kv_heads)

    def mix(self, x: Tensor, attended: Tensor) -> Tensor:
        """Add the result of attention to `x`, and then that of the feed-forward part."""
        x = x + self.product(attended, "out")
        gate_up = self.product(x, "gate_up", self.ffn_norm)
        return x + self.product(gate_up, "down")

    def forward(self, x: Tensor, rope: Tensor, attend: Attend) -> Tensor:
        return self.mix(x, attend(self.project(x, rope), self.shape.heads))


def _compile_half(half: Callable[[Block, Tensor, Tensor], Tensor]) -> Callable[[Block, Tensor, Tensor], Tensor]:
    """Compile it for any number of rows, which is the second dimension of both tensors, and for no other sizes."""
    compiled = torch.compile(half, dynamic=False)

    def call(block: Block, x: Tensor, other: Tensor) -> Tensor:
        torch._dynamo.maybe_mark_dynamic(x, 1)
        torch._dynamo.maybe_mark_dynamic(other, 1)
        return compiled(block, x, other)

    return call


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
        self._draw_weights(seed, scaled)

    def _draw_weights(self, seed: int, scaled: bool) -> None:
        shape = self.shape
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

    def hidden(self, ids: Tensor, attends: Sequence[Attend] = (), position: int | Tensor = 0) -> Tensor:
        """Return (windows, time, width), with each block's way to attend.

        `position` is that of the first id, or a tensor with that of every id.
        """
        x = self.embed(ids)
        positions = slice(position, position + ids.shape[1]) if isinstance(position, int) else position
        rope = self.rope[:, positions]
        attends = attends or [attention.causal] * len(self.blocks)
        recompute = self.recompute and torch.is_grad_enabled()
        for block, attend in zip(self.blocks, attends, strict=True):
            x = checkpoint(block, x, rope, attend, use_reentrant=False) if recompute else block(x, rope, attend)
        return F.rms_norm(x, self.norm.shape, self.norm, self.shape.norm_eps)

    def logits(self, ids: Tensor, starts: np.ndarray | None = None) -> Tensor:
        """Return (windows, time, vocabulary); `starts` marks where documents begin, if a window holds several."""
        attends = [] if starts is None else [attention.packed(starts, ids.device)] * len(self.blocks)
        return linear(self.hidden(ids, attends), self.head).float()

    def _scored_hidden(self, batch: Batch) -> Tensor:
        """Return (targets, width): the last hidden state at each of the batch's positions that has a target."""
        device = self.embedding.device
        if device.type != "cpu" and batch.inputs.shape[1] <= _MASKED_CONTEXT:
            rows = own_rows(batch.inputs.size)
            attend = attention.masked(torch.from_numpy(batch.starts).to(device))
        else:
            rows = shared_rows(batch.inputs, batch.starts)
            attend = attention.packed(batch.starts, device, rows)
        ids = torch.from_numpy(batch.inputs.ravel()[rows.token_of]).to(device)
        positions = torch.from_numpy(positions_in_documents(batch.starts)[rows.token_of]).to(device)
        scored = torch.from_numpy(rows.row_of[batch.targets.ravel() != NO_TARGET]).to(device)
        hidden = self.hidden(ids[None], [attend] * len(self.blocks), positions)
        return hidden.flatten(0, 1).index_select(0, scored)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the loss to minimise and the cross-entropy alone, each summed over the batch's targets."""
        device = self.embedding.device
        weights = batch.weights if isinstance(batch, WeightedBatch) else np.ones(batch.targets.shape, np.float32)
        if device.type == "xla":  # a TPU compiles anew for every shape
            arrays = (batch.inputs, batch.targets.ravel(), batch.starts, weights.ravel())
            return self._fixed_shape_loss(*(torch.from_numpy(array).to(device) for array in arrays))
        is_scored = batch.targets != NO_TARGET
        targets = torch.from_numpy(batch.targets[is_scored]).to(device)
        target_weights = torch.from_numpy(weights[is_scored]).to(device)
        return head_loss(self._scored_hidden(batch), self.head, targets, self.head_rows, target_weights)

    def _fixed_shape_loss(self, ids: Tensor, targets: Tensor, starts: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the same under a plain mask and with all the logits at once, so no shape depends on the text."""
        hidden = self.hidden(ids, [attention.masked(starts)] * len(self.blocks))
        logits = F.linear(hidden, self.head).float().flatten(0, 1)
        entropies = F.cross_entropy(logits, targets, ignore_index=NO_TARGET, reduction="none")
        z_losses = torch.where(targets != NO_TARGET, logits.logsumexp(-1).square(), 0)
        return (weights * entropies + Z_LOSS * z_losses).sum(), entropies.sum().detach()

    def set_compiled(self, on: bool) -> None:
        """Fuse the element-wise work of the blocks. Compiling happens at the next call."""
        for block in self.blocks:
            for half in ("project", "mix"):
                function = getattr(Block, half)
                if on:
                    function = _compile_half(function)
                setattr(block, half, MethodType(function, block))


def llama_from_weights(shape: Shape, weights: Mapping[str, Tensor]) -> Llama:
    """Build a Llama around these tensors, without copying them or drawing first weights."""
    with torch.device("meta"):
        model = Llama(shape)
    model.load_state_dict(weights, assign=True)
    model.rope = rope_table(shape)
    return model
