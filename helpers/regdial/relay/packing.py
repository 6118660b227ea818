"""A notebook as one file that runs where the project is not installed.

A push carries neither modules nor parameters, so both are written into cells. The package's data files and notebooks
would not fit, so they come from the store. No token is ever packed.
"""

import base64
import bz2
import io
import json
import shutil
import tempfile
import tomllib
import zipfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from regdial.errors import UserError
from regdial.extras import TRAIN_EXTRA
from regdial.files import digest, files_under, sha256, write_text
from regdial.places import notebook_path, shipped_folder
from regdial.relay.bundles import send
from regdial.relay.state import Relay, State
from regdial.relay.stores import Blob
from regdial.settings.tracks import STAGES

SESSION_NOTEBOOK = "session.ipynb"
TOKEN_FILE = "regdial-hub-token.txt"
NOTEBOOK_OPENING = rb'\{"cells": \[\{"cell_type": "code", "source": "import base64.{,200}regdial-code-'
PACKAGE = Path(__file__).parents[1]
_LIMIT_BYTES = 900_000  # Kaggle refuses a source of 1 MB
_CODE_SUFFIXES = (".py", ".toml")  # any other file goes by the store, so importing `remote` must not need it


def _notebooks() -> list[Path]:
    return sorted(notebook_path("any").parent.glob("*.ipynb"))


def package_files() -> dict[Path, Path]:
    """Every file of the package and every notebook, with its packed name. The shipped models stay behind."""
    models = shipped_folder()
    names = {}
    for file in files_under(PACKAGE):
        if file.suffix not in (".pyc", ".ipynb") and models not in file.parents:
            names[file] = file.relative_to(PACKAGE.parent)
    for file in _notebooks():
        names[file] = Path("regdial/notebooks", file.name)
    return names


def _data_files() -> dict[Path, Path]:
    return {file: name for file, name in package_files().items() if file.suffix not in _CODE_SUFFIXES}


@cache
def _code() -> str:
    """The package's code as text. The zip is compressed as a whole, which takes far less room than file by file."""
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        for file, name in package_files().items():
            if file.suffix in _CODE_SUFFIXES:
                archive.writestr(zipfile.ZipInfo(name.as_posix()), file.read_bytes())  # undated, so that packs compare
    return base64.b85encode(bz2.compress(zipped.getvalue())).decode()


def data_digest() -> str:
    """A digest of the files that a packed notebook takes from the store."""
    return digest(sorted(map(sha256, _data_files())))[:12]


def requirements() -> list[str]:
    """The packages that regdial depends on, with those of its `train` extra."""
    if PACKAGE in notebook_path("any").parents:  # an installed package; a checkout has its notebooks beside it
        lines = metadata.requires("regdial") or []
        return [line for line in lines if "extra ==" not in line or f"extra == '{TRAIN_EXTRA}'" in line]
    project = tomllib.loads((PACKAGE.parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return project["dependencies"] + project["optional-dependencies"][TRAIN_EXTRA]


def code_cell(source: str, *tags: str) -> dict[str, Any]:
    return {"cell_type": "code", "source": source, "metadata": {"tags": tags}, "outputs": [], "execution_count": None}


def notebook_text(cells: list[dict[str, Any]]) -> str:
    """The JSON of a notebook with these cells."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}  # a `kaggle` block costs the TPU
    numbered = [cell | {"id": f"cell-{number}"} for number, cell in enumerate(cells)]
    return json.dumps({"cells": numbered, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 5})


def _assemble(store: str, cells: list[dict[str, Any]]) -> str:
    """A notebook of `cells`, after a first one that unpacks the code and opens `store`."""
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
    sources = {file.stem.split("_")[0]: file for file in _notebooks()}
    if number not in sources:
        raise UserError(f"there is no notebook {number}; choose from {', '.join(sources)}.")
    source = sources[number]
    cells = []
    for cell in json.loads(source.read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            cell |= {"outputs": [], "execution_count": None}
        cells.append(cell)
        if number in STAGES and "parameters" in cell["metadata"].get("tags", []):
            cells.append(code_cell(f"OUT = remote.copy_run(relay, {number!r})"))
    return source.name, _assemble(store, cells)


def _data_label() -> str:
    """A name for this version of the package, code included, by which a store's copy is known."""
    return f"data_{digest([_code(), data_digest()])[:12]}"


def _send_data(relay: Relay, run: str) -> Blob:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        for file, name in _data_files().items():  # copied, since a checkout's notebooks lie outside the package
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, root / name)
        return send(relay, run, _data_label(), root, files_under(root), relay.nonce())


def _send_session_notebook(relay: Relay, run: str) -> Blob:
    with tempfile.TemporaryDirectory() as scratch:
        notebook = Path(scratch, SESSION_NOTEBOOK)
        write_text(notebook, pack_session(relay.store.name, "local"))
        return send(relay, run, "session", notebook.parent, [notebook], relay.nonce())


def share_package(relay: Relay, state: State) -> State:
    """Put the package's data files in the store, with a session notebook for platforms that cannot be sent one."""
    assets = {"data": _send_data(relay, state["run"]), SESSION_NOTEBOOK: _send_session_notebook(relay, state["run"])}
    return relay.update(lambda state: state.update({"assets": assets}), list(assets.values()))


def keep_package_current(relay: Relay, state: State) -> State:
    """Share the package, unless the store holds this very version of it."""
    is_current = "data" in state["assets"] and _data_label() in state["assets"]["data"]["path"]
    return state if is_current else share_package(relay, state)
