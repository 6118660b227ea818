"""Public data on this machine: NLTK's corpora, and files pinned by commit and SHA-256."""

import hashlib
import os
import socket
import tomllib
import zipfile
from contextlib import suppress
from fnmatch import fnmatch
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pooch

from regdial.errors import UserError, notice
from regdial.files import own_cache
from regdial.reading.streams import open_binary

_ORIGIN = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 15


class Unavailable(UserError):
    """Data cannot be downloaded for now, and no mirror holds it."""


@cache
def _pins() -> dict[str, dict[str, Any]]:
    """Repository, commit, path, size and SHA-256 by local name. A file made from its origin has no path."""
    sets = tomllib.loads((Path(__file__).parent / "pins.toml").read_text(encoding="utf-8"))
    pins = {}
    for name, facts in sets.items():
        for file, pin in facts["files"].items():
            pins[f"{name}/{file}"] = facts | pin
    return pins


def _find_in_mirror(local: str, sha256: str) -> Path | None:
    mirror = os.environ.get("REGDIAL_MIRROR")
    if not mirror:
        return None
    path = Path(mirror).expanduser() / local
    if not path.exists():
        return None
    with suppress(Exception), open_binary(path) as file:  # each decompressor has errors of its own
        if hashlib.file_digest(file, "sha256").hexdigest() == sha256:  # type: ignore[call-overload]
            return path
    raise UserError(f"{local} in REGDIAL_MIRROR does not match its SHA-256; replace it or delete it.")


def _download(local: str, pin: dict[str, Any]) -> Path:
    if "path" not in pin:
        raise Unavailable(f"{local} has no exact copy to download; set REGDIAL_MIRROR to a folder that holds it.")
    url = f"{_ORIGIN}/{pin['repo']}/{pin['commit']}/{quote(pin['path'])}"
    downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
    cure = "try again, or set REGDIAL_MIRROR to a folder that holds it"
    try:
        return Path(pooch.retrieve(url, pin["sha256"], local.removesuffix(".gz"), own_cache(), downloader=downloader))
    except OSError as error:
        raise Unavailable(f"{local} could not be downloaded ({str(error)[:200]}); {cure}.") from None
    except ValueError:
        raise UserError(f"{local} came from its origin with the wrong SHA-256; {cure}.") from None


def pinned_file(local: str) -> Path:
    """A checked copy of a pinned file, from REGDIAL_MIRROR or else its origin. Open it with `open_binary`."""
    pin = _pins().get(local)
    if not pin:
        raise UserError(f"{local} is not a pinned file; the names are in helpers/regdial/reading/pins.toml.")
    return _find_in_mirror(local, pin["sha256"]) or _download(local, pin)


def _find_installed(corpus: str, homes: list[str]) -> Path | zipfile.Path | None:
    for home in map(Path, homes):
        packed = home / f"corpora/{corpus}.zip"
        if zipfile.is_zipfile(packed):  # first, as unpacking may have been cut short
            return zipfile.Path(packed, f"{corpus}/")
        if (home / "corpora" / corpus).is_dir():
            return home / "corpora" / corpus
    return None


def nltk_corpus(corpus: str) -> Path | zipfile.Path:
    """The folder of one of NLTK's corpora, zipped or not, downloaded if it is nowhere on this machine."""
    from nltk.data import path as known_homes
    from nltk.downloader import Downloader, ErrorMessage

    asked = [os.path.expanduser(home) for home in os.environ.get("NLTK_DATA", "").split(os.pathsep) if home]
    homes = asked + known_homes  # NLTK reads the variable only when it is imported
    if found := _find_installed(corpus, homes):
        return found
    notice(f"Downloading NLTK's {corpus} corpus.")
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # the downloader sets none of its own
    try:
        messages = Downloader().incr_download(corpus, homes[0])
        cause = "; ".join(str(message.message) for message in messages if isinstance(message, ErrorMessage))
    except (OSError, ValueError, SyntaxError, HTTPException) as error:
        cause = str(error)
    finally:
        socket.setdefaulttimeout(before)
    if found := _find_installed(corpus, homes):
        return found
    raise UserError(
        f"NLTK's {corpus} corpus is not installed and could not be downloaded ({cause[:200]}); go online, "
        "run `conda install -c conda-forge nltk_data`, set NLTK_DATA, or give your own text with --data."
    )


def nltk_files(spelling: str) -> list[tuple[Any, str]]:
    """The files that `CORPUS/PATTERN` names, each with its name, as `parse_files` takes them."""
    corpus, _, pattern = spelling.partition("/")
    folder = nltk_corpus(corpus)
    if names := sorted(file.name for file in folder.iterdir() if fnmatch(file.name, pattern)):
        return [(folder / name, name) for name in names]
    raise UserError(f"NLTK's {corpus} corpus has no {pattern}; delete that corpus and install it again.")
