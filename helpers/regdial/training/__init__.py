"""The one training loop, with its schedule, watchdog and checkpoints.

Muon updates the blocks' matrices, and AdamW the embeddings and norms. There are two recipes:

- The plain one has a `learning_rate` for each size, Newton-Schulz steps, and small random first weights. AdamW has
  three times Muon's rate, betas of 0.9 and 0.95, and a weight decay of 0.1.
- The scaled one has one `scaled_rate` for every width, Polar Express steps, and first weights that are scaled to the
  width, with zero outputs. AdamW has 32 / width times Muon's rate, or three times that with `warm_start`, and betas of
  0.8 and 0.99. The weight decay is 0.1, or 2 / (rate × steps) if that is less.

NorMuon is a variant of the scaled one, which `optimizers` describes.

Longer runs usually want a lower rate than the short ones of `benchmarks/rate_transfer.py`, so the profiles take a half
to a quarter of the best rate found there.
"""
