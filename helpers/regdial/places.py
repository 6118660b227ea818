"""Where things lie: the notebooks, the shipped models, and a run's folder."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).parent
_CHECKOUT = _PACKAGE.parents[1]
ATTACHED = Path("../input")  # where Kaggle mounts a notebook's inputs, seen from its working folder


def notebook_path(name: str) -> Path:
    """Where the notebook `name` lies: inside an installed package, or beside a checkout's."""
    home = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _CHECKOUT
    return home / "notebooks" / f"{name}.ipynb"


def shipped_folder() -> Path:
    """What holds the shipped `model/`: inside an installed package, or a checkout's `outputs/reference`."""
    return _PACKAGE / "reference" if (_PACKAGE / "reference").is_dir() else _CHECKOUT / "outputs/reference"


def outputs_folder() -> Path:
    """`outputs/` here, or beside `notebooks/` for a kernel that JupyterLab started in there."""
    return Path("../outputs" if Path.cwd().name == "notebooks" else "outputs")


def run_folder(profile: str, out: str | Path) -> Path:
    """Return `out` if it is given, or else the profile's folder under `outputs/`."""
    if out:
        return Path(os.path.expanduser(out))
    if profile == "reference":  # outputs/reference is what ships
        return outputs_folder() / "reference-run"
    return outputs_folder() / (profile or "quick")


def child_environment() -> dict[str, str]:
    """Return an environment in which `python -m regdial` is this very package, whatever the working folder holds."""
    path = os.pathsep.join(filter(None, [str(_PACKAGE.parent), os.environ.get("PYTHONPATH")]))
    return dict(os.environ) | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}
