"""Find a model with `find_model`, and refuse it if it is not of the kind that the caller needs."""

import json
from pathlib import Path

from regdial.errors import UserError
from regdial.llama.config import read_shape
from regdial.llama.foreign import stored_tokenizer
from regdial.model_lookup import find_model
from regdial.tokens.configs import read_config


def is_gru(folder: Path) -> bool:
    return read_config(folder).get("model_type") == "regdial-gru"


def find_llama(name: str | Path | None = None, revision: str | None = None) -> Path:
    """An architecture that we do not implement is refused before its weights are downloaded."""
    folder = find_model(name, revision, weights=False)
    if is_gru(folder):
        cure = "use `regdial chat`, `score` or `load_dialogue`"
        raise UserError(f"{name} is the dialogue GRU, which only takes turns; {cure}.")
    read_shape(folder)  # raises for such an architecture
    folder = find_model(name, revision)
    if not any(folder.glob("*.safetensors")):
        raise UserError(f"{name} has no safetensors weights; save them with transformers, as pickles are not read.")
    return folder


def check_base(name: str) -> None:
    """Refuse, before any work is done, a base that could not be tuned or exported."""
    tokenizer = json.loads(stored_tokenizer(find_llama(name)))
    decoder = tokenizer.get("decoder") or {}
    if decoder.get("type") != "ByteLevel":
        raise UserError(f"{name} cannot be tuned, as its tokenizer is not byte-level BPE; choose another base.")


def find_gru(name: str | Path) -> Path:
    if not is_gru(find_model(name, weights=False)):
        raise UserError(f"{name} is not a dialogue GRU; give `dialogue`, or a folder that notebook 12 wrote.")
    return find_model(name)
