"""regdial: measure a text's register, and write in one. Importing this package does not load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from helpers.text.register import Register

if TYPE_CHECKING:
    from pathlib import Path

    from helpers.models.talk import Talker
    from helpers.models.writer import Writer
    from helpers.text.annotator import Measurement

__all__ = ["Register", "load", "load_dialogue", "measure"]
__version__ = "0.1.0"


def measure(text: str) -> Measurement:
    """The register of `text` under the shipped annotator: levels, raw values and the spans behind them."""
    from helpers.text.annotator import Annotator

    return Annotator.shipped().measure(text)


def load(model: str | Path | None = None) -> Writer:
    """The Llama in a run's folder, an export or a Hub repo; by default, the one that ships with the package."""
    from helpers.models.finding import find_llama
    from helpers.models.writer import Writer

    return Writer.load(find_llama(model))


def load_dialogue(model: str | Path = "dialogue", backend: str = "torch") -> Talker:
    """The dialogue GRU in a folder; by default, the one that ships. The `vulkan` back end never loads torch."""
    from helpers.models.finding import find_gru
    from helpers.models.talk import Talker

    return Talker.load(find_gru(model), backend)
