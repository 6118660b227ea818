"""Symmetric rounding to 8 bits, for tensors and for arrays. Importing this does not load torch."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

INT8_MAX = 127
UINT8_ZERO = np.uint8(128)  # what stands for 0 among unsigned values


def quantise_tensor(x: "Tensor", dim: int = 1) -> tuple["Tensor", "Tensor"]:
    """Return int8 values, and what to multiply them by: one scale for each stretch along `dim`."""
    largest = x.abs().amax(dim, keepdim=True).float()
    scale = largest.clamp(min=1e-30) / INT8_MAX
    return (x / scale).round_().char(), scale  # `char` is torch's name for int8


def quantise_rows(matrix: np.ndarray, unsigned: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return int8 values, or uint8 ones around `UINT8_ZERO`, and what to multiply each row by."""
    largest = np.abs(matrix).max(1)
    scales = np.maximum(largest, 1e-20) / INT8_MAX
    values = np.rint(matrix / scales[:, None])
    if unsigned:
        return (values + UINT8_ZERO).astype(np.uint8), scales
    return values.astype(np.int8), scales
