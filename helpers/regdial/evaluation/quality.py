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
_CHUNK = 2**20  # tokens that are hashed at once
_JUDGED_TOKENS = 128  # of each text
_JUDGE_BATCH = 12
_PADDING = -100  # the target that cross-entropy ignores
_PLACEHOLDER = re.compile(f"(?:{'|'.join(map(re.escape, PLACEHOLDERS))}) ?")


def strip_placeholders(text: str) -> str:
    """Real and plain text have placeholders and steered text has none, so they would skew a comparison."""
    return _PLACEHOLDER.sub("", text).strip()


def repetition(text: str) -> float:
    """Return the share of a text's word pairs that repeat an earlier one."""
    return repeated_pairs(text) / max(len(word_pairs(text)), 1)


def count_pairs(texts: Sequence[str]) -> int:
    return sum(len(word_pairs(text)) for text in texts)


def diversity(sets: Sequence[Sequence[str]], pairs: int) -> Interval:
    """Return the share of `pairs` word pairs that are distinct, within each set of texts.

    The share falls as more pairs are counted, so sets are comparable only at one count. A bootstrap would add
    duplicates of its own; the interval has the spread of random halves, which is the same.
    """
    rng = np.random.RandomState(0)
    by_text = [[word_pairs(text) for text in texts] for texts in sets]

    def distinct_share(texts: list[list[tuple[str, str]]], count: int) -> float:
        shuffled = [pair for row in rng.permutation(len(texts)) for pair in texts[row]]
        return len(set(shuffled[:count])) / max(count, 1)

    mean = float(np.mean([distinct_share(texts, pairs) for texts in by_text for _ in range(10)]))
    halves = np.array([np.mean([distinct_share(texts, pairs // 2) for texts in by_text]) for _ in range(100)])
    low, high = np.clip(mean + np.percentile(halves - halves.mean(), [2.5, 97.5]), 0, 1).tolist()
    return {"mean": mean, "low": low, "high": high}


def _hash_runs(ids: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of every run of `COPY_TOKENS` ids."""
    count = max(len(ids) - COPY_TOKENS + 1, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(COPY_TOKENS):
        hashes = hashes * np.uint64(0x9E3779B97F4A7C15) + ids[offset : offset + count].astype(np.uint64)
    return hashes


def _search_shards(wanted: np.ndarray, files: Sequence[Path], id_bits: int) -> np.ndarray:
    """Return which of the sorted hashes `wanted` occur in the shards."""
    found = np.zeros(len(wanted), bool)
    tokens_left = _MOST_SEARCHED
    for file in sorted(files, key=lambda file: file.stem.split("_")[::-1]):  # the stages in turn
        ids = np.fromfile(file, ID_TYPES[id_bits])[:tokens_left]
        for at in range(0, len(ids), _CHUNK):
            hashes = _hash_runs(ids[at : at + _CHUNK + COPY_TOKENS])
            places = wanted.searchsorted(hashes).clip(max=len(wanted) - 1)
            found[places[wanted[places] == hashes]] = True
        tokens_left -= len(ids)
        if not tokens_left:
            break
    return found


def find_copies(texts: Sequence[str], tokenizer: Tokenizer, shards: Path) -> np.ndarray | None:
    """Return whether each text copies from the training shards, of which the first 500M tokens are searched."""
    files = [file for file in files_under(shards) if file.suffix == ".bin" and not file.name.startswith("validation")]
    if not files:
        notice("Copying is left out: the training shards are not here.")
        return None
    by_text = [_hash_runs(np.array(ids, np.uint64)) for ids in tokenizer.encode_all(texts)]
    wanted = np.unique(np.concatenate([*by_text, np.zeros(1, np.uint64)]))  # the zero keeps it from being empty
    found = _search_shards(wanted, files, tokenizer.id_bits)
    return np.array([found[wanted.searchsorted(hashes)].any() for hashes in by_text])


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

    def nats(self, texts: Sequence[str]) -> np.ndarray:
        """Return a row for each text: its nats as the start of a document, and its count of tokens."""
        row_of = {text: row for row, text in enumerate(dict.fromkeys(texts))}  # the cheat has few distinct texts
        encoded = [self._encode(text) for text in row_of]
        not_empty = [row for row, ids in enumerate(encoded) if len(ids) > 1]
        by_length = sorted(not_empty, key=lambda row: len(encoded[row]))
        batches = [by_length[at : at + _JUDGE_BATCH] for at in range(0, len(by_length), _JUDGE_BATCH)]
        results = np.zeros((len(row_of), 2))
        for batch in with_progress(batches, "the outside model reads"):
            results[batch] = self._score_batch([encoded[row] for row in batch])
        return results[[row_of[text] for text in texts]]

    def _encode(self, text: str) -> list[int]:
        ids = self._tokenizer.encode(text, add_special_tokens=False)
        return [self._tokenizer.eos_token_id, *ids[:_JUDGED_TOKENS]]

    @torch.inference_mode()
    def _score_batch(self, rows: list[list[int]]) -> np.ndarray:
        longest = max(map(len, rows))
        padded = [row + [_PADDING] * (longest - len(row)) for row in rows]  # on the right, where causality hides it
        ids = torch.tensor(padded, device=self._model.device)
        targets = ids[:, 1:]
        logits = self._model(ids[:, :-1].clamp(min=0), use_cache=False).logits.float()
        losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none").view(len(ids), -1)
        counts = (targets != _PADDING).sum(1)
        return torch.stack([losses.sum(1), counts], dim=1).cpu().numpy()


def open_judge(name: str, precision: str = "fp32") -> Judge | None:
    """Load the outside model `name`, or return None, with a notice if it cannot be had."""
    try:
        return Judge(name, precision) if name else None
    except Exception as error:  # offline, the Hub's client raises its transport's own errors
        notice(f"Fluency is left out: {name} could not be loaded ({type(error).__name__}). Is this machine offline?")
        return None


def perplexities(nats: np.ndarray) -> np.ndarray:
    """Return the perplexity of the rows that `Judge.nats` gave, and then that of each resample of them."""
    totals, tokens = nats.T
    return np.exp(resampled_ratios(totals, tokens))
