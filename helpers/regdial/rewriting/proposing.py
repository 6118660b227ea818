"""Candidates for a rewrite, from a base model with the rewriting adapter."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from regdial.decoding.decoder import Decoder, log_softmax
from regdial.decoding.sampling import Sampling, draw
from regdial.dials.register import Register
from regdial.llama.foreign import ForeignTokenizer
from regdial.rewriting.prompts import request_ids, source_ids, text_ids

# Nats added to each token of the source that a sample has not used yet. The samples range from free to cautious.
_COPY_NATS = np.array([0, 1, 2, 0, 0, 0, 0.5, 0.5, 0.5, 1, 1, 1, 1.5, 1.5, 2, 2], np.float32)
_GREEDY = 3  # the first samples take the likeliest token
_RETRY_NATS = 1.5
_FACT_NATS = 1.5  # more for a digit, a currency sign or a stand-in
_SAMPLING = Sampling(temperature=0.7, top_k=20, top_p=0.9)


class Candidate(NamedTuple):
    text: str
    doubt: float  # its writer's surprise at it, in nats a token; 0 if that is not known


class Proposer(Protocol):
    word_risk: float  # how far to distrust its changes of rare words; the shipped adapter's is 1

    def propose(self, text: str, aim: Register, random: np.random.Generator, advice: str) -> list[Candidate]:
        """Rewrites of one line, with every dial of `aim` set. On a second try, `advice` says what went wrong."""

    def recall(self, text: str, levels: Register, rewrites: Sequence[str]) -> list[float]:
        """How hard it is to get `text`, which has `levels`, back from each rewrite, in nats; 0 if that is not known."""


class AdapterProposer:
    word_risk = 1.0

    def __init__(self, decoder: Decoder, base: Path) -> None:
        self._decoder, self._tokenizer = decoder, ForeignTokenizer(base)
        pieces = [self._tokenizer.decode([id_]) for id_ in range(self._tokenizer.size)]
        self._copied_only = [id_ for id_, piece in enumerate(pieces) if re.search(r"[\d{}@#`<>_\n\r\t]", piece)]
        self._copied_only += [*self._tokenizer.ids.values(), *range(len(pieces), decoder.vocab_size)]
        self._facts = {id_ for id_, piece in enumerate(pieces) if re.search(r"[\d{$€£]", piece)}
        self._words = {id_ for id_, piece in enumerate(pieces) if re.search(r"[\w{}]", piece)}
        self._partial = [id_ for id_, piece in enumerate(pieces) if "\ufffd" in piece]

    def _prompt(self, text: str, register: Register) -> list[int]:
        return source_ids(self._tokenizer, text) + request_ids(self._tokenizer, register)

    def propose(self, text: str, aim: Register, random: np.random.Generator, advice: str) -> list[Candidate]:
        """Marks of markup can only be copied from `text`, and digits only as often as they are there."""
        tokenizer, own, count = self._tokenizer, text_ids(self._tokenizer, text), len(_COPY_NATS)
        ids_of_source, uses = np.unique(own, return_counts=True)
        is_fact, is_word = (np.isin(ids_of_source, list(kind)) for kind in (self._facts, self._words))
        bonus = np.outer(_COPY_NATS + _RETRY_NATS * bool(advice), is_word) + _FACT_NATS * is_fact
        spent, owed = np.where(is_fact, -np.inf, 0), np.tile(uses, (count, 1))
        banned = np.zeros(self._decoder.vocab_size, np.float32)
        banned[self._copied_only], banned[[*own, tokenizer.end]] = -np.inf, 0
        rows = self._decoder.start([self._prompt(text, aim)], 24 + len(own) * 3 // 2)
        written: list[list[int]] = [[] for _ in range(count)]
        nats, going, row_of, ended = np.zeros(count), np.arange(count), np.zeros(count, int), {}
        for _ in range(rows.room - 1):
            chances = log_softmax(rows.logits())[row_of]
            scores = chances + banned
            scores[:, ids_of_source] += np.where(owed[going] > 0, bonus[going], spent)
            ids = draw(scores, _SAMPLING, random)
            # An emoji comes a byte at a time, and a sampled byte would make it an unrelated one.
            ids = np.where((going < _GREEDY) | np.isin(ids, self._partial), scores.argmax(1), ids)
            nats[going] -= chances[np.arange(len(ids)), ids]
            owed[going] -= ids[:, None] == ids_of_source
            for sample, id_ in zip(going, ids.tolist(), strict=True):
                if id_ == tokenizer.end:
                    ended[tokenizer.decode(written[sample]).strip()] = nats[sample] / (len(written[sample]) + 1)
                written[sample].append(id_)
            if not (unfinished := ids != tokenizer.end).any():
                break
            # Samples that are alike so far share one row of the model.
            steps, row_of = np.unique(np.column_stack([row_of, ids])[unfinished], axis=0, return_inverse=True)
            going, row_of = going[unfinished], row_of.ravel()
            rows.keep(steps[:, 0])
            rows.feed(steps[:, 1])
        return [Candidate(text, doubt) for text, doubt in ended.items() if "\ufffd" not in text]

    def recall(self, text: str, levels: Register, rewrites: Sequence[str]) -> list[float]:
        own = [*text_ids(self._tokenizer, text), self._tokenizer.end]
        prompts = [self._prompt(rewrite, levels) for rewrite in rewrites]
        return [-float(chances.sum()) for chances in self._decoder.score(prompts, [own] * len(prompts))]
