"""The GRU's shape, its first weights and its folder on disk. Both back ends read these, so nothing here loads torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from ..errors import UserError
from ..files import read_json, write_json
from ..run.settings import Settings
from .alphabet import SYMBOLS

Weights = dict[str, np.ndarray]

MODEL_TYPE = "regdial-gru"
NORM_EPS = 1e-5
EMBEDDING_DROPOUT, LAYER_DROPOUT = 0.10, 0.15
GRADIENT_CLAMP = 1000.0  # on each layer's output


@dataclass(frozen=True)
class GruShape:
    width: int
    layers: int = 3

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.width, settings.layers)

    @property
    def parameters(self) -> int:
        """Each layer has two matrices and two biases for three gates, and a norm; embedding and head are apart."""
        return self.layers * (6 * self.width**2 + 7 * self.width) + 2 * len(SYMBOLS) * self.width

    @property
    def tensors(self) -> dict[str, tuple[int, ...]]:
        """By torch's names. The rows of a cell's matrices and biases are the reset, update and new gates in turn."""
        width, sizes = self.width, dict[str, tuple[int, ...]]()
        for layer in range(self.layers):
            sizes |= {f"cells.{layer}.weight_{side}_l0": (3 * width, width) for side in ("ih", "hh")}
            sizes |= {f"cells.{layer}.bias_{side}_l0": (3 * width,) for side in ("ih", "hh")}
            sizes[f"norms.{layer}"] = (width,)
        return {"embedding": (len(SYMBOLS), width), **sizes, "head": (len(SYMBOLS), width)}


def first_weights(shape: GruShape, seed: int) -> Weights:
    """As torch starts a GRU. The embedding has unit variance once it is scaled by the root of the width."""
    random, bound = np.random.RandomState(seed), shape.width**-0.5
    weights = {name: random.uniform(-bound, bound, size).astype(np.float32) for name, size in shape.tensors.items()}
    weights["embedding"] *= 3**0.5
    return weights | {f"norms.{layer}": np.ones(shape.width, np.float32) for layer in range(shape.layers)}


def save_gru(folder: Path, shape: GruShape, weights: Weights) -> None:
    write_json(folder / "config.json", {"model_type": MODEL_TYPE, **asdict(shape), "symbols": SYMBOLS})
    (folder / "model.safetensors").write_bytes(save(weights))


def is_gru(folder: Path) -> bool:
    return MODEL_TYPE.encode() in (folder / "config.json").read_bytes()


def load_gru(folder: Path) -> tuple[GruShape, Weights]:
    config = read_json(folder / "config.json")
    try:
        shape, weights = GruShape(config["width"], config["layers"]), load_file(folder / "model.safetensors")
        if {name: weight.shape for name, weight in weights.items()} != shape.tensors:
            raise KeyError("its weights are of another shape")
    except (OSError, KeyError, TypeError, SafetensorError) as error:
        raise UserError(f"{folder} is not a whole dialogue model ({error}); notebook 12 writes it again.") from None
    return shape, {name: weight.astype(np.float32) for name, weight in weights.items()}
