"""regdial: measure a text's register, and write in one. Importing this package does not load torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from regdial.dials.register import Register
from regdial.extras import explain_missing_extra

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path
    from typing import Any

    from regdial.decoding.writer import Writer
    from regdial.dials.annotator import Measurement
    from regdial.dials.dial import Dial
    from regdial.gru.talk import Talker
    from regdial.tone.audience import Audience

    Dials = Iterable[Dial | str | Path]  # your own, or their files

__all__ = ["Audience", "Register", "annotate", "load", "load_dialogue", "measure", "rewrite"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """`Audience` needs Polars and NumPy, which a light command must not load."""
    if name != "Audience":
        raise AttributeError(f"module 'regdial' has no attribute {name!r}")
    from regdial.tone.audience import Audience

    return Audience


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
    text: Any,
    to: str | Register | Audience,
    *,
    seed: int = 0,
    quick: bool = False,
    model: str | Path | None = None,
    upstream: str | None = None,
    dials: Dials = (),
) -> Any:
    """Rewrite a text, or a list or column of them, for `to`: a preset's name, levels or an audience.

    One text gives a string that also has `levels` and `kept`, a list gives a list of those, and a Series a Series.
    """
    from regdial.rewriting.columns import rewrite_texts, shaped_like, texts_in
    from regdial.rewriting.jobs import Job, check_length, register_of
    from regdial.rewriting.loading import load_rewriter
    from regdial.tone.audience import Audience

    texts = [text] if isinstance(text, str) else texts_in(text, "rewrite")
    distinct = [one for one in dict.fromkeys(texts) if one is not None]
    for one in distinct:
        check_length(one)
    if isinstance(to, Audience):
        to.require_enough()
        dials = [*dials, *(dial for dial in to.annotator.dials if dial.ruler)]
        jobs = [to.job(one, seed) for one in distinct]
    else:
        request = register_of(to)
        jobs = [Job(one, request, seed) for one in distinct]
    rewriter = load_rewriter(model, quick, upstream).with_dials(dials)  # a mistake was named before any model loads
    if isinstance(text, str):
        return rewriter.rewrite_all(jobs)[0]
    rewrites = rewrite_texts(jobs, rewriter)
    return shaped_like(text, [None if one is None else rewrites[one] for one in texts])


@explain_missing_extra()
def load(model: str | Path | None = None, *, dials: Dials = ()) -> Writer:
    """Load the Llama in a run's folder, an export or a Hub repo; by default, the one that ships with the package."""
    from regdial.decoding.writer import Writer
    from regdial.llama.finding import find_llama

    return Writer.load(find_llama(model)).with_dials(dials)


@explain_missing_extra()
def load_dialogue(model: str | Path = "dialogue", backend: str = "torch") -> Talker:
    """Load the dialogue GRU in a folder; by default, the one that ships. The `vulkan` back end never loads torch."""
    from regdial.gru.talk import Talker
    from regdial.llama.finding import find_gru

    return Talker.load(find_gru(model), backend)
