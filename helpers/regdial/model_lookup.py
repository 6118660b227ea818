"""Models from the Hub, fetched on first use into the Hub client's own cache."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from regdial.errors import UserError, notice
from regdial.files import digest, own_cache
from regdial.places import shipped_folder

_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")  # git's of a commit or a small file, or SHA-256


class NotDownloaded(UserError):
    """A model is not on this machine, and the Hub did not give it."""

    def __init__(self, problem: str, way_round: str = "") -> None:
        super().__init__(f"{problem} To do without it, {way_round}." if way_round else problem)
        self.problem = problem


@contextmanager
def suggest_alternative(way_round: str) -> Iterator[None]:
    """Let a failed download say how to do without the model. The outermost caller knows the user's options best."""
    try:
        yield
    except NotDownloaded as error:
        raise NotDownloaded(error.problem, way_round) from error


def cause_of(error: BaseException) -> str:
    """Why a download failed. The client wraps the first cause in its own errors, whose text may hold a signed link."""
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"the Hub answered {status}"
    if type(error).__name__ == "OfflineModeIsEnabled":
        return "HF_HUB_OFFLINE is set"
    if earlier := error.__cause__ or error.__context__:
        return cause_of(earlier)
    return getattr(error, "strerror", None) or type(error).__name__


def _damaged(file: Path) -> bool:
    """The client names a file's blob by its hash. One that matched is not read again until its size or date changes."""
    blob, stat = file.resolve(), file.stat()
    checked = own_cache() / "checked" / digest([str(blob), stat.st_size, stat.st_mtime_ns])[:16]
    if not _HASH.fullmatch(blob.name) or checked.exists():
        return False
    begun = hashlib.sha256() if len(blob.name) == 64 else hashlib.sha1(b"blob %d\0" % stat.st_size)
    with blob.open("rb") as stream:
        if hashlib.file_digest(stream, lambda: begun).hexdigest() != blob.name:
            return True
    checked.parent.mkdir(parents=True, exist_ok=True)
    checked.touch()
    return False


def download(repo: str, revision: str | None, files: Sequence[str], optional: Sequence[str] = ()) -> Path:
    """The folder that holds `files`, and any that match a pattern of `optional`.

    A commit never changes, so once its `files` are there and whole, the network is not asked.
    """
    from huggingface_hub import HfApi, constants, hf_hub_download, snapshot_download
    from huggingface_hub.utils import disable_progress_bars, enable_progress_bars

    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots")
    folder, patterns = snapshots / (revision or ""), [*files, *optional]
    try:
        if not (_HASH.fullmatch(revision or "") and all((folder / name).exists() for name in files)):
            disable_progress_bars()
            with suppress(Exception):  # offline, the client may still find the model in its cache
                info = HfApi().model_info(repo, revision=revision, files_metadata=True, timeout=10)
                wanted = [one for one in info.siblings or [] if any(fnmatch(one.rfilename, p) for p in patterns)]
                new = [one for one in wanted if not (snapshots / str(info.sha) / one.rfilename).exists()]
                if any(one.rfilename.endswith(".safetensors") for one in new):
                    size = sum(one.size or 0 for one in new) / 1e6
                    notice(f"Downloading {repo}{f' ({size:,.0f} MB)' if size >= 1 else ''}. This happens once.")
                    enable_progress_bars()
            folder = Path(snapshot_download(repo, revision=revision, allow_patterns=patterns))
        for file in sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()}):
            if _damaged(file):
                notice(f"{file} is damaged, so it is downloaded again.")
                hf_hub_download(repo, file.relative_to(folder).as_posix(), revision=folder.name, force_download=True)
    except Exception as error:  # the client's errors share no base class across its versions
        cure = "check the connection and the free disk space"
        raise NotDownloaded(f"{repo} could not be downloaded ({cause_of(error)}); {cure}.") from error
    return folder


def local_model(name: str | Path) -> Path | None:
    """The model folder in `name`, which may be a run's. `reference` and `dialogue` are the two that ship."""
    shipped = {"reference": [shipped_folder() / "model"], "dialogue": [shipped_folder() / "dialogue"]}
    places = [Path(os.path.expanduser(name), part) for part in (".", "model")] + shipped.get(name, [])  # type: ignore[arg-type]
    return next((folder for folder in places if (folder / "config.json").is_file()), None)


def is_hub_name(name: str | Path) -> bool:
    """OWNER/NAME, unless OWNER is a folder here: then it is more likely a mistyped path."""
    found = isinstance(name, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
    return bool(found and not Path(found[1]).is_dir())
