"""Every figure is drawn from one stored result, so the two cannot drift."""

from pathlib import Path

from IPython.display import Image
from matplotlib.figure import Figure

from helpers.errors import notice
from helpers.files import aside, read_json
from helpers.report import (
    annotator_figures,
    corpus_figures,
    evaluation_figures,
    model_figures,
    relay_figures,
    speed_figures,
)

# A figure's name, to the result it reads and the function that draws it.
_CATALOGUE = {
    **corpus_figures.FIGURES,
    **annotator_figures.FIGURES,
    **model_figures.FIGURES,
    **evaluation_figures.FIGURES,
    **relay_figures.FIGURES,
    **speed_figures.FIGURES,
}


def _save(figure: Figure, path: Path) -> Path:
    """Write a PNG whose bytes depend on the picture alone."""
    with aside(path) as scratch:
        figure.savefig(scratch, format="png", metadata={"Software": None})
    return path


def draw(folder: Path, name: str) -> Image:
    """Draw `figures/<name>.png` in a run's folder, and return it for a notebook to show."""
    result, plot = _CATALOGUE[name]
    path = _save(plot(read_json(folder / "results" / f"{result}.json")), folder / "figures" / f"{name}.png")
    return Image(path.read_bytes())


def redraw(folder: Path) -> list[Path]:
    """Draw every figure whose result the folder holds."""
    names = [name for name, (result, _) in _CATALOGUE.items() if (folder / "results" / f"{result}.json").exists()]
    for name in names:
        draw(folder, name)
    return [folder / "figures" / f"{name}.png" for name in names]


def compare(folders: list[Path]) -> Path:
    """Draw the runs' calibration side by side, as `figures/comparison.png` of the first."""
    runs = {str(folder): read_json(folder / "results" / "evaluation.json") for folder in folders}
    if len({result["annotator"]["digest"] for result in runs.values()}) > 1:
        notice("These runs were measured by different annotators, so their errors are not on one scale.")
    return _save(evaluation_figures.comparison(runs), folders[0] / "figures" / "comparison.png")
