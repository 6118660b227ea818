"""Every figure is drawn from one stored result, so the two cannot drift.

A module listed here has `FIGURES`: a figure's name, to the result it reads and the function that draws it.
"""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.display import Image
from matplotlib.figure import Figure

from helpers.errors import notice
from helpers.files import aside, read_json
from helpers.report.evaluation_figures import comparison

_MODULES = (
    "corpus_figures",
    "annotator_figures",
    "model_figures",
    "evaluation_figures",
    "relay_figures",
    "speed_figures",
)


def _catalogue() -> dict[str, tuple[str, Callable[[dict[str, Any]], Figure]]]:
    modules = (
        importlib.import_module(f"helpers.report.{name}")
        for name in _MODULES
        if importlib.util.find_spec(f"helpers.report.{name}")
    )  # TEMP
    return {name: entry for module in modules for name, entry in module.FIGURES.items()}


def save(figure: Figure, path: Path) -> Path:
    """Write a PNG whose bytes depend on the picture alone."""
    with aside(path) as scratch:
        figure.savefig(scratch, format="png", metadata={"Software": None})
    return path


def draw(folder: Path, name: str) -> Image:
    """Draw `figures/<name>.png` in a run's folder, and return it for a notebook to show."""
    result, plot = _catalogue()[name]
    path = save(plot(read_json(folder / "results" / f"{result}.json")), folder / "figures" / f"{name}.png")
    return Image(path.read_bytes())


def redraw(folder: Path) -> list[Path]:
    """Draw every figure whose result the folder holds."""
    names = [name for name, (result, _) in _catalogue().items() if (folder / "results" / f"{result}.json").exists()]
    for name in names:
        draw(folder, name)
    return [folder / "figures" / f"{name}.png" for name in names]


def compare(folders: list[Path]) -> Path:
    """Draw the runs' calibration side by side, as `figures/comparison.png` of the first."""
    runs = {str(folder): read_json(folder / "results" / "evaluation.json") for folder in folders}
    if len({result["annotator"]["digest"] for result in runs.values()}) > 1:
        notice("These runs were measured by different annotators, so their errors are not on one scale.")
    return save(comparison(runs), folders[0] / "figures" / "comparison.png")
