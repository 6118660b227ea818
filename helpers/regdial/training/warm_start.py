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


def token_vectors(loader: Loader, stage: str, shape: Shape, seed: int) -> Tensor:
    """(vocabulary, width), from the next windows of `stage`. The loader stays where it was."""
    cursor = dict(loader.cursor)
    batch = loader.take(stage, min(loader.windows[stage], COUNTED_TOKENS // loader.context))
    loader.cursor, size = cursor, shape.vocab_size
    pairs, counts = np.unique((batch.inputs * size + batch.targets)[batch.targets != NO_TARGET], return_counts=True)
    first, second = np.divmod(pairs, size)
    leads, follows = np.bincount(first, counts, size), np.bincount(second, counts, size)
    surprise = np.log1p(counts / (leads[first] * follows[second] / counts.sum() + 0.5))  # how far above chance
    places, values = torch.from_numpy(np.stack([first, second])), torch.from_numpy(surprise).float()
    table = torch.sparse_coo_tensor(places, values, (size, size), check_invariants=False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        before, strength, after = torch.svd_lowrank(table, q=min(shape.width // 2, size), niter=2)
        turn = torch.linalg.qr(torch.randn(shape.width, 2 * len(strength))).Q.T  # so that no coordinate is special
    vectors = torch.cat([before, after], dim=1) * strength.sqrt().repeat(2)  # what follows it, and what precedes it
    vectors -= vectors.mean(0)
    lengths = vectors.norm(dim=1, keepdim=True)
    vectors /= lengths + 0.3 * lengths.median() + 1e-9
    vectors /= vectors.std() + 1e-9
    commonness = torch.from_numpy(np.log1p(follows))
    vectors[:, 0] = 2 * (commonness - commonness.mean())  # a tied head has no bias, so one direction stands in for it
    vectors = vectors @ turn
    # A level token is never a target and leads to none, so counting would give them all one vector.
    uncounted = torch.from_numpy(leads + follows == 0)
    vectors[uncounted] += torch.randn(int(uncounted.sum()), shape.width, generator=torch.Generator().manual_seed(seed))
    return _SIZE * vectors
