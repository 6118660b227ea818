"""What `--store` means: a Hub repo, or a folder."""

import re
from pathlib import Path

from regdial.errors import UserError
from regdial.relay.stores import FREE_HUB_GIGABYTES, FolderStore, Store


def open_store(name: str, hub_gigabytes: int = FREE_HUB_GIGABYTES) -> Store:
    """`OWNER/NAME` and `hf:OWNER/NAME` are a Hub repo wherever they are typed. Any other name is a folder."""
    if not name.strip() or "://" in name:
        raise UserError(f"--store '{name}' is neither a folder nor a Hub repo; write ./FOLDER or OWNER/NAME.")
    looks_like_repo = re.fullmatch(r"\w[\w-]*/[\w.-]+", name)
    if looks_like_repo and Path(name).is_dir():
        cure = f"write hf:{name} for the Hub, or ./{name} for the folder"
        raise UserError(f"--store {name} could be a Hub repo or the folder of that name; {cure}.")
    if looks_like_repo or name.startswith("hf:"):
        from regdial.relay.hub import HubStore

        return HubStore(name.removeprefix("hf:"), hub_gigabytes * 10**9)
    return FolderStore(Path(name))
