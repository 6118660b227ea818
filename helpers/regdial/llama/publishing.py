"""Put an exported model on the Hugging Face Hub, in one commit."""

import re
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, ModelInfo, get_session, get_token

from regdial.errors import UserError, notice
from regdial.files import read_json
from regdial.model_lookup import HUB_NAME, http_status

# By name, so that nothing else which lies in the folder is ever published.
_MODEL_FILES = ("config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json")
_FILES = (*_MODEL_FILES, "annotator/annotator.json", "annotator/lexicon.tsv")


def set_card_location(card: str, place: str) -> str:
    """Return `card` with a snippet that loads the model from `place`, a folder or a Hub repo."""
    return re.sub(r'(?m)^folder = ".*?"', lambda _: f'folder = "{place}"', card)


def _warn_of_copying(record: Path) -> None:
    share = read_json(record).get("share") if record.exists() else None
    if share is None:
        notice("Warning: this export has no record of copying; see its card. A model can recite its training text.")
    elif share:
        notice(f"Warning: {share:.1%} of this model's samples copy its training text, which its readers may then see.")


def _check_repo(info: ModelInfo, repo: str, public: bool) -> None:
    """Refuse a relay's store, and a repo that is public where a private one was asked for, or the reverse."""
    if any(file.rfilename == "RUN_STATE.json" for file in info.siblings or []):
        raise UserError(f"{repo} is a relay's store, which holds your text; publish to another repo.")
    if public and info.private:
        raise UserError(f"{repo} exists and is private; make it public on the Hub, or drop --public.")
    if not public and not info.private:
        raise UserError(f"{repo} exists and is public; add --public, or name another.")


def publish(folder: Path, repo: str, public: bool = False) -> str:
    """Upload `folder` to `repo`, which is made if it is missing; returns its address."""
    if not HUB_NAME.fullmatch(repo):
        raise UserError(f"'{repo}' is not a Hub repo; write OWNER/NAME.")
    if missing := [name for name in (*_FILES, "README.md") if not (folder / name).is_file()]:
        raise UserError(f"{folder} has no {missing[0]}; publish a run's export/, which notebook 08 writes.")
    token = get_token()
    if not token:
        raise UserError("publishing needs a Hub token that may write; set HF_TOKEN.")
    card = set_card_location((folder / "README.md").read_text(encoding="utf-8"), repo)
    files = [CommitOperationAdd(name, folder / name) for name in _FILES]
    api = HfApi(token=token)
    get_session().timeout = 120.0  # the client has none
    try:
        address = api.create_repo(repo, private=not public, exist_ok=True)
        info = api.model_info(repo)
        _check_repo(info, repo, public)
        _warn_of_copying(folder / "copying.json")
        files.append(CommitOperationAdd("README.md", card.encode()))
        api.create_commit(repo, files, commit_message="Publish the model", parent_commit=info.sha)
    except UserError:
        raise
    except Exception as error:  # the two versions of the client raise different classes
        status = http_status(error)
        cure = "check the name, and that HF_TOKEN may write to it" if status in (401, 403, 404) else "try again"
        message = str(getattr(error, "server_message", None) or type(error).__name__)
        detail = message.replace(token, "***")[:200]
        raise UserError(f"the Hub did not take {repo} ({status or 'no reply'}: {detail}); {cure}.") from None
    return str(address)
