"""First embeddings from counted pairs of tokens.

A model spends its first few million tokens learning which tokens resemble each other. Counting neighbours finds much of
that in seconds. It helps a short run; a long one would get there by itself.
"""

import numpy as np
import torch
from torch import Tensor

from regdial.llama.config import Shape
from regdial.tokens.loader import NO_TARGET, Loader

COUNTED_TOKENS = 4_000_000
_SIZE = 0.1  # the embeddings' standard deviation


def _count_pairs(loader: Loader, stage: str, vocab_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the first token, the second token and the count of each pair of neighbours."""
    cursor = dict(loader.cursor)
    batch = loader.take(stage, min(loader.windows[stage], COUNTED_TOKENS // loader.context))
    loader.cursor = cursor
    codes = batch.inputs * vocab_size + batch.targets
    pairs, counts = np.unique(codes[batch.targets != NO_TARGET], return_counts=True)
    first, second = np.divmod(pairs, vocab_size)
    return first, second, counts


def _normalise(vectors: Tensor) -> None:
    """Centre the vectors, even out their lengths, and give their entries a standard deviation of 1."""
    vectors -= vectors.mean(0)
    lengths = vectors.norm(dim=1, keepdim=True)
    vectors /= lengths + 0.3 * lengths.median() + 1e-9
    vectors /= vectors.std() + 1e-9


def token_vectors(loader: Loader, stage: str, shape: Shape, seed: int) -> Tensor:
    """Return (vocabulary, width) from the next windows of `stage`. The loader stays where it was."""
    size = shape.vocab_size
    first, second, counts = _count_pairs(loader, stage, size)
    times_first = np.bincount(first, counts, size)
    times_second = np.bincount(second, counts, size)
    by_chance = times_first[first] * times_second[second] / counts.sum()
    association = torch.from_numpy(np.log1p(counts / (by_chance + 0.5))).float()
    places = torch.from_numpy(np.stack([first, second]))
    with torch.sparse.check_sparse_tensor_invariants(enable=False):  # torch 2.11 warns if this is left unsaid
        table = torch.sparse_coo_tensor(places, association, (size, size))

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        left, singular_values, right = torch.svd_lowrank(table, q=min(shape.width // 2, size), niter=2)
        noise = torch.randn(shape.width, 2 * len(singular_values))
    vectors = torch.cat([left, right], dim=1) * singular_values.sqrt().repeat(2)  # what follows it, and precedes it
    _normalise(vectors)

    log_frequency = torch.from_numpy(np.log1p(times_second))
    vectors[:, 0] = 2 * (log_frequency - log_frequency.mean())  # a tied head has no bias, so this stands in for one
    rotation = torch.linalg.qr(noise).Q.T  # so that no coordinate is special
    vectors = vectors @ rotation

    # A level token is never a target and leads to none, so counting would give them all one vector.
    uncounted = torch.from_numpy(times_first + times_second == 0)
    vectors[uncounted] += torch.randn(int(uncounted.sum()), shape.width, generator=torch.Generator().manual_seed(seed))
    return _SIZE * vectors
