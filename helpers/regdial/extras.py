"""The `train` extra: what a plain install lacks, and the one line that says how to add it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from regdial.errors import UserError

TRAIN_EXTRA = "train"
# As in pyproject.toml. Each is imported under the name by which it is installed.
TRAIN_PACKAGES = tuple(
    "datasets ipykernel ipywidgets matplotlib nltk papermill pooch psutil torch transformers".split()
)
_THEIR_DEPENDENCIES = ("IPython", "jupyter_client", "nbclient", "nbformat")  # which we import too


def require_train_extra() -> None:
    """Refuse to go on without it. The cure lists packages, as `regdial[train]` would name another project on PyPI."""
    if missing := [name for name in TRAIN_PACKAGES if not find_spec(name)]:
        cure = f"run `pip install {' '.join(missing)}`"
        raise UserError(f"this needs the packages of regdial's `{TRAIN_EXTRA}` extra; {cure}.") from None


@contextmanager
def explain_missing_extra() -> Iterator[None]:
    """Turn the failed import of one of its packages into that line."""
    try:
        yield
    except ModuleNotFoundError as error:
        package, _, _ = (error.name or "").partition(".")
        if package in (*TRAIN_PACKAGES, *_THEIR_DEPENDENCIES):
            require_train_extra()
        raise
