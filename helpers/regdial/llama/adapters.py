"""From a pretrained Llama's folder to a LoRA that is ready to learn, with rows for control tokens if it needs them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from regdial.llama.config import Shape
from regdial.llama.folder import load_model
from regdial.llama.foreign import ForeignTokenizer, stored_tokenizer
from regdial.llama.lora import Lora
from regdial.llama.model import Llama, llama_from_weights
from regdial.tokens.configs import has_dials
from regdial.tokens.tokenizer import END, LEVEL_TOKEN, MODEL, PAD, PERSON, Tokenizer

_HINTS = {  # a new token starts as the mean of words that the base knows
    "slang": " slang bro dude vibe",
    "emoji": " emoji😂😭",
    "abbrev": " lol omg u",
    "elong": " sooo ahhh",
    "formal": " therefore moreover formal",
    PERSON: "user Question",
    MODEL: "assistant Answer",
}


@dataclass(frozen=True)
class Adapter:
    """What learns on the frozen Llama in the folder `base`."""

    base: str
    rank: int
    first_layer: int = 0  # the blocks below it have no corrections
    levels: Mapping[str, int] | None = None  # of each dial, if the register is stated in control tokens


class _LoraWithTokens(Lora):
    """It also learns shifts of the embedding rows of the control tokens."""

    head_rows: range
    sharing: Tensor

    def __init__(self, base: Llama, rank: int, seed: int, rows: range, sharing: Tensor) -> None:
        """`rows` are the ids that learn. `sharing` (rows, shifts) says how much of each learned shift a row takes."""
        super().__init__(base, rank, seed)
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
    def merge_into(self, base: Llama) -> None:
        super().merge_into(base)
        base.head.copy_(self.head)
        base.embedding.copy_(self._add_shifts(self.embedding, self.shifts[0]))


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


def load_base(adapter: Adapter, shape: Shape) -> Llama:
    """Load the base, with first rows for any control tokens. `shape` counts those, and gives the context."""
    folder = Path(adapter.base)
    weights = load_model(folder).state_dict()
    if adapter.levels:
        old, new = _load_tokenizers(folder, adapter.levels)
        if new.size > old.size:
            for name in {"embedding", "untied_head"} & weights.keys():
                weights[name] = _append_control_rows(weights[name], old, new)
    return llama_from_weights(shape, weights)


def _control_rows(old: Tokenizer, new: Tokenizer) -> tuple[range, Tensor]:
    """Return the ids that learn, and how much of each learned shift each takes.

    Each control token learns a vector of its own. A dial's levels also share one, scaled by the level, so an example
    of one level trains the others too.
    """
    control_ids = [id_ for token, id_ in new.ids.items() if token not in (END, PAD)]
    first_row = min(control_ids) if old.has_dials else old.size
    rows = range(first_row, max(control_ids) + 1)
    dials = list(new.levels)
    scales = torch.zeros(len(rows), len(dials))  # from -1 at a dial's lowest level to 1 at its highest
    for token, id_ in new.ids.items():
        if level := _parse_level_token(token, new):
            dial, fraction = level
            scales[rows.index(id_), dials.index(dial)] = 2 * fraction - 1
    return rows, torch.cat([torch.eye(len(rows)), scales], dim=1)


def adapt(adapter: Adapter, shape: Shape, seed: int) -> Lora:
    base = load_base(adapter, shape)
    if not adapter.levels:
        return Lora(base, adapter.rank, seed, adapter.first_layer)
    rows, sharing = _control_rows(*_load_tokenizers(Path(adapter.base), adapter.levels))
    return _LoraWithTokens(base, adapter.rank, seed, rows, sharing)
