"""The entailment model, a small DeBERTa that others trained on people's judgements (SNLI and MultiNLI).

It runs in NumPy, straight from its published weights, as importing torch takes longer than a whole rewrite.
"""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
from safetensors import safe_open

from regdial.decoding.decoder import log_softmax
from regdial.model_lookup import download

ENTAILMENT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
_REVISION = "a150876415327c80daeff35ca6f68f5ed8cf5c24"
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
_WORDS = "deberta.embeddings.word_embeddings.weight"  # two thirds of the file, and so read a row at a time
_PAIRS_AT_ONCE = 16
_NAME_NATS = 2.0  # how much commoner a word must be with a capital than without, to count as a name


class Deberta:
    """DeBERTa v3 as a classifier (He et al. 2021). Attention adds a term for each side's view of their distance."""

    def __init__(self, folder: Path) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        self._file = safe_open(folder / "model.safetensors", "numpy")
        names = [name for name in self._file.offset_keys() if name != _WORDS]
        self._weights = {name.removeprefix("deberta."): self._file.get_tensor(name) for name in names}
        self._distances = self._norm(self._weights["encoder.rel_embeddings.weight"], "encoder")

    def _dense(self, x: np.ndarray, name: str) -> np.ndarray:
        rows = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        rows += self._weights[f"{name}.bias"]
        return rows.reshape(*x.shape[:-1], -1)

    def _norm(self, x: np.ndarray, name: str) -> np.ndarray:
        x = x - x.mean(-1, keepdims=True)
        x /= np.sqrt((x * x).mean(-1, keepdims=True) + self.config["layer_norm_eps"])
        return x * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]

    def _heads(self, x: np.ndarray, name: str) -> np.ndarray:
        return self._dense(x, name).reshape(*x.shape[:-1], self.config["num_attention_heads"], -1).swapaxes(-2, -3)

    def _buckets(self, length: int) -> np.ndarray:
        """The row of the table of distances for each query and key. Far distances share rows, on a log scale."""
        span = self.config["position_buckets"]
        near = span // 2
        longest = self.config["max_position_embeddings"]
        apart = np.subtract.outer(np.arange(length), np.arange(length))
        log_distance = np.log(np.maximum(abs(apart), near) / near) / math.log((longest - 1) / near)
        far = np.ceil(log_distance * (near - 1)) + near
        signed = np.where(abs(apart) <= near, apart, far * np.sign(apart))
        return (signed.astype(int) + span).clip(0, 2 * span - 1)

    def _embed(self, ids: np.ndarray) -> np.ndarray:
        distinct_ids, places = np.unique(ids, return_inverse=True)
        table = self._file.get_slice(_WORDS)
        rows = np.concatenate([table[id_ : id_ + 1] for id_ in distinct_ids.tolist()])
        return self._norm(rows, "embeddings")[places.reshape(ids.shape)]

    def _attend(
        self, x: np.ndarray, block: str, distances: np.ndarray, buckets: np.ndarray, padding: np.ndarray
    ) -> np.ndarray:
        query, key, value = (f"{block}.attention.self.{part}_proj" for part in ("query", "key", "value"))
        queries = self._heads(x, query)
        keys = self._heads(x, key)
        places = np.arange(x.shape[1])
        scores = queries @ keys.swapaxes(-1, -2) + padding
        scores += (queries @ self._heads(distances, key).swapaxes(-1, -2))[..., places[:, None], buckets]
        scores += (keys @ self._heads(distances, query).swapaxes(-1, -2))[..., places, buckets]
        weights = np.exp((scores - scores.max(-1, keepdims=True)) / math.sqrt(3 * keys.shape[-1]))
        attended = weights @ self._heads(x, value) / weights.sum(-1, keepdims=True)
        return attended.swapaxes(1, 2).reshape(x.shape)

    def logits(self, ids: np.ndarray, real: np.ndarray) -> np.ndarray:
        """For rows of ids, which are padding where they are not `real`."""
        length = ids.shape[1]
        used_buckets, buckets = np.unique(self._buckets(length), return_inverse=True)
        buckets = buckets.reshape(length, length)
        distances = self._distances[used_buckets]
        padding = np.where(real, 0, -np.inf).astype(np.float32)[:, None, None]
        x = self._embed(ids)
        for layer in range(self.config["num_hidden_layers"]):
            block = f"encoder.layer.{layer}"
            attended = self._attend(x, block, distances, buckets, padding)
            x = self._norm(x + self._dense(attended, f"{block}.attention.output.dense"), f"{block}.attention.output")
            wide = _gelu(self._dense(x, f"{block}.intermediate.dense"))
            x = self._norm(x + self._dense(wide, f"{block}.output.dense"), f"{block}.output")
        return self._dense(_gelu(self._dense(x[:, 0], "pooler.dense")), "classifier")


def _gelu(x: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr  # slow to import, and safe edits alone never get here

    return x * ndtr(x)


def entailment_folder() -> Path:
    """Downloaded on first use."""
    return download(ENTAILMENT_MODEL, _REVISION, _FILES)


class Entailment:
    def __init__(self) -> None:
        self.folder = entailment_folder()
        self._model = Deberta(self.folder)
        stored = (self.folder / "tokenizer.json").read_text("utf-8")
        self._tokenizer = tokenizers.Tokenizer.from_str(stored)
        self._tokenizer.encode_special_tokens = True  # a typed [SEP] stays text
        self._tokenizer.enable_padding()
        self._tokenizer.enable_truncation(self._model.config["max_position_embeddings"])
        self._commonness = dict(json.loads(stored)["model"]["vocab"])

    def is_name(self, word: str) -> bool:
        """The tokenizer's own counts know that "Sarah" is seldom written "sarah", and "Please" often "please"."""
        capital, lower = (self._commonness.get(f"▁{form}", -20) for form in (word, word.lower()))
        return capital - lower > _NAME_NATS

    def both_ways(self, firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        """(2, pairs): the chance that each first text entails its second, and the reverse."""
        pairs = list(zip([*firsts, *seconds], [*seconds, *firsts], strict=True))
        by_length = np.argsort([len(premise) + len(hypothesis) for premise, hypothesis in pairs])  # for less padding
        chances = np.zeros(len(pairs))
        for first in range(0, len(pairs), _PAIRS_AT_ONCE):
            batch = by_length[first : first + _PAIRS_AT_ONCE]
            encoded = self._tokenizer.encode_batch([pairs[at] for at in batch])
            ids = np.array([one.ids for one in encoded])
            logits = self._model.logits(ids, np.array([one.attention_mask for one in encoded]))
            chances[batch] = np.exp(log_softmax(logits))[:, self._model.config["label2id"]["entailment"]]
        return chances.reshape(2, -1)
