"""From what a user calls a model to its folder: a run, an export, one that ships, or a repo on the Hub."""

import json
from pathlib import Path

from regdial.errors import UserError
from regdial.llama.config import read_shape
from regdial.llama.foreign import stored_tokenizer
from regdial.model_lookup import NotDownloaded, cause_of, download, is_hub_name, local_model
from regdial.tokens.configs import read_config

_CONFIGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_WEIGHTS = ["model*.safetensors", "model.safetensors.index.json", "annotator/*"]


def find_model(name: str | Path | None = None, revision: str | None = None, weights: bool = True) -> Path:
    """With no name, the shipped Llama. A repo is downloaded once, into the Hub client's own cache."""
    if folder := local_model(name or "reference"):
        return folder
    if not (name and is_hub_name(name)):
        cure = "give the folder of a finished run or an export, or OWNER/NAME on the Hub"
        raise UserError(f"{name or 'this copy of regdial'} holds no model; {cure}.")
    try:
        files = ["model.safetensors" if weights else "config.json"]
        folder = download(str(name), revision, files, _CONFIGS + _WEIGHTS * weights)
    except NotDownloaded as error:
        cause, cure = cause_of(error), "check the name, the connection and HF_TOKEN"
        raise NotDownloaded(f"{name} holds no model here, and the Hub did not give one ({cause}); {cure}.") from None
    if not (folder / "config.json").exists():
        raise UserError(f"{name} on the Hub has no config.json; choose a repo that transformers can load.")
    return folder


def is_gru(folder: Path) -> bool:
    return read_config(folder).get("model_type") == "regdial-gru"


def find_llama(name: str | Path | None = None, revision: str | None = None) -> Path:
    """An architecture that we do not implement is refused before its weights are downloaded."""
    if is_gru(folder := find_model(name, revision, weights=False)):
        cure = "use `regdial chat`, `score` or `load_dialogue`"
        raise UserError(f"{name} is the dialogue GRU, which only takes turns; {cure}.")
    read_shape(folder)
    if not any((folder := find_model(name, revision)).glob("*.safetensors")):
        raise UserError(f"{name} has no safetensors weights; save them with transformers, as pickles are not read.")
    return folder


def check_base(name: str) -> None:
    """Refuse, before any work is done, a base that could not be tuned or exported."""
    if (json.loads(stored_tokenizer(find_llama(name))).get("decoder") or {}).get("type") != "ByteLevel":
        raise UserError(f"{name} cannot be tuned, as its tokenizer is not byte-level BPE; choose another base.")


def find_gru(name: str | Path) -> Path:
    if not is_gru(find_model(name, weights=False)):
        raise UserError(f"{name} is not a dialogue GRU; give `dialogue`, or a folder that notebook 12 wrote.")
    return find_model(name)
