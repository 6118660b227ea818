"""Byte-level BPE with the control tokens. Any text round-trips, and only code can insert a control id."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self, TypeAlias

import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from regdial.dials.register import LEVELS, Register, checked_level
from regdial.errors import UserError
from regdial.files import write_text
from regdial.placeholders import PLACEHOLDERS

END, PAD, OPEN, CLOSE = "<|endoftext|>", "<|pad|>", "<|reg|>", "<|/reg|>"
PERSON, MODEL = "<|person|>", "<|model|>"
LEVEL_TOKEN = re.compile(r"<\|(?!reserved_)([a-z][a-z0-9]*)_(\d)\|>")  # a dial's name and a level
_PLACEHOLDER = re.compile("|".join(map(re.escape, PLACEHOLDERS)))


def special_tokens(levels: Mapping[str, int]) -> list[str]:
    """The control tokens, in the order of their ids, for dials with so many `levels` each."""
    dials = (f"<|{dial}_{level}|>" for dial, count in levels.items() for level in range(count))
    return [END, PAD, OPEN, CLOSE, *dials, *PLACEHOLDERS, PERSON, MODEL, "<|reserved_0|>", "<|reserved_1|>"]


SPECIAL_TOKENS = tuple(special_tokens(LEVELS))


class Message(NamedTuple):
    """A turn of a chat: the person's if it has no register, and else the model's."""

    text: str
    register: Register | None = None


Prompt: TypeAlias = str | Sequence[Message]  # a text to continue, or a chat to reply to


class Tokenizer:
    """A `tokenizer.json`. Control ids are looked up in it, as a pretrained vocabulary has them at its end."""

    has_dials = True

    def __init__(self, stored: str) -> None:
        self._stored = stored
        spec = json.loads(stored) | {"truncation": None, "padding": None}
        for token in spec["added_tokens"]:  # the scrubber writes placeholders into the text, so they must match there
            token["special"] = token["special"] and token["content"] not in PLACEHOLDERS
        self.levels: dict[str, int] = {}  # of each dial that has tokens, in prefix order
        self._bpe = tokenizers.Tokenizer.from_str(json.dumps(spec))
        self._bpe.encode_special_tokens = True  # a typed <|slang_4|> is spelled out like any other text
        self.size: int = self._bpe.get_vocab_size()
        marks = (token for token in spec["added_tokens"] if token["special"] or token["content"] in PLACEHOLDERS)
        self._look_up({token["content"]: token["id"] for token in marks})

    @property
    def id_bits(self) -> int:
        """The width of an id in a shard."""
        return 16 if self.size <= 2**16 else 32

    def _look_up(self, added: dict[str, int]) -> None:
        ours = (token for token in sorted(added, key=added.__getitem__) if added[token] > added.get(CLOSE, self.size))
        self.levels = dict(Counter(found[1] for token in ours if (found := LEVEL_TOKEN.fullmatch(token))))
        if not added.keys() >= set(special_tokens(self.levels)):
            raise UserError("this tokenizer has no register tokens; use a model that `regdial run` made.")
        self.ids: dict[str, int] = {token: added[token] for token in special_tokens(self.levels)}
        self.end, self.pad = self.ids[END], self.ids[PAD]
        self.ends = [self.end]  # the ids at which a text stops
        self.never_written = [number for token, number in added.items() if token not in (END, *PLACEHOLDERS)]

    @classmethod
    def train(cls, texts: Iterable[str], vocab_size: int, levels: Mapping[str, int] = LEVELS) -> Self:
        """Learn merges from `texts`. A small corpus may fill fewer than `vocab_size` entries."""
        bpe = tokenizers.Tokenizer(models.BPE())
        bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        bpe.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(
            vocab_size=vocab_size,
            min_frequency=2,
            special_tokens=special_tokens(levels),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),  # all 256 bytes, seen or not
            show_progress=False,
        )
        bpe.train_from_iterator((piece for text in texts for piece in _PLACEHOLDER.split(text)), trainer)
        return cls(bpe.to_str())

    @classmethod
    def extending(cls, stored: str, levels: Mapping[str, int] = LEVELS) -> Self:
        """A pretrained tokenizer with those control tokens that it lacks added at its end."""
        bpe = tokenizers.Tokenizer.from_str(json.dumps(json.loads(stored) | {"post_processor": None}))
        bpe.add_special_tokens(special_tokens(levels))
        return cls(bpe.to_str())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(path.read_text(encoding="utf-8"))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError):
            raise UserError(f"{path} is damaged; run notebook 04_tokenization again.") from None

    def save(self, path: Path) -> None:
        write_text(path, self._stored)

    def encode(self, text: str) -> list[int]:
        """The ids of `text`. A lone surrogate, which has no UTF-8 form, becomes a question mark."""
        return self._bpe.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._bpe.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        """The exact inverse of `encode`."""
        return self._bpe.decode(list(ids), skip_special_tokens=False)

    def readable(self, ids: Sequence[int]) -> str:
        """The text of sampled ids. Bytes that do not make a whole character yet are held back."""
        return self.decode(ids).replace("\ufffd", "")

    @cached_property
    def word_tails(self) -> list[int]:
        """The ids that would run on from a word, as they start with a letter or digit and not with a space."""
        return [id_ for token, id_ in self._bpe.get_vocab().items() if token[0].isascii() and token[0].isalnum()]

    def prefix(self, register: Register) -> list[int]:
        """The ids that open a document in `register`. A free dial has no token, nor has one that was not learned."""
        asked = dict(register.items())
        learned = {dial: count for dial, count in self.levels.items() if dial in asked}
        levels = (f"<|{dial}_{checked_level(dial, asked[dial], count)}|>" for dial, count in learned.items())
        return [self.ids[token] for token in (END, OPEN, *levels, CLOSE)]

    def chat(self, messages: Sequence[Message]) -> list[int]:
        """The ids of a chat. Each of the model's turns opens with its register."""
        ids = [self.end]
        for text, register in messages:
            ids += [self.ids[PERSON]] if register is None else [self.ids[MODEL], *self.prefix(register)[1:]]
            ids += self.encode(text)
        return ids

    def opening(self, prompt: Prompt, register: Register) -> list[int]:
        """All that the model reads before it writes."""
        if not isinstance(prompt, str):
            return self.chat([*prompt, Message("", register)])
        # A space belongs to the word after it, so a trailing one would be a token the model has hardly seen.
        return self.prefix(register) + self.encode(prompt.rstrip(" "))


def round_trip_gate(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[int, int]:
    """Demand that every text comes back exactly, but for Qwen's composing of accents; returns bytes and tokens."""
    encoded, normalizer = tokenizer.encode_all(texts), tokenizer._bpe.normalizer
    expected = map(normalizer.normalize_str, texts) if isinstance(normalizer, normalizers.NFC) else texts
    if broken := sum(tokenizer.decode(ids) != text for ids, text in zip(encoded, expected, strict=True)):
        raise UserError(f"{broken} held-out documents do not survive the tokenizer; train it again before the model.")
    return sum(len(text.encode()) for text in texts), sum(map(len, encoded))
