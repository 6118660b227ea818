"""The GRU's shape, its first weights and its folder on disk. Both back ends read these, so nothing here loads torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from regdial.errors import UserError
from regdial.files import read_json, write_json
from regdial.gru.alphabet import DIALS, INPUTS, SYMBOLS
from regdial.settings import Settings

Weights = dict[str, np.ndarray]

MODEL_TYPE = "regdial-gru"
RELEASED = "0.1.0"  # a folder within the shipped model's, as a saved state fits only the weights that made it
NORM_EPS = 1e-5
EMBEDDING_DROPOUT = 0.10
LAYER_DROPOUT = 0.15
GRADIENT_CLAMP = 1000.0  # on each layer's output


@dataclass(frozen=True)
class GruShape:
    width: int
    layers: int = 3
    dials: bool = False

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.width, settings.layers, settings.turn_dials)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The symbols that it reads."""
        return INPUTS if self.dials else SYMBOLS

    @property
    def stored(self) -> dict[str, int]:
        """As a config and a checkpoint hold it. A model without dials has no such key."""
        return {key: value for key, value in asdict(self).items() if value}

    @property
    def parameters(self) -> int:
        """Each layer has two matrices and two biases for three gates, and a norm; embedding and head are apart."""
        per_layer = 6 * self.width**2 + 7 * self.width
        return self.layers * per_layer + (len(self.inputs) + len(SYMBOLS)) * self.width

    @property
    def tensors(self) -> dict[str, tuple[int, ...]]:
        """By torch's names. The rows of a cell's matrices and biases are the reset, update and new gates in turn."""
        width = self.width
        sizes: dict[str, tuple[int, ...]] = {}
        for layer in range(self.layers):
            sizes |= {f"cells.{layer}.weight_{side}_l0": (3 * width, width) for side in ("ih", "hh")}
            sizes |= {f"cells.{layer}.bias_{side}_l0": (3 * width,) for side in ("ih", "hh")}
            sizes[f"norms.{layer}"] = (width,)
        return {"embedding": (len(self.inputs), width), **sizes, "head": (len(SYMBOLS), width)}


def first_weights(shape: GruShape, seed: int) -> Weights:
    """As torch starts a GRU. The embedding has unit variance once it is scaled by the root of the width."""
    rng = np.random.RandomState(seed)
    bound = shape.width**-0.5
    weights = {name: rng.uniform(-bound, bound, size).astype(np.float32) for name, size in shape.tensors.items()}
    weights["embedding"] *= 3**0.5
    return weights | {f"norms.{layer}": np.ones(shape.width, np.float32) for layer in range(shape.layers)}


def save_gru(folder: Path, shape: GruShape, weights: Weights, half: bool = False) -> None:
    """With `half` the matrices are stored in fp16. Arithmetic is in fp32 either way."""
    dials = {"dials": DIALS} if shape.dials else {}
    write_json(folder / "config.json", {"model_type": MODEL_TYPE, **shape.stored, **dials, "symbols": shape.inputs})
    if half:
        weights = weights | {name: one.astype(np.float16) for name, one in weights.items() if one.ndim == 2}
    (folder / "model.safetensors").write_bytes(save(weights))


def load_gru(folder: Path) -> tuple[GruShape, Weights]:
    config = read_json(folder / "config.json")
    try:
        shape = GruShape(config["width"], config["layers"], bool(config.get("dials")))
        weights = load_file(folder / "model.safetensors")
        if {name: weight.shape for name, weight in weights.items()} != shape.tensors:
            raise KeyError("its weights are of another shape")
    except (OSError, KeyError, TypeError, SafetensorError) as error:
        raise UserError(f"{folder} is not a whole dialogue model ({error}); notebook 12 writes it again.") from None
    return shape, {name: weight.astype(np.float32) for name, weight in weights.items()}
