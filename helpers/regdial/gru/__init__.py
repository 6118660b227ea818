"""The dialogue track: a character-level GRU with its data, recipe and back ends.

Conversations are dealt to the lanes in turn. A window starts from the state that the last one left, and a checkpoint
holds that state, so a resume in mid-epoch is exact.

The recipe is NAdam with decoupled weight decay of 0.01 on matrices, clipping at 2.5, each layer's output gradient
clamped at 1,000, and rows capped at 8 in the embedding and 3 in the head. Labels are smoothed by 0.10 unless
`unsmoothed` is set. A CPU trains in fp32 and a GPU in mixed precision, where the clamp acts on true gradients and an
overflow is a skipped step. Evaluation is always in fp32.
"""
