"""Rate texts blind, and see how far you agree with the annotator. The ratings stay in a file of your own."""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from random import Random
from typing import Any

import ipywidgets as widgets
import polars as pl

from ..dials import reach
from ..dials.annotator import Annotator
from ..dials.register import DIALS, Register
from ..errors import UserError
from ..files import read_json, write_json
from ..writing.writer import Writer
from .controls import DialSliders, errors_shown


def _stored(path: Path) -> list[dict[str, Any]]:
    ratings = read_json(path).get("ratings") if path.exists() else []
    if not isinstance(ratings, list):
        raise UserError(f"{path} is not a file of ratings; name another.")
    return ratings


def agreement(path: Path, annotator: Annotator) -> pl.DataFrame:
    """For each dial that was rated: how many texts, the share at the annotator's level, and the mean gap above it."""
    pairs = [
        {"dial": dial, "yours": level, "measured": getattr(annotator.measure(rating["text"]).levels, dial)}
        for rating in _stored(path)
        for dial, level in rating["levels"].items()
    ]
    gap = pl.col("yours") - pl.col("measured")
    frame = pl.DataFrame(pairs, schema={"dial": pl.Enum(DIALS), "yours": pl.Int64, "measured": pl.Int64})
    scores = {
        "texts": pl.len(),
        "same level": (gap == 0).mean(),
        "levels apart": gap.abs().mean(),
        "you above": gap.mean(),
    }
    return frame.group_by("dial").agg(**scores).sort("dial")


def texts_to_rate(writer: Writer) -> Iterator[str]:
    """Endless texts, each asked for with two dials set at random."""
    random = Random()
    while True:
        register = Register(**dict(random.sample(list(random.choice(reach.ALL_SETTINGS).items()), 2)))
        yield from writer.write_all([("", register)])


def rating(texts: Iterator[str], annotator: Annotator, path: Path) -> widgets.VBox:
    """One text at a time, with neither its request nor its measurement. Each rating is added to the file `path`."""
    shown, status, current = widgets.HTML(), widgets.HTML(), [""]
    sliders = DialSliders(Register(), lambda: None, unset="skip")
    save, compare = widgets.Button(description="Save, and next"), widgets.Button(description="Compare")

    def advance(_: Any = None) -> None:
        with errors_shown(status):
            ratings = _stored(path)
            if current[0] and (levels := dict(sliders.register.items())):
                write_json(path, {"ratings": (ratings := [*ratings, {"text": current[0], "levels": levels}])})
            current[0] = next(texts, "")
            text = escape(current[0]) or "<i>There are no more texts.</i>"
            shown.value = (
                f'<blockquote class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap">{text}</blockquote>'
            )
            sliders.set(Register())
            status.value = f"{len(ratings)} rated, in {escape(path.name)}"

    def reveal(_: Any) -> None:
        with errors_shown(status):
            line = "<b>{}</b>: {} rated, {:.0%} at the annotator's level, {:.2f} levels apart, you {:+.2f} on average"
            status.value = (
                "<br>".join(line.format(*row) for row in agreement(path, annotator).rows()) or "Rate a text first."
            )

    save.on_click(advance)
    compare.on_click(reveal)
    advance()
    return widgets.VBox([shown, sliders.box, widgets.HBox([save, compare]), status]).add_class("rating")
