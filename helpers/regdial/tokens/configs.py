"""The JSON files of a model's folder. Training writes them with no annotator loaded, so with few packages installed."""

import json
from pathlib import Path
from typing import Any

from regdial.dials.register import LEVELS
from regdial.errors import UserError
from regdial.files import read_json
from regdial.tokens.tokenizer import OPEN, Tokenizer

CONTINUE = "continue"
REPLY = "reply"
CONTRACT_KEY = "regdial_contract"


def read_config(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """Read one of a model's JSON files. A file that it lacks counts as empty."""
    path = folder / name
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise UserError(f"{path} is damaged; fetch the model, or write it, again.") from None


def chat_template(folder: Path) -> str:
    """Read a model's chat template, which is empty if it has not learned to reply."""
    path = folder / "chat_template.jinja"
    if path.exists():
        return path.read_text(encoding="utf-8")
    stored = read_config(folder, "tokenizer_config.json").get("chat_template") or ""
    if isinstance(stored, str):
        return stored
    by_name = {entry["name"]: entry["template"] for entry in stored}
    return by_name.get("default", "")


def template_tokens(folder: Path) -> dict[str, str]:
    """Read the `bos_token` and `eos_token` that a chat template may write, where the model names them."""
    config = read_config(folder, "tokenizer_config.json")
    named = {name: config[name] for name in ("bos_token", "eos_token") if config.get(name)}
    return {name: token if isinstance(token, str) else token["content"] for name, token in named.items()}


def has_dials(folder: Path) -> bool:
    """A model that declares no contract has dials if its tokenizer has our control tokens."""
    if contract := read_config(folder).get(CONTRACT_KEY):
        return bool(contract.get("dials"))
    added_tokens = read_config(folder, "tokenizer.json").get("added_tokens", ())
    return any(token["content"] == OPEN for token in added_tokens)


def declare_contract(tokenizer: Tokenizer, annotator: Path, chats: bool) -> dict[str, Any]:
    """Make what `config.json` holds under `CONTRACT_KEY`, for a model trained under the annotator in that folder."""
    shipped_dials = [{"name": name, "levels": levels, "ruler": None} for name, levels in LEVELS.items()]
    return {
        "dials": read_json(annotator / "annotator.json").get("dials", shipped_dials),
        "id_bits": tokenizer.id_bits,
        "tasks": [CONTINUE, REPLY] if chats else [CONTINUE],
        "tokenizer": "tokenizer.json",
    }
