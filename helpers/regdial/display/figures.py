"""Every figure is drawn from one stored result, so the two cannot drift."""

from pathlib import Path

import numpy as np
from IPython.display import Image
from matplotlib.figure import Figure

from regdial.dials.annotator import Annotator
from regdial.dials.register import DIALS
from regdial.display import data_figures, evaluation_figures, training_figures
from regdial.errors import UserError
from regdial.evaluation.metrics import Interval, interval
from regdial.files import atomic_write, read_json

# A figure's name, to the result it reads and the function that draws it.
FIGURES = {
    "corpus": ("corpus", data_figures.corpus),
    "lexicon": ("lexicon", data_figures.lexicon),
    "formality": ("annotation", data_figures.formality),
    "support": ("annotation", data_figures.support),
    "stages": ("tokenization", data_figures.stages),
    "coverage": ("tokenization", data_figures.coverage),
    "model_checks": ("model_checks", training_figures.model_checks),
    "training": ("training", training_figures.training),
    "dialogue_training": ("dialogue", training_figures.dialogue_training),
    "relay_timeline": ("relay", training_figures.relay_timeline),
    "parity": ("export", training_figures.parity),
    "speed": ("speed_details", training_figures.speed),
    "rate_transfer": ("rate_transfer", training_figures.rate_transfer),
    "vulkan_speed": ("vulkan_speed", training_figures.vulkan_speed),
    "calibration": ("evaluation", evaluation_figures.calibration),
    "sweep": ("evaluation", evaluation_figures.sweep),
    "likelihood": ("evaluation", evaluation_figures.likelihood),
    "prefix_effect": ("dials", evaluation_figures.prefix_effect),
    "steering": ("scorecard", evaluation_figures.steering),
    "quality": ("scorecard", evaluation_figures.quality),
    "ablation": ("coverage", evaluation_figures.ablation),
    "replies": ("pretrained", evaluation_figures.replies),
    "dialogue_bits": ("dialogue", evaluation_figures.dialogue_bits),
}


def _save(figure: Figure, path: Path) -> Path:
    """Write a PNG whose bytes depend on the picture alone."""
    with atomic_write(path) as scratch:
        figure.savefig(scratch, format="png", metadata={"Software": None})
    return path


def draw(folder: Path, name: str) -> Image:
    """Draw `figures/<name>.png` in a run's folder, and return it for a notebook to show."""
    result, plot = FIGURES[name]
    path = _save(plot(read_json(folder / "results" / f"{result}.json")), folder / "figures" / f"{name}.png")
    return Image(path.read_bytes())


def redraw(folder: Path) -> list[Path]:
    """Draw every figure whose result the folder holds."""
    names = [name for name, (result, _) in FIGURES.items() if (folder / "results" / f"{result}.json").exists()]
    if "training" in names and "anneal" not in read_json(folder / "results/training.json")["history"][0]["validation"]:
        names.remove("training")  # that figure shows the stages, and this run read none
    for name in names:
        draw(folder, name)
    return [folder / "figures" / f"{name}.png" for name in names]


def compare(folders: list[Path]) -> tuple[Path, dict[str, dict[str, Interval]]]:
    """Measure every run's stored grid texts with the first run's annotator, and draw `figures/comparison.png` there."""
    rulers = [path for path in (folders[0] / "model/annotator", folders[0] / "annotator") if path.is_dir()]
    if not rulers:
        raise UserError(f"{folders[0]} holds no annotator; name first a run that has its model/.")
    annotator = Annotator.load(rulers[0])
    grids = {str(folder): read_json(folder / "results/scorecard.json")["grid"] for folder in folders}
    for name, grid in grids.items():
        if (dials := tuple(grid.get("dials", DIALS))) != annotator.names:  # release 0.1.0 stored no names
            raise UserError(f"{name} has other dials ({', '.join(dials)}) than {folders[0]}; redraw each on its own.")
    samples = {name: grid["samples"] for name, grid in grids.items()}
    asked = min((run["asked"] for run in samples.values()), key=len)  # a smaller grid is the start of a larger one
    levels = np.array([list(map(int, setting)) for setting in asked])
    errors: dict[str, dict[str, Interval]] = {"plain": {}, "steered": {}}
    for way, by_run in errors.items():
        rows = [row for row in range(len(asked)) if all(run[way][row] is not None for run in samples.values())]
        if not rows:
            raise UserError("these runs share no stored text to compare; evaluate them with a larger --set grid=N.")
        for name, run in samples.items():
            measured = annotator.annotate([run[way][row] for row in rows]).select(annotator.names).to_numpy()
            by_run[name] = interval(np.abs(levels[rows] - measured).mean(axis=1))
    return _save(evaluation_figures.comparison(errors, len(asked)), folders[0] / "figures/comparison.png"), errors
