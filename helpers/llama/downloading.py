"""Pretrained models that regdial fetches by itself, on first use, into the Hub client's own cache."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import UserError, notice


class NotDownloaded(UserError):
    """A model is not on this machine, and the Hub did not give it."""


def download(repo: str, revision: str, files: Sequence[str]) -> Path:
    """The folder that holds `files` of the commit `revision`. Once they are there, the network is not asked."""
    from huggingface_hub import HfApi, constants, snapshot_download
    from huggingface_hub.utils import enable_progress_bars

    folder = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}", "snapshots", revision)
    if all((folder / name).exists() for name in files):
        return folder
    try:
        listed = HfApi().model_info(repo, revision=revision, files_metadata=True, timeout=10).siblings or []
        size = sum(file.size or 0 for file in listed if file.rfilename in files)
        notice(f"Downloading {repo}{f' ({size / 1e6:,.0f} MB)' if size else ''}. This happens once.")
        enable_progress_bars()
        return Path(snapshot_download(repo, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # the client's errors share no base class across its versions
        raise NotDownloaded(f"{repo} could not be downloaded ({type(error).__name__}); check the connection.") from None
