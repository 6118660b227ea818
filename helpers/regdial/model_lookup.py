"""From what a user calls a model to its folder: a run, an export, one that ships, or a repo on the Hub.

A repo is downloaded on first use, into the Hub client's own cache, and its files are checked against their hashes.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from regdial.errors import UserError, notice
from regdial.files import digest, own_cache
from regdial.places import shipped_folder

# An adapter needs the very weights that it was trained on, so the Llama of release 0.1.0 stays, for those tuned on it.
RELEASED_BASE = "reference-0.1.0"
RELEASED_BASE_DIGEST = "056e99c2abb54d14a07fe4ae9e5639b4e0d192bd51bd89e02ffb424cdf2f0e58"
_SHIPPED = {"reference": "model", "dialogue": "dialogue", RELEASED_BASE: "model-0.1.0"}  # each name's folder
_CONFIGS = ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_WEIGHTS = ["model*.safetensors", "model.safetensors.index.json", "annotator/*"]
_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")  # git's of a commit or a small file, or SHA-256
HUB_NAME = re.compile(r"(?P<owner>\w[\w.-]*)/\w[\w.-]*", re.ASCII)


class NotDownloaded(UserError):
    """A model is not on this machine, and the Hub did not give it."""

    def __init__(self, problem: str, alternative: str = "") -> None:
        super().__init__(f"{problem} To do without it, {alternative}." if alternative else problem)
        self.problem = problem


@contextmanager
def suggest_alternative(alternative: str) -> Iterator[None]:
    """Let a failed download say how to do without the model. The outermost caller knows the user's options best."""
    try:
        yield
    except NotDownloaded as error:
        raise NotDownloaded(error.problem, alternative) from error


def find_model(name: str | Path | None = None, revision: str | None = None, weights: bool = True) -> Path:
    """Return the folder of the model `name`, downloading it if need be. With no name, it is the shipped Llama."""
    if folder := local_model(name or "reference"):
        return folder
    if not (name and is_hub_name(name)):
        cure = "give the folder of a finished run or an export, or OWNER/NAME on the Hub"
        raise UserError(f"{name or 'this copy of regdial'} holds no model; {cure}.")
    try:
        if weights:
            folder = download(str(name), revision, ["model.safetensors"], _CONFIGS + _WEIGHTS)
        else:
            folder = download(str(name), revision, ["config.json"], _CONFIGS)
    except NotDownloaded as error:  # the name may be a mistyped path, so say that both places were tried
        cause = _describe_failure(error)
        cure = "check the name, the connection and HF_TOKEN"
        raise NotDownloaded(f"{name} holds no model here, and the Hub did not give one ({cause}); {cure}.") from None
    if not (folder / "config.json").exists():
        raise UserError(f"{name} on the Hub has no config.json; choose a repo that transformers can load.")
    return folder


def local_model(name: str | Path) -> Path | None:
    """Return the model folder in `name`, which may be a run's. It may also name a model that ships."""
    path = Path(os.path.expanduser(name))
    candidates = [path, path / "model"]
    if isinstance(name, str) and name in _SHIPPED:
        candidates.append(shipped_folder() / _SHIPPED[name])
    return next((folder for folder in candidates if (folder / "config.json").is_file()), None)


def is_hub_name(name: str | Path) -> bool:
    """OWNER/NAME is one, unless OWNER is a folder here: then it is more likely a mistyped path."""
    if not isinstance(name, str):
        return False
    match = HUB_NAME.fullmatch(name)
    return match is not None and not Path(match["owner"]).is_dir()


def download(repo: str, revision: str | None, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """Return the folder that holds the repo's `files`, and any that match a pattern of `optional`.

    A commit never changes, so once its `files` are there and intact, the network is not asked.
    """
    from huggingface_hub import constants, snapshot_download

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    folder = snapshots / (revision or "")
    patterns = [*files, *optional]
    is_commit = _HASH.fullmatch(revision or "")
    try:
        if not (is_commit and all((folder / name).exists() for name in files)):
            commit, weight_files = _announce_download(repo, revision, patterns, snapshots)
            for name in weight_files:
                _fetch_resumably(repo, commit, name, snapshots.with_name("blobs"))
            folder = Path(snapshot_download(repo, revision=revision, allow_patterns=patterns))
        _replace_damaged_files(repo, folder, patterns)
    except Exception as error:  # the client's errors share no base class across its versions
        cure = "check the connection and the free disk space"
        raise NotDownloaded(f"{repo} could not be downloaded ({_describe_failure(error)}); {cure}.") from error
    return folder


def _announce_download(
    repo: str, revision: str | None, patterns: Sequence[str], snapshots: Path
) -> tuple[str, list[str]]:
    """Say the size of the weights that are about to be fetched. Return their commit and their files."""
    from huggingface_hub import HfApi
    from huggingface_hub.utils import disable_progress_bars, enable_progress_bars

    disable_progress_bars()
    try:
        info = HfApi().model_info(repo, revision=revision, files_metadata=True, timeout=10)
    except Exception:  # offline, the client may still find the model in its cache
        return "", []
    wanted = [file for file in info.siblings or [] if any(fnmatch(file.rfilename, one) for one in patterns)]
    missing = [file for file in wanted if not (snapshots / str(info.sha) / file.rfilename).exists()]
    weight_files = [file.rfilename for file in missing if file.rfilename.endswith(".safetensors")]
    if weight_files:
        megabytes = sum(_file_metadata(repo, str(info.sha), name).size or 0 for name in weight_files) / 1e6
        size = f" ({megabytes:,.0f} MB)" if megabytes >= 1 else ""
        notice(f"Downloading {repo}{size}. This happens once, and resumes if it is stopped.")
        enable_progress_bars()
    return str(info.sha), weight_files


def _file_metadata(repo: str, commit: str, name: str) -> Any:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    return get_hf_file_metadata(hf_hub_url(repo, name, revision=commit))


def _fetch_resumably(repo: str, commit: str, name: str, blobs: Path) -> None:
    """Put a large file where the client looks for it. The client itself throws away a download that was stopped."""
    from filelock import FileLock
    from huggingface_hub import hf_hub_url
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import build_hf_headers

    metadata = _file_metadata(repo, commit, name)
    if not _HASH.fullmatch(metadata.etag or ""):
        return
    blob = blobs / metadata.etag
    partial = blob.with_suffix(".partial")
    blobs.mkdir(parents=True, exist_ok=True)
    with FileLock(blob.with_suffix(".partial.lock")):
        if blob.exists():
            return
        with partial.open("ab") as file:
            url = hf_hub_url(repo, name, revision=commit)
            http_get(
                url,
                file,
                resume_size=file.tell(),
                headers=build_hf_headers(),
                expected_size=metadata.size,
                displayed_filename=repo,
            )
        partial.replace(blob)


def _replace_damaged_files(repo: str, folder: Path, patterns: Sequence[str]) -> None:
    from huggingface_hub import hf_hub_download

    files = {file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}
    for file in sorted(files):
        if _is_damaged(file):
            notice(f"{file} is damaged, so it is downloaded again.")
            hf_hub_download(repo, file.relative_to(folder).as_posix(), revision=folder.name, force_download=True)


def _is_damaged(file: Path) -> bool:
    """The client names a file's blob by its hash. One that matched is not read again until its size or date changes."""
    blob = file.resolve()
    stat = file.stat()
    marker = own_cache() / "checked" / digest([str(blob), stat.st_size, stat.st_mtime_ns])[:16]
    if not _HASH.fullmatch(blob.name) or marker.exists():
        return False
    hasher = hashlib.sha256() if len(blob.name) == 64 else hashlib.sha1(b"blob %d\0" % stat.st_size)
    with blob.open("rb") as stream:
        if hashlib.file_digest(stream, lambda: hasher).hexdigest() != blob.name:
            return True
    marker.parent.mkdir(parents=True, exist_ok=True)
    marker.touch()
    return False


def http_status(error: BaseException) -> int | None:
    """Return the status of the reply that made the Hub's client raise `error`, if there was a reply."""
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None)


def _describe_failure(error: BaseException) -> str:
    """Name the first cause. The client wraps it in its own errors, whose text may hold a signed link."""
    if status := http_status(error):
        return f"the Hub answered {status}"
    if type(error).__name__ == "OfflineModeIsEnabled":
        return "HF_HUB_OFFLINE is set"
    if earlier := error.__cause__ or error.__context__:
        return _describe_failure(earlier)
    return getattr(error, "strerror", None) or type(error).__name__
