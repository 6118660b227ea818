"""A model's weights as NumPy arrays, one at a time, with an adapter's corrections added."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from regdial.errors import UserError
from regdial.llama.config import Shape, read_shape, weight_layout


def weight_reader(folder: Path, adapter: Path | None = None) -> Callable[[str], np.ndarray]:
    """A function from our name for a tensor to its value in fp32."""
    import ml_dtypes  # noqa: F401  (it teaches NumPy bf16; training reads no weights this way, and goes without it)

    shape = read_shape(folder)
    layout = weight_layout(shape)
    try:
        files = [safe_open(file, "numpy") for file in folder.glob("model*.safetensors")]
        file_of = {name: file for file in files for name in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise UserError(f"{folder} is not a whole model ({error}); fetch it again.") from None
    if missing := [part for parts in layout.values() for part in parts if part not in file_of]:
        raise UserError(f"{folder} is not a whole model (it has no {missing[0]}); fetch it again.")
    corrections = read_adapter(adapter, shape) if adapter else {}

    def weight(name: str) -> np.ndarray:
        value = np.concatenate([file_of[part].get_tensor(part) for part in layout[name]], dtype=np.float32)
        if name not in corrections:
            return value
        widen, narrow = corrections[name]
        return value + widen @ narrow

    return weight


def read_adapter(path: Path, shape: Shape) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each matrix of the adapted blocks, the two whose product corrects it. The lowest blocks may have none."""
    try:
        return _pair_up(load_file(path), shape)
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read the adapter {path} ({error}); fetch it, or train it, again.") from None
    except KeyError as error:
        raise UserError(f"the adapter {path} does not fit this model at {error}; use it with its own base.") from None


def _pair_up(stored: dict[str, np.ndarray], shape: Shape) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """A `KeyError` names a tensor that is missing, of the wrong shape or left over."""
    layout = weight_layout(shape)
    inputs_of = {"qkv": shape.width, "out": shape.query_width, "gate_up": shape.width, "down": shape.ffn}
    adapted_layers = [layer for layer in range(shape.layers) if f"blocks.{layer}.widen.qkv" in stored]
    pairs = {}
    for layer in range(min(adapted_layers, default=0), shape.layers):
        for matrix, inputs in inputs_of.items():
            name = f"blocks.{layer}.{matrix}"
            widen = stored.pop(f"blocks.{layer}.widen.{matrix}")
            narrow = stored.pop(f"blocks.{layer}.narrow.{matrix}")
            outputs = sum(layout[name].values())
            rank = len(narrow)
            if widen.shape != (outputs, rank) or narrow.shape != (rank, inputs):
                raise KeyError(name)
            pairs[name] = (widen.astype(np.float32), narrow.astype(np.float32))
    if stored:
        raise KeyError(min(stored))
    return pairs
