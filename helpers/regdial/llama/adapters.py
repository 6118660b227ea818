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
from regdial.llama.config import Shape, read_shape, weight_layout
from regdial.llama.folder import load_model
from regdial.llama.foreign import ForeignTokenizer, stored_tokenizer
from regdial.llama.lora import MATRICES, Lora
from regdial.llama.model import Llama, llama_from_weights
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
    """Return the base's shape once it has control tokens for dials of these `levels`, for windows of `context`."""
    size = Tokenizer.extending(stored_tokenizer(folder), levels).size
    return replace(read_shape(folder), vocab_size=size, context=context)


class Adapted(Lora):
    """A base with LoRA on its blocks, and learned shifts on the embedding rows of the control tokens."""

    head_rows: range
    sharing: Tensor

    def __init__(self, base: Llama, rows: range, sharing: Tensor, seed: int) -> None:
        """`rows` are the ids that learn. `sharing` (rows, shifts) says how much of each learned shift a row takes."""
        super().__init__(base, RANK, seed)
        self.head_rows = rows
        self.register_buffer("sharing", sharing, persistent=False)
        tables = 1 if base.shape.tied else 2  # the embedding, and an untied head
        self.shifts = nn.Parameter(torch.zeros(tables, sharing.shape[1], base.shape.width))

    def _add_shifts(self, table: Tensor, shifts: Tensor) -> Tensor:
        rows = torch.arange(self.head_rows.start, self.head_rows.stop, device=table.device)
        return table.index_add(0, rows, (self.sharing @ shifts).to(table.dtype))

    def embed(self, ids: Tensor) -> Tensor:
        places = (ids - self.head_rows.start).clamp(-1, len(self.head_rows)) + 1  # other ids land on a row of zeros
        shifts = F.pad(self.sharing @ self.shifts[0], (0, 0, 1, 1))
        return F.embedding(ids, self.embedding) + F.embedding(places, shifts)

    @property
    def head(self) -> Tensor:
        return self._add_shifts(super().head, self.shifts[-1])

    @torch.no_grad()
    def merged(self, context: int) -> Llama:
        """Return a plain Llama on the CPU that computes the same, for texts of up to `context` tokens."""
        shape = replace(self.shape, context=context)
        own = self.state_dict()
        weights = {}
        for name in weight_layout(shape):
            block, _, matrix = name.rpartition(".")
            correction = own[f"{block}.widen.{matrix}"] @ own[f"{block}.narrow.{matrix}"] if matrix in MATRICES else 0
            weights[name] = (own[name] + correction).cpu()
        weights["embedding"] = self._add_shifts(self.embedding, self.shifts[0]).cpu()
        if not shape.tied:
            weights["untied_head"] = self.head.cpu()
        return llama_from_weights(shape, weights)


def _parse_level_token(token: str, tokenizer: Tokenizer) -> tuple[str, float] | None:
    """Return a level token's dial, and its level as a fraction of the dial's top level."""
    match = LEVEL_TOKEN.fullmatch(token)
    if not match:
        return None
    dial = match[1]
    return dial, int(match[2]) / (tokenizer.levels[dial] - 1)


def _append_control_rows(table: Tensor, old: Tokenizer, new: Tokenizer) -> Tensor:
    """A level starts between the mean of all tokens and its dial's hint, and an end of text as the base's own."""
    table = table[: old.size]
    mean = table.mean(0)
    noise = 0.3 * (table - mean).std()
    generator = torch.Generator().manual_seed(0)
    added = {id_: token for token, id_ in new.ids.items() if id_ >= old.size}
    rows = []
    for _, token in sorted(added.items()):
        if token == END:
            rows.append(table[old.end])
            continue
        name, fraction = _parse_level_token(token, new) or (token, 1.0)
        row = mean
        if name in _HINTS:
            hint = table[old.encode(_HINTS[name])].mean(0)
            row = mean.lerp(hint, fraction)
        rows.append(row + noise * torch.randn(len(row), generator=generator))
    return torch.cat([table, torch.stack(rows)])


def _load_tokenizers(folder: Path, levels: Mapping[str, int]) -> tuple[Tokenizer, Tokenizer]:
    """Return the base's own tokenizer, and that one with the control tokens."""
    stored = stored_tokenizer(folder)
    old = Tokenizer(stored) if has_dials(folder) else ForeignTokenizer(folder)
    return old, Tokenizer.extending(stored, levels)


def load_with_control_tokens(folder: Path, shape: Shape, levels: Mapping[str, int] = LEVELS) -> Llama:
    """Load the base in `folder`, and give it rows for the control tokens. `shape` is its `tuned_shape`."""
    weights = load_model(folder).state_dict()
    old, new = _load_tokenizers(folder, levels)
    if new.size > old.size:
        for name in {"embedding", "untied_head"} & weights.keys():
            weights[name] = _append_control_rows(weights[name], old, new)
    return llama_from_weights(shape, weights)


def adapt(folder: Path, shape: Shape, seed: int, levels: Mapping[str, int] = LEVELS) -> Adapted:
    """Load the base in `folder`, ready to tune.

    Each control token learns a vector of its own. A dial's levels also share one, scaled by the level, so an example
    of one level trains the others too.
    """
    old, new = _load_tokenizers(folder, levels)
    control_ids = [id_ for token, id_ in new.ids.items() if token not in (END, PAD)]
    first_row = min(control_ids) if old.has_dials else old.size
    rows = range(first_row, max(control_ids) + 1)
    dials = list(new.levels)
    scales = torch.zeros(len(rows), len(dials))  # from -1 at a dial's lowest level to 1 at its highest
    for token, id_ in new.ids.items():
        if level := _parse_level_token(token, new):
            dial, fraction = level
            scales[rows.index(id_), dials.index(dial)] = 2 * fraction - 1
    sharing = torch.cat([torch.eye(len(rows)), scales], dim=1)
    return Adapted(load_with_control_tokens(folder, shape, levels), rows, sharing, seed)
