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


def _result_path(folder: Path, name: str) -> Path:
    result_name, _ = FIGURES[name]
    return folder / "results" / f"{result_name}.json"


def _write_figure(folder: Path, name: str) -> Path:
    _, plot = FIGURES[name]
    figure = plot(read_json(_result_path(folder, name)))
    return _save(figure, folder / "figures" / f"{name}.png")


def draw(folder: Path, name: str) -> Image:
    """Draw `figures/<name>.png` in a run's folder, and return it for a notebook to show."""
    return Image(_write_figure(folder, name).read_bytes())


def redraw(folder: Path) -> list[Path]:
    """Draw every figure whose result the folder holds."""
    names = [name for name in FIGURES if _result_path(folder, name).exists()]
    if "training" in names:
        history = read_json(_result_path(folder, "training"))["history"]
        if "anneal" not in history[0]["validation"]:
            names.remove("training")  # that figure shows the stages, and this run read none
    return [_write_figure(folder, name) for name in names]


def _load_annotator(folder: Path) -> Annotator:
    for path in (folder / "model/annotator", folder / "annotator"):
        if path.is_dir():
            return Annotator.load(path)
    raise UserError(f"{folder} holds no annotator; name first a run that has its model/.")


def _compare_errors(
    annotator: Annotator, asked: np.ndarray, texts_by_run: dict[str, list[str | None]]
) -> dict[str, Interval]:
    """Find each run's register error, on the requests for which every run stored a text."""
    rows = [row for row in range(len(asked)) if all(texts[row] is not None for texts in texts_by_run.values())]
    if not rows:
        raise UserError("these runs share no stored text to compare; evaluate them with a larger --set grid=N.")
    errors = {}
    for name, texts in texts_by_run.items():
        measured = annotator.annotate([texts[row] or "" for row in rows]).select(annotator.names).to_numpy()
        errors[name] = interval(np.abs(asked[rows] - measured).mean(axis=1))
    return errors


def compare(folders: list[Path]) -> tuple[Path, dict[str, dict[str, Interval]]]:
    """Measure every run's stored grid texts with the first run's annotator, and draw `figures/comparison.png` there."""
    annotator = _load_annotator(folders[0])
    samples = {}
    for folder in folders:
        grid = read_json(folder / "results/scorecard.json")["grid"]
        dials = tuple(grid.get("dials", DIALS))  # release 0.1.0 stored no names
        if dials != annotator.names:
            raise UserError(f"{folder} has other dials ({', '.join(dials)}) than {folders[0]}; redraw each on its own.")
        samples[str(folder)] = grid["samples"]
    requests = min((run["asked"] for run in samples.values()), key=len)  # a smaller grid is the start of a larger one
    asked = np.array([[int(level) for level in request] for request in requests])
    errors = {
        way: _compare_errors(annotator, asked, {name: run[way] for name, run in samples.items()})
        for way in ("plain", "steered")
    }
    figure = evaluation_figures.comparison(errors, len(asked))
    return _save(figure, folders[0] / "figures/comparison.png"), errors
