"""Checks that a falling loss curve cannot give. Notebook 05 shows them, and the tests run them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from regdial.llama import attention
from regdial.llama.config import Shape
from regdial.llama.fused import rotate
from regdial.llama.model import Llama, rope_table
from regdial.tokens.loader import Batch
from regdial.tokens.tokenizer import Tokenizer


def _normal(*size: int) -> Tensor:
    return torch.randn(*size, generator=torch.Generator().manual_seed(0))


def count_parameters(shape: Shape) -> int:
    """Build the model without memory, and count what is in it."""
    with torch.device("meta"):
        return sum(weight.numel() for weight in Llama(shape).parameters())


@torch.no_grad()
def untrained_loss(model: Llama) -> float:
    """Return the cross-entropy of one window of random ids."""
    ids = np.random.RandomState(0).randint(model.shape.vocab_size, size=(1, model.shape.context + 1))
    batch = Batch(ids[:, :-1], ids[:, 1:], np.arange(model.shape.context)[None] == 0)
    return model(batch)[1].item() / batch.target_count


@torch.no_grad()
def influence(model: Llama, lengths: list[int]) -> np.ndarray:
    """Pack documents of these lengths; entry [i, j] is how far changing token j moves the logits at i."""
    starts = np.concatenate([np.arange(length) == 0 for length in lengths])[None]
    ids = torch.arange(starts.size)[None]
    before = model.logits(ids, starts)
    moved = []
    for position in range(starts.size):
        changed = ids.clone()
        changed[0, position] += 100
        difference = model.logits(changed, starts) - before
        moved.append(difference[0].abs().amax(-1))
    return torch.stack(moved, dim=1).numpy()


def rope_gap(shape: Shape) -> float:
    """Return the largest difference from RoPE done another way: as complex numbers, in double precision."""
    x = _normal(shape.context, 1, shape.head_dim)
    half = shape.head_dim // 2
    rates = shape.rope_theta ** (-np.arange(half) / half)
    angles = np.arange(shape.context)[:, None, None] * rates / shape.rope_slowing
    turned = (x[..., :half].numpy() + 1j * x[..., half:].numpy()) * np.exp(1j * angles)
    expected = np.concatenate([turned.real, turned.imag], -1)
    ours = rotate(x, rope_table(shape)).numpy()
    return float(np.abs(ours - expected).max())


def grouping_gap(shape: Shape) -> float:
    """Return the largest difference from attention done head by head, each with its group's key and value."""
    qkv = _normal(1, 12, shape.heads + 2 * shape.kv_heads, shape.head_dim)
    q, k, v = qkv[0].transpose(0, 1).split([shape.heads, shape.kv_heads, shape.kv_heads])
    future = torch.full((12, 12), -torch.inf).triu(1)
    heads = []
    for head in range(shape.heads):
        group = head // (shape.heads // shape.kv_heads)
        scores = q[head] @ k[group].T / shape.head_dim**0.5 + future
        heads.append(scores.softmax(-1) @ v[group])
    ours = attention.causal(qkv, shape.heads)[0]
    return (ours - torch.cat(heads, dim=-1)).abs().max().item()


def learn_cycle(shift_twice: bool = False) -> dict[str, Any]:
    """Train a tiny model on a repeating cycle, through the real batching and loss, then ask it for the next symbol."""
    tokenizer = Tokenizer.train([], vocab_size=300)
    cycle = np.array(tokenizer.encode("abcdefg"))
    places = (np.arange(7)[:, None] + np.arange(15)) % 7  # a window that begins at each letter
    batch = Batch.of(cycle[places], tokenizer)
    if shift_twice:  # what happens when the loader and the loss each do it
        batch = replace(batch, targets=np.roll(batch.targets, -1, axis=1))
    model = Llama(Shape(tokenizer.size, context=16, width=32, layers=1, heads=2, kv_heads=1, ffn=64))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    losses = []
    for _ in range(60):
        loss, entropy = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(entropy.item() / batch.target_count)
    predicted = model.logits(torch.tensor(cycle)[None])[0].argmax(-1).numpy()
    return {"losses": losses, "accuracy": float((predicted == np.roll(cycle, -1)).mean())}
