"""What the annotator cannot see: whether texts repeat themselves, resemble each other, copy, or read as English."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from regdial.dials.words import repeated_pairs, word_pairs
from regdial.errors import notice
from regdial.evaluation.metrics import Interval, resampled_ratios
from regdial.files import files_under
from regdial.placeholders import PLACEHOLDERS
from regdial.status import with_progress
from regdial.tokens.loader import ID_TYPES
from regdial.tokens.tokenizer import Tokenizer

COPY_TOKENS = 10  # a text copies if this many of its tokens in a row are in the training shards
_MOST_SEARCHED = 500_000_000  # tokens
_PLACEHOLDER = re.compile(f"(?:{'|'.join(map(re.escape, PLACEHOLDERS))}) ?")


def readable(text: str) -> str:
    """`text` without placeholders, which real and plain text have and steered text has not."""
    return _PLACEHOLDER.sub("", text).strip()


def repetition(text: str) -> float:
    """The share of a text's word pairs that repeat an earlier one."""
    return repeated_pairs(text) / max(len(word_pairs(text)), 1)


def pair_count(texts: Sequence[str]) -> int:
    return sum(len(word_pairs(text)) for text in texts)


def diversity(sets: Sequence[Sequence[str]], pairs: int) -> Interval:
    """The share of `pairs` word pairs that are distinct, within each set of texts.

    The share falls as more pairs are counted, so sets are comparable only at one count. A bootstrap would add
    duplicates of its own; the interval has the spread of random halves, which is the same.
    """
    random, by_text = np.random.RandomState(0), [[word_pairs(text) for text in texts] for texts in sets]

    def share(texts: list[list[tuple[str, str]]], count: int) -> float:
        return len(set([pair for row in random.permutation(len(texts)) for pair in texts[row]][:count])) / max(count, 1)

    mean = float(np.mean([share(texts, pairs) for texts in by_text for _ in range(10)]))
    halves = np.array([np.mean([share(texts, pairs // 2) for texts in by_text]) for _ in range(100)])
    low, high = np.clip(mean + np.percentile(halves - halves.mean(), [2.5, 97.5]), 0, 1).tolist()
    return {"mean": mean, "low": low, "high": high}


def _runs(ids: np.ndarray) -> np.ndarray:
    """A 64-bit hash of every run of `COPY_TOKENS` ids."""
    count = max(len(ids) - COPY_TOKENS + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(COPY_TOKENS):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + ids[offset : offset + count].astype(np.uint64)
    return hashes


def copied(texts: Sequence[str], tokenizer: Tokenizer, shards: Path) -> np.ndarray | None:
    """Whether each text copies from the training shards, of which the first 500M tokens are searched."""
    files = [file for file in files_under(shards) if file.suffix == ".bin" and not file.name.startswith("validation")]
    if not files:
        notice("Copying is left out: the training shards are not here.")
        return None
    runs = [_runs(np.array(ids, np.uint64)) for ids in tokenizer.encode_all(texts)]
    wanted = np.unique(np.concatenate([*runs, np.zeros(1, np.uint64)]))
    found, searched = np.zeros(len(wanted), bool), 0
    for file in sorted(files, key=lambda file: file.stem.split("_")[::-1]):  # the stages in turn
        ids = np.fromfile(file, ID_TYPES[tokenizer.id_bits])[: _MOST_SEARCHED - searched]
        for at in range(0, len(ids), 2**20):
            hashes = _runs(ids[at : at + 2**20 + COPY_TOKENS])
            places = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
            found[places[wanted[places] == hashes]] = True
        if (searched := searched + len(ids)) >= _MOST_SEARCHED:
            break
    return np.array([found[wanted.searchsorted(own)].any() for own in runs])


class Judge:
    """An outside language model. It has never seen our corpus, and it is fond of repetition."""

    def __init__(self, name: str, precision: str = "fp32") -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        device = "cuda" if torch.cuda.is_available() else "cpu"
        self._tokenizer = AutoTokenizer.from_pretrained(name)
        self._model = AutoModelForCausalLM.from_pretrained(name).eval()
        self._model.to(device, torch.bfloat16 if precision == "bf16" else torch.float32)

    @torch.inference_mode()
    def nats(self, texts: Sequence[str]) -> np.ndarray:
        """A row for each text: its nats as the start of a document, and its tokens."""
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}  # the cheat has few
        start, rows = self._tokenizer.eos_token_id, np.zeros((len(distinct), 2))
        encoded = [[start, *self._tokenizer.encode(text, add_special_tokens=False)[:128]] for text in distinct]
        order = sorted((row for row, ids in enumerate(encoded) if len(ids) > 1), key=lambda row: len(encoded[row]))
        for batch in with_progress([order[at : at + 12] for at in range(0, len(order), 12)], "the outside model reads"):
            longest = len(encoded[batch[-1]])
            ids = torch.tensor([encoded[row] + [-100] * (longest - len(encoded[row])) for row in batch])
            ids = ids.to(self._model.device)  # padded on the right, where causality hides it
            logits = self._model(ids[:, :-1].clamp(min=0), use_cache=False).logits.float()
            losses = F.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none").view(len(ids), -1)
            rows[batch] = torch.stack([losses.sum(1), (ids[:, 1:] >= 0).sum(1)], dim=1).cpu().numpy()
        return rows[[distinct[text] for text in texts]]


def open_judge(name: str, precision: str = "fp32") -> Judge | None:
    """The outside model `name`, or None, with a notice if it cannot be had."""
    try:
        return Judge(name, precision) if name else None
    except Exception as error:  # offline, the Hub's client raises its transport's own errors
        notice(f"Fluency is left out: {name} could not be loaded ({type(error).__name__}). Is this machine offline?")
        return None


def perplexities(nats: np.ndarray) -> np.ndarray:
    """Over the rows that `Judge.nats` gave, then over 2,000 resamples of them that are the same for equal counts."""
    return np.exp(resampled_ratios(*nats.T))
