"""Dials on a pretrained Llama, by LoRA: its weights stay frozen, and each matrix learns a correction of low rank.

The control tokens' rows learn too. `merged` folds all of it into a plain Llama, so no reader needs to know.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regdial.dials.register import LEVELS
from regdial.llama.folder import load_model, read_shape
from regdial.llama.foreign import ForeignTokenizer, stored_tokenizer
from regdial.llama.lora import MATRICES, Lora
from regdial.llama.model import Llama, Shape, rope_table
from regdial.tokens.configs import has_dials
from regdial.tokens.tokenizer import END, LEVEL_TOKEN, MODEL, PAD, PERSON, Tokenizer

RANK = 16
_HINTS = {  # a new token starts as the mean of words that the base knows
    "slang": " slang bro dude vibe",
    "emoji": " emoji😂😭",
    "abbrev": " lol omg u",
    "elong": " sooo ahhh",
    "formal": " therefore moreover formal",
    PERSON: "user Question",
    MODEL: "assistant Answer",
}


def tuned_shape(folder: Path, context: int, levels: Mapping[str, int] = LEVELS) -> Shape:
    """The base's shape once it has control tokens for dials of these `levels`, for windows of `context`."""
    size = Tokenizer.extending(stored_tokenizer(folder), levels).size
    return replace(read_shape(folder), vocab_size=size, context=context)


class Adapted(Lora):
    head_rows: range
    sharing: Tensor

    def __init__(self, base: Llama, rows: range, sharing: Tensor, seed: int) -> None:
        """`rows` are the ids that learn. Each learns a shift of its own, and by `sharing` some that others take too."""
        super().__init__(base, RANK, seed)
        self.head_rows = rows
        self.register_buffer("sharing", sharing, persistent=False)
        self.shifts = nn.Parameter(torch.zeros(1 if base.shape.tied else 2, sharing.shape[1], base.shape.width))

    def _shifted(self, table: Tensor, shifts: Tensor) -> Tensor:
        rows = torch.arange(self.head_rows.start, self.head_rows.stop, device=table.device)
        return table.index_add(0, rows, (self.sharing @ shifts).to(table.dtype))

    def embed(self, ids: Tensor) -> Tensor:
        places = (ids - self.head_rows.start).clamp(-1, len(self.head_rows)) + 1  # other ids land on a row of zeros
        shifts = F.pad(self.sharing @ self.shifts[0], (0, 0, 1, 1))
        return F.embedding(ids, self.embedding) + F.embedding(places, shifts)

    @property
    def head(self) -> Tensor:
        return self._shifted(super().head, self.shifts[-1])

    @torch.no_grad()
    def merged(self, context: int) -> Llama:
        """A plain Llama on the CPU that computes the same, for texts of up to `context` tokens."""
        with torch.device("meta"):
            plain = Llama(replace(self.shape, context=context))
        own, weights = self.state_dict(), {}
        for name in plain.state_dict():
            block, _, matrix = name.rpartition(".")
            learned = own[f"{block}.widen.{matrix}"] @ own[f"{block}.narrow.{matrix}"] if matrix in MATRICES else 0
            weights[name] = (own[name] + learned).cpu()
        weights["embedding"] = self._shifted(self.embedding, self.shifts[0]).cpu()
        plain.load_state_dict(weights if self.shape.tied else weights | {"untied_head": self.head.cpu()}, assign=True)
        plain.rope = rope_table(plain.shape)
        return plain


def _level_of(token: str, tokenizer: Tokenizer) -> tuple[str, float] | None:
    """A level token's dial, and how far up it is, from 0 to 1."""
    found = LEVEL_TOKEN.fullmatch(token)
    return (found[1], int(found[2]) / (tokenizer.levels[found[1]] - 1)) if found else None


def _with_new_rows(table: Tensor, old: Tokenizer, new: Tokenizer) -> Tensor:
    """A level starts between the mean of all tokens and its dial's hint, and an end of text as the base's own."""
    table, generator = table[: old.size], torch.Generator().manual_seed(0)
    mean, rows = table.mean(0), []
    noise = 0.3 * (table - mean).std()
    for token in sorted((token for token, id_ in new.ids.items() if id_ >= old.size), key=new.ids.__getitem__):
        name, height = _level_of(token, new) or (token, 1.0)
        row = mean.lerp(table[old.encode(_HINTS[name])].mean(0), height) if name in _HINTS else mean
        rows.append(table[old.end] if token == END else row + noise * torch.randn(len(row), generator=generator))
    return torch.cat([table, torch.stack(rows)])


def _tokenizers(folder: Path, levels: Mapping[str, int]) -> tuple[Tokenizer, Tokenizer]:
    """The base's own, and that one with the control tokens."""
    stored = stored_tokenizer(folder)
    return Tokenizer(stored) if has_dials(folder) else ForeignTokenizer(folder), Tokenizer.extending(stored, levels)


def extended(folder: Path, shape: Shape, levels: Mapping[str, int] = LEVELS) -> Llama:
    """The base in `folder` with rows for the control tokens. `shape` is its `tuned_shape`."""
    weights = load_model(folder).state_dict()
    old, new = _tokenizers(folder, levels)
    if new.size > old.size:
        for name in {"embedding", "untied_head"} & weights.keys():
            weights[name] = _with_new_rows(weights[name], old, new)
    with torch.device("meta"):
        model = Llama(shape)
    model.load_state_dict(weights, assign=True)
    model.rope = rope_table(shape)
    return model


def adapt(folder: Path, shape: Shape, seed: int, levels: Mapping[str, int] = LEVELS) -> Adapted:
    """The levels of a dial share a direction, each by its height, so an example of one level teaches them all."""
    old, new = _tokenizers(folder, levels)
    own = [id_ for token, id_ in new.ids.items() if token not in (END, PAD)]
    rows = range(min(own) if old.has_dials else old.size, max(own) + 1)
    heights = torch.zeros(len(rows), len(new.levels))
    for token, id_ in new.ids.items():
        if level := _level_of(token, new):
            heights[rows.index(id_), list(new.levels).index(level[0])] = 2 * level[1] - 1
    return Adapted(extended(folder, shape, levels), rows, torch.cat([torch.eye(len(rows)), heights], dim=1), seed)
