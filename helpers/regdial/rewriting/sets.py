"""Parallel sets: one meaning in several registers, each labelled by the annotator. A set is a line of JSON."""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.reading.streams import open_binary

# Both are model-written. The tuned model learns from the first, and the dialogue GRU borrows lines from the second.
TRAINING_SETS = Path(__file__).with_name("training_sets")
TIDY_SETS = Path(__file__).with_name("parallel")
_EXAMPLE = '{"topic": "greetings", "versions": ["Hello.", "heyyy"]}'


@dataclass(frozen=True)
class ParallelSet:
    topic: str
    versions: Sequence[str]
    presets: Sequence[str] = ()  # that each version was written for, where that is known
    hasty: str = ""  # the same meaning with typing mistakes, which the model reads and never writes
    grave: bool = False  # whether it is news that must not be made playful
    habits: dict[str, Any] | None = None  # of an audience; the second version is the first in its voice
    turns: Sequence[str] = ()  # a conversation that ends with the user; the versions are replies to it
    persona: str = ""  # who gives those replies
    levels: Sequence[Register] = field(default=(), compare=False)  # of each version

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value and name != "levels"}


def read_sets(paths: Sequence[Path], annotator: Annotator) -> list[ParallelSet]:
    """From JSON Lines files, or folders of them. A line holds a set's fields, or just its list of versions."""
    sets = []
    for path in paths:
        for file in sorted([*path.glob("*.jsonl"), *path.glob("*.jsonl.xz")]) if path.is_dir() else [path]:
            with open_binary(file) as content:
                lines = content.read().decode("utf-8-sig", errors="replace").split("\n")
            sets += [_parse(line, f"{file} line {number}") for number, line in enumerate(lines, 1) if line.strip()]
    texts = [text for one in sets for text in one.versions]
    registers = iter(annotator.registers(annotator.annotate(texts)))
    return [replace(one, levels=[next(registers) for _ in one.versions]) for one in sets]


def _are_texts(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(text, str) for text in value)


def _parse(line: str, where: str) -> ParallelSet:
    try:
        record = json.loads(line)
    except ValueError:
        record = None
    if not isinstance(record, dict):
        record = {"versions": record}
    versions = record.get("versions", [])
    turns = record.get("turns", [])
    presets = record.get("presets", [])
    hasty = str(record.get("hasty") or "")
    fewest = 1 if turns or hasty else 2
    if not (_are_texts(versions) and _are_texts(turns) and len(versions) >= fewest):
        raise UserError(f"{where} is not a parallel set; write one as {_EXAMPLE}.")
    if presets and not (_are_texts(presets) and len(presets) == len(versions) and set(presets) <= set(PRESETS)):
        raise UserError(f"the presets in {where} must name one of {', '.join(PRESETS)} for each version.")
    habits = record.get("habits")
    if habits and not (isinstance(habits, dict) and {"case", "stops", "length"} <= habits.keys()):
        raise UserError(f"the habits in {where} must give at least case, stops and length.")
    if turns and len(turns) % 2 == 0:
        raise UserError(f"the turns in {where} must begin and end with the user's; the replies go in its versions.")
    return ParallelSet(
        topic=str(record.get("topic") or versions[0]),
        versions=versions,
        presets=presets,
        hasty=hasty,
        grave=bool(record.get("grave")),
        habits=habits,
        turns=turns,
        persona=str(record.get("persona") or ""),
    )


def split(sets: Sequence[ParallelSet], held_out: float) -> tuple[list[ParallelSet], list[ParallelSet]]:
    """The sets to train on and those to validate on. A topic goes whole to one side, and one at least is held out."""
    place = {one.topic: zlib.crc32(one.topic.encode()) / 2**32 for one in sets}
    if len(place) < 2:
        raise UserError("the parallel sets have fewer than two topics, so none can be held out; add sets.")
    places = sorted(place.values())
    edge = min(max(held_out, places[0]), places[-2])
    training = [one for one in sets if place[one.topic] > edge]
    validation = [one for one in sets if place[one.topic] <= edge]
    return training, validation
