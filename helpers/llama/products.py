"""`x @ weight.T` by the quickest way that torch has for it. Only inference on a CPU has a choice.

On AMD cores oneDNN is over twice as fast as the default, MKL. On Intel's, MKL wins, and by more if the weight is laid
out for it beforehand. That copy doubles the weights' memory, and is made only for a batch that is being written.
"""

import platform
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

_FEWEST_ROWS = 8  # below this the time goes into reading the weight, however it is laid out
_laid_out = WeakIdKeyDictionary()


@cache
def _library() -> str:
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()):
        return ""
    info = Path("/proc/cpuinfo")
    return "mkl" if "GenuineIntel" in (info.read_text("utf-8") if info.exists() else platform.processor()) else "onednn"


def linear(x: Tensor, weight: Tensor) -> Tensor:
    library = _library() if torch.is_inference_mode_enabled() and x.is_cpu else ""
    if library == "onednn":
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, None, "none", [], "")
    if library == "mkl" and x.shape[1] == 1 and (rows := x.shape[0]) >= _FEWEST_ROWS:
        made_for = (rows, weight.data_ptr(), weight._version)
        if (kept := _laid_out.get(weight)) is None or kept[0] != made_for:
            kept = _laid_out[weight] = made_for, torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        return torch.ops.mkl._mkl_linear.default(x, kept[1], weight, None, rows)
    return F.linear(x, weight)
