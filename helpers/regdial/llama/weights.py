"""A model's weights as NumPy arrays, one at a time, with an adapter's corrections added."""

from collections.abc import Callable
from itertools import product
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
        homes = {name: file for file in files for name in file.offset_keys()}
    except (OSError, SafetensorError) as error:
        raise UserError(f"{folder} is not a whole model ({error}); fetch it again.") from None
    if missing := [part for parts in layout.values() for part in parts if part not in homes]:
        raise UserError(f"{folder} is not a whole model (it has no {missing[0]}); fetch it again.")
    learned = read_adapter(adapter, shape) if adapter else {}

    def weight(name: str) -> np.ndarray:
        value = np.concatenate([homes[part].get_tensor(part) for part in layout[name]], dtype=np.float32)
        return value + np.matmul(*learned[name]) if name in learned else value

    return weight


def read_adapter(path: Path, shape: Shape) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each matrix of the adapted blocks, the two whose product corrects it. The lowest blocks may have none."""
    layout = weight_layout(shape)
    pairs = {}
    columns = {"qkv": shape.width, "out": shape.query_width, "gate_up": shape.width, "down": shape.ffn}
    try:
        stored = load_file(path)
        first_layer = next((layer for layer in range(shape.layers) if f"blocks.{layer}.widen.qkv" in stored), 0)
        for layer, (matrix, inputs) in product(range(first_layer, shape.layers), columns.items()):
            widen, narrow = (stored.pop(f"blocks.{layer}.{side}.{matrix}") for side in ("widen", "narrow"))
            name = f"blocks.{layer}.{matrix}"
            if widen.shape != (sum(layout[name].values()), len(narrow)) or narrow.shape[1:] != (inputs,):
                raise KeyError(name)
            pairs[name] = widen.astype(np.float32), narrow.astype(np.float32)
        if stored:
            raise KeyError(min(stored))
    except (OSError, SafetensorError) as error:
        raise UserError(f"cannot read the adapter {path} ({error}); fetch it, or train it, again.") from None
    except KeyError as error:
        raise UserError(f"the adapter {path} does not fit this model at {error}; use it with its own base.") from None
    return pairs
