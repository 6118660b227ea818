"""Byte-level BPE with the control tokens. Any text round-trips, and only code can insert a control id.

With the five shipped dials, ids 0 to 3 are the end, the padding and the two marks around a prefix, 4 to 23 the levels,
24 to 29 the placeholders, 30 and 31 the two sides of a chat, and 32 and 33 are reserved.
"""

import json
import re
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

END = "<|endoftext|>"
PAD = "<|pad|>"
OPEN = "<|reg|>"
CLOSE = "<|/reg|>"
PERSON = "<|person|>"
MODEL = "<|model|>"
LEVEL_TOKEN = re.compile(r"<\|(?!reserved_)([a-z][a-z0-9]*)_(\d)\|>")  # a dial's name and a level
_PLACEHOLDER = re.compile("|".join(map(re.escape, PLACEHOLDERS)))


def special_tokens(levels: Mapping[str, int]) -> list[str]:
    """List the control tokens, in the order of their ids, for dials with so many `levels` each."""
    dials = (f"<|{dial}_{level}|>" for dial, count in levels.items() for level in range(count))
    return [END, PAD, OPEN, CLOSE, *dials, *PLACEHOLDERS, PERSON, MODEL, "<|reserved_0|>", "<|reserved_1|>"]


class Message(NamedTuple):
    """A turn of a chat: the person's if it has no register, and else the model's."""

    text: str
    register: Register | None = None


Prompt: TypeAlias = str | Sequence[Message]  # a text to continue, or a chat to reply to


class Tokenizer:
    """A `tokenizer.json`. Control ids are looked up in it, as a pretrained vocabulary has them at its end."""

    has_dials = True

    def __init__(self, stored: str) -> None:
        self.stored = stored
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
        """Find the dials and the control ids among the `added` tokens."""
        close_id = added.get(CLOSE, self.size)  # our level tokens all come after it
        for token in sorted(added, key=added.__getitem__):
            level_token = LEVEL_TOKEN.fullmatch(token)
            if level_token and added[token] > close_id:
                dial = level_token[1]
                self.levels[dial] = self.levels.get(dial, 0) + 1
        if not added.keys() >= set(special_tokens(self.levels)):
            raise UserError("this tokenizer has no register tokens; use a model that `regdial run` made.")
        self.ids: dict[str, int] = {token: added[token] for token in special_tokens(self.levels)}
        self.end = self.ids[END]
        self.pad = self.ids[PAD]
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
        """Add to the end of a pretrained tokenizer those control tokens that it lacks."""
        spec = json.loads(stored) | {"post_processor": None}
        bpe = tokenizers.Tokenizer.from_str(json.dumps(spec))
        bpe.add_special_tokens(special_tokens(levels))
        return cls(bpe.to_str())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(path.read_text(encoding="utf-8"))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError):
            raise UserError(f"{path} is damaged; run notebook 04_tokenization again.") from None

    def save(self, path: Path) -> None:
        write_text(path, self.stored)

    def encode(self, text: str) -> list[int]:
        """Turn `text` into ids. A lone surrogate, which has no UTF-8 form, becomes a question mark."""
        return self._bpe.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._bpe.encode_batch_fast(list(texts), add_special_tokens=False)]

    def decode(self, ids: Sequence[int]) -> str:
        """Undo `encode` exactly."""
        return self._bpe.decode(list(ids), skip_special_tokens=False)

    def readable(self, ids: Sequence[int]) -> str:
        """Decode sampled ids. Bytes that do not make a whole character yet are held back."""
        return self.decode(ids).replace("\ufffd", "")

    @cached_property
    def word_tails(self) -> list[int]:
        """The ids that would run on from a word, as they start with a letter or digit and not with a space."""
        return [id_ for token, id_ in self._bpe.get_vocab().items() if token[0].isascii() and token[0].isalnum()]

    def prefix(self, register: Register) -> list[int]:
        """Make the ids that open a document in `register`. A free dial has no token, nor has one never learned."""
        asked = dict(register.items())
        tokens = [END, OPEN]
        for dial, count in self.levels.items():
            if dial in asked:
                tokens.append(f"<|{dial}_{checked_level(dial, asked[dial], count)}|>")
        tokens.append(CLOSE)
        return [self.ids[token] for token in tokens]

    def chat(self, messages: Sequence[Message]) -> list[int]:
        """Encode a chat. Each of the model's turns opens with its register."""
        ids = [self.end]
        for text, register in messages:
            if register is None:
                ids.append(self.ids[PERSON])
            else:
                ids += [self.ids[MODEL], *self.prefix(register)[1:]]
            ids += self.encode(text)
        return ids

    def opening(self, prompt: Prompt, register: Register) -> list[int]:
        """Encode all that the model reads before it writes."""
        if not isinstance(prompt, str):
            return self.chat([*prompt, Message("", register)])
        # A space belongs to the word after it, so a trailing one would be a token the model has hardly seen.
        return self.prefix(register) + self.encode(prompt.rstrip(" "))


def round_trip_gate(tokenizer: Tokenizer, texts: Sequence[str]) -> tuple[int, int]:
    """Demand that every text comes back exactly, but for Qwen's composing of accents; returns bytes and tokens."""
    encoded = tokenizer.encode_all(texts)
    normalizer = tokenizer._bpe.normalizer
    expected = map(normalizer.normalize_str, texts) if isinstance(normalizer, normalizers.NFC) else texts
    broken = [text for ids, text in zip(encoded, expected, strict=True) if tokenizer.decode(ids) != text]
    if broken:
        cure = "train it again before the model"
        raise UserError(f"{len(broken)} held-out documents do not survive the tokenizer; {cure}.")
    return sum(len(text.encode()) for text in texts), sum(map(len, encoded))
