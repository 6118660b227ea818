"""regdial: measure a text's register, and write in one. Importing this package does not load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from regdial.dials.register import Register

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from regdial.decoding.writer import Writer
    from regdial.dials.annotator import Measurement
    from regdial.dials.dial import Dial
    from regdial.gru.talk import Talker
    from regdial.rewriting.rewriter import Rewrite

    Dials = Iterable[Dial | str | Path]  # your own, or their files

__all__ = ["Register", "annotate", "load", "load_dialogue", "measure", "rewrite"]
__version__ = "0.2.0"


def measure(text: str, *, dials: Dials = ()) -> Measurement:
    """Measure the register of `text` with the shipped annotator: levels, raw values and the spans behind them."""
    from regdial.dials.annotator import Annotator

    return Annotator.shipped().with_dials(dials).measure(text)


def annotate(data: Any, column: str | None = None, *, dials: Dials = (), raw: bool = False) -> Any:
    """Add a column of levels for each dial to a pandas or Polars frame, a Dataset or a list; `raw` adds the values."""
    from regdial.dials.annotator import Annotator
    from regdial.dials.frames import with_levels

    return with_levels(data, Annotator.shipped().with_dials(dials), column, raw)


def rewrite(
    text: str,
    to: str | Register,
    *,
    seed: int = 0,
    quick: bool = False,
    model: str | Path | None = None,
    upstream: str | None = None,
    dials: Dials = (),
) -> Rewrite:
    """Rewrite `text` in the register `to`, a preset's name or levels. The string also has `levels` and `kept`."""
    from regdial.rewriting.loading import load_rewriter
    from regdial.rewriting.rewriter import check_length, register_of

    check_length(text)
    request = register_of(to)  # a mistake is named before any model is loaded
    return load_rewriter(model, quick, upstream).with_dials(dials).rewrite(text, request, seed)


def load(model: str | Path | None = None, *, dials: Dials = ()) -> Writer:
    """Load the Llama in a run's folder, an export or a Hub repo; by default, the one that ships with the package."""
    from regdial.decoding.writer import Writer
    from regdial.llama.finding import find_llama

    return Writer.load(find_llama(model)).with_dials(dials)


def load_dialogue(model: str | Path = "dialogue", backend: str = "torch") -> Talker:
    """Load the dialogue GRU in a folder; by default, the one that ships. The `vulkan` back end never loads torch."""
    from regdial.gru.talk import Talker
    from regdial.llama.finding import find_gru

    return Talker.load(find_gru(model), backend)
