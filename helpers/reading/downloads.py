"""Public data on this machine: NLTK's corpora, and files pinned by commit and SHA-256."""

import hashlib
import os
import socket
import sys
import tempfile
import tomllib
import urllib.request
import zipfile
import zlib
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..errors import UserError, notice
from .streams import open_binary

_ORIGIN = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 15


class Unavailable(UserError):
    """A pinned file is in no mirror, and cannot be downloaded."""


@cache
def _pins() -> dict[str, dict[str, Any]]:
    """Repository, commit, path, size and SHA-256 by local name. A file made from its origin has no path."""
    sets = tomllib.loads((Path(__file__).parent / "pins.toml").read_text(encoding="utf-8"))
    return {f"{name}/{file}": facts | pin for name, facts in sets.items() for file, pin in facts["files"].items()}


def _matches(path: Path, pin: dict[str, Any]) -> bool:
    try:
        with open_binary(path) as file:
            return hashlib.file_digest(file, "sha256").hexdigest() == pin["sha256"]  # type: ignore[call-overload]
    except (OSError, EOFError, zlib.error):
        return False


def pinned(local: str) -> Path:
    """A checked copy of a pinned file, from REGDIAL_MIRROR or else its origin. Open it with `open_binary`."""
    if not (pin := _pins().get(local)):
        raise UserError(f"{local} is not a pinned file; the names are in helpers/reading/pins.toml.")
    if (mirror := os.environ.get("REGDIAL_MIRROR")) and (path := Path(mirror).expanduser() / local).exists():
        if not _matches(path, pin):
            raise UserError(f"{local} in REGDIAL_MIRROR does not match its SHA-256; replace it or delete it.")
        return path
    if "path" not in pin:
        raise Unavailable(f"{local} has no byte-equal origin; set REGDIAL_MIRROR to a folder that holds it.")
    home = os.environ.get("REGDIAL_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "regdial"
    path = Path(home).expanduser() / local.removesuffix(".gz")
    if not _matches(path, pin):
        _download(local, pin, path)
    return path


def _download(local: str, pin: dict[str, Any], path: Path) -> None:
    url = f"{_ORIGIN}/{pin['repo']}/{pin['commit']}/{quote(pin['path'])}"
    cure = "try again, or set REGDIAL_MIRROR to a folder that holds it"
    try:
        with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as reply:
            content = reply.read(pin["bytes"] + 1)  # none is larger than a few megabytes
        if hashlib.sha256(content).hexdigest() != pin["sha256"]:
            raise UserError(f"{local} came from its origin with the wrong SHA-256; {cure}.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:  # several runs may share the cache
            (Path(scratch) / path.name).write_bytes(content)
            (Path(scratch) / path.name).replace(path)
    except (OSError, HTTPException) as error:
        raise Unavailable(f"{local} could not be downloaded ({getattr(error, 'reason', error)}); {cure}.") from None


def _nltk_homes() -> list[Path]:
    homes = [*os.environ.get("NLTK_DATA", "").split(os.pathsep)]
    homes += [f"{sys.prefix}/{folder}nltk_data" for folder in ("", "share/", "lib/")] + ["~/nltk_data"]
    homes += [f"{os.environ['APPDATA']}/nltk_data"] if "APPDATA" in os.environ else []
    homes += [f"/usr/{folder}/nltk_data" for folder in ("share", "local/share", "lib", "local/lib")]
    return [Path(home).expanduser() for home in homes if home]


def _installed(corpus: str) -> Path | zipfile.Path | None:
    for home in _nltk_homes():
        if zipfile.is_zipfile(packed := home / f"corpora/{corpus}.zip"):  # first, as unpacking may have been cut short
            return zipfile.Path(packed, f"{corpus}/")
        if (home / "corpora" / corpus).is_dir():
            return home / "corpora" / corpus
    return None


def nltk_corpus(corpus: str) -> Path | zipfile.Path:
    """The folder of one of NLTK's corpora, zipped or not, downloaded if it is nowhere on this machine."""
    if found := _installed(corpus):
        return found
    from nltk.downloader import Downloader, ErrorMessage

    notice(f"Downloading NLTK's {corpus} corpus.")
    home = _nltk_homes()[0] if os.environ.get("NLTK_DATA") else Path.home() / "nltk_data"
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # the downloader sets none of its own
    try:
        messages = Downloader().incr_download(corpus, str(home))
        cause = "; ".join(str(message.message) for message in messages if isinstance(message, ErrorMessage))
    except (OSError, ValueError, SyntaxError, HTTPException) as error:
        cause = str(error)
    finally:
        socket.setdefaulttimeout(before)
    if found := _installed(corpus):
        return found
    raise UserError(
        f"NLTK's {corpus} corpus is not installed and could not be downloaded ({cause[:200]}); go online, "
        "install conda-forge's nltk_data, set NLTK_DATA, or give your own text with --data."
    )
