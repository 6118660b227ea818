"""A notebook as one file that runs where the project is not installed.

A push carries neither modules nor parameters, so both are written into cells. The package's few large data files would
not fit; they come from the store. No token is ever packed.
"""

import base64
import io
import json
import tempfile
import tomllib
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from regdial.errors import UserError
from regdial.files import digest, files_under, sha256, write_text
from regdial.places import notebook_path, shipped_folder
from regdial.relay.bundles import send
from regdial.relay.state import Relay, State
from regdial.settings.tracks import STAGES

SESSION_NOTEBOOK = "session.ipynb"
TOKEN_FILE = "regdial-hub-token.txt"
NOTEBOOK_OPENING = rb'\{"cells": \[\{"cell_type": "code", "source": "import base64.{,200}regdial-code-'
PACKAGE = Path(__file__).parents[1]
_LIMIT_BYTES = 900_000  # Kaggle refuses a source of 1 MB
_LARGE_BYTES = 50_000  # a larger data file goes by the store, so importing a module must not need it


def _notebooks() -> list[Path]:
    return sorted(notebook_path("any").parent.glob("*.ipynb"))


def package_files(large: bool) -> dict[Path, Path]:
    """The package's large data files, or all its others, with their packed names. The shipped models stay behind."""
    files = [file for file in files_under(PACKAGE) if file.suffix not in (".pyc", ".ipynb")]
    files = [file for file in files if shipped_folder() not in file.parents]
    files = [file for file in files if large == (file.suffix != ".py" and file.stat().st_size > _LARGE_BYTES)]
    notebooks = {} if large else {file: Path("regdial/notebooks", file.name) for file in _notebooks()}
    return {file: file.relative_to(PACKAGE.parent) for file in files} | notebooks


@cache
def _code() -> str:
    """A zip within a zip, since files that are compressed together take far less room."""
    inner, outer = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        for file, name in package_files(large=False).items():
            archive.writestr(zipfile.ZipInfo(name.as_posix()), file.read_bytes())  # undated, so that packs compare
    with zipfile.ZipFile(outer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("package.zip"), inner.getvalue(), zipfile.ZIP_BZIP2)
    return base64.b85encode(outer.getvalue()).decode()


def data_digest() -> str:
    """Changes with the package's large data files, which a packed notebook takes from the store."""
    return digest(sorted(map(sha256, package_files(large=True))))[:12]


def requirements() -> list[str]:
    if PACKAGE in notebook_path("any").parents:  # an installed package; a checkout has its notebooks beside it
        return [line for line in metadata.requires("regdial") or [] if "extra ==" not in line]
    return tomllib.loads((PACKAGE.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]


def code_cell(source: str, *tags: str) -> dict[str, Any]:
    return {"cell_type": "code", "source": source, "metadata": {"tags": tags}, "outputs": [], "execution_count": None}


def notebook_text(cells: list[dict[str, Any]]) -> str:
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}  # a `kaggle` block costs the TPU
    numbered = [cell | {"id": f"cell-{number}"} for number, cell in enumerate(cells)]
    return json.dumps({"cells": numbered, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5})


def _assemble(store: str, cells: list[dict[str, Any]]) -> str:
    unpack = Path(__file__).with_name("first_cell.txt").read_text(encoding="utf-8")
    first = unpack.format(code=_code(), store=store, requirements=requirements(), data_digest=data_digest())
    text = notebook_text([code_cell(first), *cells])
    if len(text) > _LIMIT_BYTES:
        raise UserError(f"the packed notebook has {len(text):,} bytes, over {_LIMIT_BYTES:,}; clear notebook outputs.")
    return text


def pack_session(store: str, platform: str, session: str = "", seconds: float = 0) -> str:
    """The notebook that is one relay session. With 0 seconds it takes the platform's limit."""
    parameters = code_cell(f"PLATFORM = {platform!r}\nSESSION = {session!r}\nSECONDS = {seconds:.0f}", "parameters")
    return _assemble(store, [parameters, code_cell("remote.run_session(relay, PLATFORM, SESSION, SECONDS, began)")])


def pack_notebook(store: str, number: str) -> tuple[str, str]:
    """The file name and text of a notebook of the series, set to work on a copy of the stored run in `./run`."""
    number = number.split("_")[0].zfill(2)
    source = next((file for file in _notebooks() if file.name.startswith(f"{number}_")), None)
    if source is None:
        raise UserError(f"there is no notebook {number}; choose from {', '.join(f.name[:2] for f in _notebooks())}.")
    cells = []
    for cell in json.loads(source.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            cell |= {"outputs": [], "execution_count": None}
        cells.append(cell)
        if number in STAGES and "parameters" in cell["metadata"].get("tags", []):
            cells.append(code_cell(f"OUT = remote.copy_run(relay, {number!r})"))
    return source.name, _assemble(store, cells)


def _data_label() -> str:
    """Names the version of the package that a store holds."""
    return f"data_{digest([_code(), *map(sha256, package_files(large=True))])[:12]}"


def share_package(relay: Relay, state: State) -> State:
    """Put the package's large files in the store, with a session notebook for platforms that cannot be sent one."""
    large = package_files(large=True)
    assets = {"data": send(relay, state["run"], _data_label(), PACKAGE.parent, large, relay.nonce())}
    with tempfile.TemporaryDirectory() as scratch:
        notebook = Path(scratch, SESSION_NOTEBOOK)
        write_text(notebook, pack_session(relay.store.name, "local"))
        assets[SESSION_NOTEBOOK] = send(relay, state["run"], "session", notebook.parent, [notebook], relay.nonce())
    return relay.update(lambda state: state.update({"assets": assets}), list(assets.values()))


def keep_package_current(relay: Relay, state: State) -> State:
    """Share the package, unless the store holds this very version of it."""
    current = "data" in state["assets"] and _data_label() in state["assets"]["data"]["path"]
    return state if current else share_package(relay, state)
