"""What `--store` means: a Hub repo, or a folder."""

import re
from pathlib import Path

from ..errors import UserError
from .stores import FREE_HUB_GIGABYTES, FolderStore, Store


def open_store(name: str, hub_gigabytes: int = FREE_HUB_GIGABYTES) -> Store:
    """`OWNER/NAME` is a Hub repo unless a folder OWNER exists here; `hf:OWNER/NAME` always is. Else, a folder."""
    if not name.strip() or "://" in name:
        raise UserError(f"--store '{name}' is neither a folder nor a Hub repo; write ./FOLDER or OWNER/NAME.")
    looks_like_repo = re.fullmatch(r"(\w[\w-]*)/[\w.-]+", name)
    if name.startswith("hf:") or (looks_like_repo and not Path(looks_like_repo[1]).is_dir()):
        from .hub import HubStore

        return HubStore(name.removeprefix("hf:"), hub_gigabytes * 10**9)
    return FolderStore(Path(name))
