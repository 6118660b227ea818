"""regdial: measure a text's register, and write in one. Importing this package does not load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from helpers.text.register import Register

if TYPE_CHECKING:
    from pathlib import Path

    from helpers.models.writer import Writer
    from helpers.text.annotator import Measurement

__all__ = ["Register", "load", "measure"]
__version__ = "0.1.0"


def measure(text: str) -> Measurement:
    """The register of `text` under the shipped annotator: levels, raw values and the spans behind them."""
    from helpers.text.annotator import Annotator

    return Annotator.shipped().measure(text)


def load(model: str | Path | None = None) -> Writer:
    """The model in a run's folder or an exported one; by default, the one that ships with the package."""
    from helpers.models.writer import Writer, find_model

    return Writer.load(find_model(model))
