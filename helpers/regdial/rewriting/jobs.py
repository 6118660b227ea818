"""What a rewriter is asked for, and what it gives back."""

from collections.abc import Container
from dataclasses import dataclass, field
from threading import Event
from typing import Any

from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.rewriting.voices import Voice

MAX_CHARS = 20_000


@dataclass(frozen=True)
class Kept:
    """What the meaning check found. It is not `ok` if nothing that a model wrote passed. `reason` says so in words."""

    ok: bool
    meaning: float | None  # the lowest score of any part that a model wrote
    spans: list[str]  # the facts that were carried over
    unchanged: bool
    reason: str


class Rewrite(str):
    """The rewritten text, as a string that also knows how it came about."""

    source: str
    request: Register
    levels: Register
    kept: Kept

    @property
    def text(self) -> str:
        return str(self)

    def as_dict(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "text": self.text,
            "request": dict(self.request.items()),
            "levels": dict(self.levels.items()),
            "kept": vars(self.kept),
        }


@dataclass(frozen=True)
class Job:
    """One text to rewrite. Seed 0 gives the model's likeliest rewrite, and a text in `avoid` is the last choice."""

    text: str
    request: Register
    seed: int = 0
    avoid: Container[str] = ()
    abandoned: Event = field(default_factory=Event)  # once it is set, the model writes no more for this job
    voice: Voice | None = None  # an audience's, which then decides among the choices; `request` is its typical register


def register_of(to: str | Register) -> Register:
    if isinstance(to, Register):
        return to
    if not isinstance(to, str) or to not in PRESETS:
        raise UserError(f"{to!r} is not a register; choose from {', '.join(PRESETS)}, or give a Register.")
    return PRESETS[to]


def check_length(text: str) -> None:
    if not isinstance(text, str):
        raise UserError(f"a {type(text).__name__} cannot be rewritten; give one text, as a string.")
    if len(text) > MAX_CHARS:
        raise UserError(f"that text has {len(text):,} characters; rewrite at most {MAX_CHARS:,} at a time.")
