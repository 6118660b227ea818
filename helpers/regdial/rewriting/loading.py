"""From a user's options to a `Rewriter`: safe edits alone, a server's candidates, or an adapter on its base."""

from functools import cache, lru_cache
from pathlib import Path

from regdial.decoding.engines import open_decoder
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.files import read_json
from regdial.llama.config import read_config
from regdial.llama.finding import find_llama
from regdial.model_lookup import download, local_model, suggest_alternative
from regdial.places import shipped_folder
from regdial.rewriting.entailment import Entailment, entailment_folder
from regdial.rewriting.meaning import MeaningCheck
from regdial.rewriting.prompts import ADAPTER, MODEL_TYPE
from regdial.rewriting.proposing import AdapterProposer
from regdial.rewriting.rewriter import Rewriter
from regdial.rewriting.upstream import Upstream
from regdial.rewriting.vetting import Vetter

_BASE_FILES = ("config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
_QUICK = "add --quick (in Python, quick=True), which makes safe edits only"


def find_adapter(name: str | Path | None) -> Path:
    """The folder of a rewriter: a run's, its model's, or with no name the shipped one."""
    folder = local_model(name) if name else shipped_folder() / "rewriter"
    if not folder or read_config(folder).get("model_type") != MODEL_TYPE:
        raise UserError(f"{name} holds no rewriter; give the folder of a finished `regdial run --profile rewrite`.")
    return folder


@cache
def meaning_check() -> MeaningCheck:
    return MeaningCheck(Entailment())


def base_of(name: str | Path | None) -> Path:
    """The folder of the pretrained model under a rewriter, downloaded if need be."""
    config = read_json(find_adapter(name) / "config.json")
    base, revision = config["base"], config["revision"]
    return find_llama(base, revision) if name else download(base, revision, _BASE_FILES)


@lru_cache(maxsize=1)
def _with_adapter(folder: Path, base: Path, written: int) -> Rewriter:
    """`written` is when the adapter was, so that one trained anew is loaded anew."""
    check, proposer = meaning_check(), AdapterProposer(open_decoder(base, folder / ADAPTER), base)
    annotator = Annotator.load(folder / "annotator")
    return Rewriter(annotator, Vetter(proposer, check, annotator))


def load_rewriter(model: str | Path | None = None, quick: bool = False, upstream: str | None = None) -> Rewriter:
    """With `upstream`, `model` is a name on that server."""
    if quick and (model or upstream):
        raise UserError("--quick uses no model; leave out --model and --upstream, or --quick.")
    if quick:
        return Rewriter(Annotator.shipped())
    with suggest_alternative(_QUICK):
        if upstream:
            server = Upstream(upstream, str(model or ""))
            return Rewriter(Annotator.shipped(), Vetter(server, meaning_check(), Annotator.shipped()))
        folder = find_adapter(model).resolve()
        return _with_adapter(folder, base_of(model), folder.stat().st_mtime_ns)


def download_rewriter() -> None:
    """Fetch the shipped rewriter's models without loading them, so that a server fails at its start or not at all."""
    with suggest_alternative(_QUICK):
        base_of(None)
        entailment_folder()
