"""Every figure is drawn from one stored result, so the two cannot drift."""

from pathlib import Path

import numpy as np
from IPython.display import Image
from matplotlib.figure import Figure

from ..dials.annotator import Annotator
from ..dials.register import DIALS
from ..errors import UserError
from ..files import aside, read_json
from ..run.folder import Run
from . import (
    annotator_figures,
    corpus_figures,
    dialogue_figures,
    evaluation_figures,
    model_figures,
    relay_figures,
    reply_figures,
    scorecard_figures,
    speed_figures,
)
from .metrics import Interval, interval

# A figure's name, to the result it reads and the function that draws it.
_CATALOGUE = {
    **corpus_figures.FIGURES,
    **annotator_figures.FIGURES,
    **model_figures.FIGURES,
    **evaluation_figures.FIGURES,
    **relay_figures.FIGURES,
    **scorecard_figures.FIGURES,
    **speed_figures.FIGURES,
    **reply_figures.FIGURES,
    **dialogue_figures.FIGURES,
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
    if (folder / "run.json").exists() and Run.open(
        out=folder
    ).settings.dialogue:  # its training has a figure of its own
        names = [name for name in names if name != "training"]
    for name in names:
        draw(folder, name)
    return [folder / "figures" / f"{name}.png" for name in names]


def compare(folders: list[Path]) -> tuple[Path, dict[str, dict[str, Interval]]]:
    """Measure every run's stored grid texts with the first run's annotator, and draw `figures/comparison.png` there."""
    rulers = [path for path in (folders[0] / "model/annotator", folders[0] / "annotator") if path.is_dir()]
    if not rulers:
        raise UserError(f"{folders[0]} holds no annotator; name first a run that has its model/.")
    annotator = Annotator.load(rulers[0])
    samples = {str(folder): read_json(folder / "results/scorecard.json")["grid"]["samples"] for folder in folders}
    asked = min((run["asked"] for run in samples.values()), key=len)  # a smaller grid is the start of a larger one
    levels = np.array([list(map(int, setting)) for setting in asked])
    errors: dict[str, dict[str, Interval]] = {"plain": {}, "steered": {}}
    for way, by_run in errors.items():
        rows = [row for row in range(len(asked)) if all(run[way][row] is not None for run in samples.values())]
        if not rows:
            raise UserError("these runs share no stored text to compare; evaluate them with a larger --set grid=N.")
        for name, run in samples.items():
            measured = annotator.annotate([run[way][row] for row in rows]).select(DIALS).to_numpy()
            by_run[name] = interval(np.abs(levels[rows] - measured).mean(axis=1))
    return _save(scorecard_figures.comparison(errors, len(asked)), folders[0] / "figures/comparison.png"), errors
