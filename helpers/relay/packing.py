"""A notebook as one file that runs where the project is not installed.

A push carries neither modules nor parameters, so both are written into cells. The package's data files would not fit;
they come from the store. No token is ever packed.
"""

import base64
import io
import json
import tempfile
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..files import files_under, write_text
from ..run.folder import STAGES, notebook_path, shipped_folder
from .bundles import send
from .state import Relay, State

SESSION_NOTEBOOK = "session.ipynb"
_LIMIT_BYTES = 900_000  # Kaggle refuses a source of 1 MB
_PACKAGE = Path(__file__).parents[1]

_UNPACK = """\
import base64, io, sys, tempfile, time, zipfile

began = time.monotonic()
home = tempfile.mkdtemp(prefix="regdial-code-")
zipfile.ZipFile(io.BytesIO(base64.b64decode("{code}"))).extractall(home)
sys.path.insert(0, home)

from helpers.relay import remote

relay = remote.arrive({store!r}, {requirements!r})"""


def _notebooks() -> list[Path]:
    return sorted(notebook_path("any").parent.glob("*.ipynb"))


def _code() -> str:
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for file in sorted([*_PACKAGE.rglob("*.py"), *_PACKAGE.glob("moved/*"), _PACKAGE.with_name("regdial.py")]):
            archive.write(file, file.relative_to(_PACKAGE.parent))
        for file in _notebooks():
            archive.write(file, f"helpers/notebooks/{file.name}")
    return base64.b64encode(zipped.getvalue()).decode()


def _requirements() -> list[str]:
    if _PACKAGE in notebook_path("any").parents:  # an installed package; a checkout has its notebooks beside it
        return [line for line in metadata.requires("regdial") or [] if "extra ==" not in line]
    return tomllib.loads((_PACKAGE.parent / "pyproject.toml").read_text(encoding="utf-8"))["project"]["dependencies"]


def _cell(source: str, *tags: str) -> dict[str, Any]:
    return {"cell_type": "code", "source": source, "metadata": {"tags": tags}, "outputs": [], "execution_count": None}


def _assemble(store: str, cells: list[dict[str, Any]]) -> str:
    cells = [_cell(_UNPACK.format(code=_code(), store=store, requirements=_requirements())), *cells]
    kernel = {
        "name": "python3",
        "display_name": "Python 3",
        "language": "python",
    }  # a `kaggle` block would cost the TPU
    numbered = [cell | {"id": f"cell-{number}"} for number, cell in enumerate(cells)]
    text = json.dumps({"cells": numbered, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5})
    if len(text) > _LIMIT_BYTES:
        raise UserError(f"the packed notebook has {len(text):,} bytes, over {_LIMIT_BYTES:,}; clear notebook outputs.")
    return text


def pack_session(store: str, platform: str, session: str = "", seconds: float = 0) -> str:
    """The notebook that is one relay session. With 0 seconds it takes the platform's limit."""
    parameters = _cell(f"PLATFORM = {platform!r}\nSESSION = {session!r}\nSECONDS = {seconds:.0f}", "parameters")
    return _assemble(store, [parameters, _cell("remote.run_session(relay, PLATFORM, SESSION, SECONDS, began)")])


def pack_notebook(store: str, number: str) -> tuple[str, str]:
    """The file name and text of a notebook of the series, set to work on a copy of the stored run in `./run`."""
    number = number.split("_")[0].zfill(2)
    source = next((file for file in _notebooks() if file.name.startswith(f"{number}_")), None)
    if source is None:
        raise UserError(f"there is no notebook {number}; choose from {', '.join(f.name[:2] for f in _notebooks())}.")
    cells = []
    for cell in json.loads(source.read_bytes())["cells"]:
        cells.append(cell | {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else cell)
        if number in STAGES and "parameters" in cell["metadata"].get("tags", []):
            cells.append(_cell(f"OUT = remote.copy_run(relay, {number!r})"))
    return source.name, _assemble(store, cells)


def share_package(relay: Relay, state: State) -> State:
    """Put the package's data files in the store, with a session notebook for platforms that cannot be sent one."""
    data = [file for file in files_under(_PACKAGE) if file.suffix not in (".py", ".pyc", ".ipynb")]
    data = [file for file in data if shipped_folder() not in file.parents]  # no session needs the shipped model
    assets = {"data": send(relay, state["run"], "data", _PACKAGE.parent, data, relay.nonce())}
    with tempfile.TemporaryDirectory() as scratch:
        notebook = Path(scratch, SESSION_NOTEBOOK)
        write_text(notebook, pack_session(relay.store.name, "local"))
        assets[SESSION_NOTEBOOK] = send(relay, state["run"], "session", notebook.parent, [notebook], relay.nonce())
    return relay.update(lambda state: state.update({"assets": assets}), list(assets.values()))
