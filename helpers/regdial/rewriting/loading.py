"""From a user's options to the tuned model, and to a `Rewriter`: safe edits alone, a server's candidates, or ours."""

from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from regdial.decoding.decoder import Decoder
from regdial.decoding.engines import open_decoder
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.files import read_json
from regdial.llama.finding import find_llama
from regdial.model_lookup import RELEASED_BASE, download, local_model, suggest_alternative
from regdial.places import shipped_folder
from regdial.rewriting.entailment import Entailment, entailment_folder
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.prompts import ADAPTER, MODEL_TYPE, Prompts
from regdial.rewriting.proposing import TunedProposer
from regdial.rewriting.rewriter import Rewriter
from regdial.rewriting.upstream import Upstream
from regdial.tokens.configs import read_config

_BASE_FILES = ("config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
_QUICK = "add --quick (in Python, quick=True), which makes safe edits only"


@dataclass(frozen=True)
class TunedModel:
    """A pretrained base with an adapter merged into it."""

    decoder: Decoder
    prompts: Prompts
    annotator: Annotator


def is_adapter(name: str | Path) -> bool:
    """Whether `name` is the folder of a finished `rewrite` run, or of its model."""
    folder = local_model(name)
    return folder is not None and read_config(folder).get("model_type") == MODEL_TYPE


def find_adapter(name: str | Path | None) -> Path:
    """The adapter's folder; with no name, the shipped one."""
    if not name:
        return shipped_folder() / "rewriter"
    folder = local_model(name)
    if not folder or not is_adapter(folder):
        raise UserError(f"{name} holds no rewriter; give the folder of a finished `regdial run --profile rewrite`.")
    return folder


def has_all_tasks(name: str | Path | None) -> bool:
    """An adapter whose config lists no tasks has learned only to rewrite."""
    return "tasks" in read_config(find_adapter(name))


def base_of(name: str | Path | None) -> Path:
    """The folder of the pretrained model under an adapter, downloaded if need be."""
    config = read_json(find_adapter(name) / "config.json")
    is_of_release = "tasks" not in config
    if is_of_release and local_model(config["base"]) == shipped_folder() / "model":
        return find_llama(RELEASED_BASE)
    if name:
        return find_llama(config["base"], config["revision"])
    return download(config["base"], config["revision"], _BASE_FILES)


@lru_cache(maxsize=1)
def _open_tuned(folder: Path, base: Path, modified: int) -> TunedModel:
    """`modified` is when the adapter was written, so that one trained anew is loaded anew."""
    prompts = Prompts(base, has_all_tasks(folder))
    return TunedModel(open_decoder(base, folder / ADAPTER), prompts, Annotator.load(folder / "annotator"))


def load_tuned(name: str | Path | None = None) -> TunedModel:
    """It stays loaded, so rewriting and replying share one copy."""
    folder = find_adapter(name).resolve()
    return _open_tuned(folder, base_of(name), folder.stat().st_mtime_ns)


@cache
def meaning_check() -> MeaningCheck:
    return MeaningCheck(Entailment())


def load_rewriter(model: str | Path | None = None, quick: bool = False, upstream: str | None = None) -> Rewriter:
    """With `upstream`, `model` is a name on that server."""
    if quick and (model or upstream):
        raise UserError("--quick uses no model; leave out --model and --upstream, or --quick.")
    if quick:
        return Rewriter(Annotator.shipped())
    with suggest_alternative(_QUICK):
        if upstream:
            return Rewriter(Annotator.shipped(), Upstream(upstream, str(model or "")), meaning_check())
        tuned = load_tuned(model)
        return Rewriter(tuned.annotator, TunedProposer(tuned.decoder, tuned.prompts), meaning_check())


def download_rewriter(name: str | Path | None) -> None:
    """Fetch a rewriter's models without loading them, so that a server fails at its start or not at all."""
    with suggest_alternative(_QUICK):
        base_of(name)
        entailment_folder()
