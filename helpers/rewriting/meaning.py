"""Whether a rewrite says what its source says: the same facts, and each text entails the other.

Entailment one way catches an added clause, the other way a dropped one, and both a lost negation or swapped roles. The
model that judges it has seen little slang, so it reads both texts in standard spelling.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..llama.downloading import download
from . import facts
from .edits import plain

ENTAILMENT_MODEL = "cross-encoder/nli-deberta-v3-xsmall"
_REVISION = "a150876415327c80daeff35ca6f68f5ed8cf5c24"
_FILES = ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
PASS_MARK = 0.6
_NAME_NATS = 2.0  # how much commoner a word must be with a capital than without, to count as a name
_REQUEST = re.compile(r"\b(?:can|could|would|will) (?:you|someone|anyone)\b", re.I)  # may become an order


class Finding(NamedTuple):
    """`score` runs from 0 to 1, and `fault` is empty if the rewrite passes."""

    score: float
    fault: str


class Entailment:
    """A small cross-encoder, trained by others on people's judgements (SNLI and MultiNLI)."""

    def __init__(self) -> None:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        folder = download(ENTAILMENT_MODEL, _REVISION, _FILES)
        self._tokenizer = AutoTokenizer.from_pretrained(folder, split_special_tokens=True)
        self._model = AutoModelForSequenceClassification.from_pretrained(folder).requires_grad_(False)
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._commonness = dict(json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"])

    def is_name(self, word: str) -> bool:
        """The tokenizer's own counts know that "Sarah" is seldom written "sarah", and "Please" often "please"."""
        capital, lower = (self._commonness.get(f"▁{form}", -20) for form in (word, word.lower()))
        return capital - lower > _NAME_NATS

    def both_ways(self, firsts: Sequence[str], seconds: Sequence[str]) -> np.ndarray:
        """(2, pairs): the chance that each first text entails its second, and the reverse."""
        inputs = self._tokenizer(
            [*firsts, *seconds], [*seconds, *firsts], padding=True, truncation=True, max_length=512, return_tensors="pt"
        )
        chances = self._model(**inputs.to(self._model.device)).logits.softmax(-1)
        return chances[:, self._model.config.label2id["entailment"]].cpu().numpy().reshape(2, -1)


def readable(text: str) -> str:
    """As the entailment model best reads it, with a word in place of each stand-in."""
    return re.sub(r"\{([a-z])\}", lambda at: at[1].upper(), plain(text))


class MeaningCheck:
    def __init__(self, entailment: Entailment) -> None:
        self._entailment, self.is_name = entailment, entailment.is_name

    def scores(self, sources: Sequence[str], rewrites: Sequence[str]) -> np.ndarray:
        """The lesser of the two chances of entailment, for each pair. Facts are not compared."""
        return self._entailment.both_ways([*map(readable, sources)], [*map(readable, rewrites)]).min(0)

    def veto(self, source: str, rewrite: str) -> str:
        """What rules out a rewrite before it is scored; empty if nothing. Both are in standard spelling."""
        if fact := facts.changed(source, rewrite, self.is_name):
            return f"changed {fact}"
        lost_question = "?" in source and "?" not in rewrite and not _REQUEST.search(source)
        return "turned a question into a statement" if lost_question else ""

    def judge(self, source: str, rewrites: Sequence[str]) -> list[Finding]:
        """Links and the like are stand-ins here. Rewrites that differ only in their marks are judged once."""
        original, plains = plain(source), [plain(rewrite) for rewrite in rewrites]
        found = {original: Finding(1.0, "")}
        for text in set(plains) - {original}:
            if fault := self.veto(original, text):
                found[text] = Finding(0.0, fault)
        if doubtful := sorted(set(plains) - set(found)):
            chances = self._entailment.both_ways([readable(original)] * len(doubtful), [*map(readable, doubtful)])
            for text, (forwards, backwards) in zip(doubtful, chances.T.tolist(), strict=True):
                found[text] = Finding(min(forwards, backwards), _fault(forwards, backwards))
        return [found[text] for text in plains]


def _fault(forwards: float, backwards: float) -> str:
    if forwards < PASS_MARK:
        return "said something else" if backwards < PASS_MARK else "added something"
    return "dropped something" if backwards < PASS_MARK else ""
