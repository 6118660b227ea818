"""What a model's folder declares in its `config.json`, so that no reader has to assume it. Reading needs no torch."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from ..dials.annotator import Annotator
from ..dials.dial import SHIPPED_DIALS, Dial
from ..errors import UserError
from .tokenizer import OPEN, Tokenizer

CONTINUE, REPLY = "continue", "reply"
_KEY = "regdial_contract"


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """One of a model's JSON files; empty if it has none of that name."""
    try:
        return dict(json.loads((folder / name).read_bytes())) if (folder / name).exists() else {}
    except (ValueError, TypeError):
        raise UserError(f"{folder / name} is damaged; fetch the model, or write it, again.") from None


def chat_template(folder: Path) -> str:
    """Empty for a model that has not learned to reply."""
    if (apart := folder / "chat_template.jinja").exists():
        return apart.read_text(encoding="utf-8")
    stored = read_config(folder, "tokenizer_config.json").get("chat_template") or ""
    return stored if isinstance(stored, str) else {one["name"]: one["template"] for one in stored}.get("default", "")


def template_tokens(folder: Path) -> dict[str, str]:
    """The `bos_token` and `eos_token` that a chat template may write, where the model names them."""
    config = read_config(folder, "tokenizer_config.json")
    named = {name: config[name] for name in ("bos_token", "eos_token") if config.get(name)}
    return {name: token if isinstance(token, str) else token["content"] for name, token in named.items()}


@dataclass(frozen=True)
class Contract:
    """An untouched model from elsewhere has no `dials`. `tokenizer` names a file in the folder."""

    dials: tuple[Dial, ...]
    id_bits: int
    tasks: tuple[str, ...]
    tokenizer: str = "tokenizer.json"

    @classmethod
    def of(cls, tokenizer: Tokenizer, annotator: Annotator, chats: bool = False) -> Self:
        return cls(annotator.dials, tokenizer.id_bits, (CONTINUE, REPLY) if chats else (CONTINUE,))

    def config(self) -> dict[str, Any]:
        """The entry for `config.json`."""
        return {_KEY: asdict(self) | {"dials": [dial.stored() for dial in self.dials]}}

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A folder that declares none is of release 0.1.0 if it has control tokens, and else from elsewhere."""
        config = read_config(folder)
        try:
            if stored := config.get(_KEY):
                dials = tuple(map(Dial.from_stored, stored["dials"]))
                return cls(dials, stored["id_bits"], tuple(stored["tasks"]), Path(stored["tokenizer"]).name)
            ours = any(one["content"] == OPEN for one in read_config(folder, cls.tokenizer).get("added_tokens", ()))
            id_bits = 16 if config.get("vocab_size", 0) <= 2**16 else 32
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{folder} is damaged or from a later release; fetch it again, or upgrade.") from None
        return cls(SHIPPED_DIALS if ours else (), id_bits, (CONTINUE, REPLY) if chat_template(folder) else (CONTINUE,))

    def open(self, folder: Path) -> tuple[Tokenizer, Annotator]:
        """The tokenizer and annotator of a model with dials, which must be the ones declared."""
        tokenizer, annotator = Tokenizer.load(folder / self.tokenizer), Annotator.load(folder / "annotator")
        if annotator.dials != self.dials or not annotator.levels.items() <= tokenizer.levels.items():
            raise UserError(f"the files in {folder} disagree about its dials; fetch the model, or write it, again.")
        return tokenizer, annotator
