"""Who speaks anywhere in a run's data. Files are cleaned one by one, but a name may be known only from another.

Finding the names takes a pass over the data of its own, which leaves off where a file names nobody.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO

from regdial.errors import UserError
from regdial.reading import hub
from regdial.reading.formats import file_messages
from regdial.reading.messages import MOST_NAMES, Message, Reading
from regdial.reading.names import LOOK_AHEAD, Names, is_person
from regdial.reading.readers import data_files, parse_files
from regdial.reading.records import Row
from regdial.reading.tidying import normalise_speaker
from regdial.runs.folder import Run

_PATIENCE = 10_000  # messages without a speaker, after which a file is taken to name nobody


@lru_cache(1)
def _names_in(listed: str) -> Names:
    return Names(json.loads(listed))


@dataclass(frozen=True)
class Roster:
    """The names to hide, and the names and ids that the run's `speaker` goes by."""

    listed: str = "[]"  # as JSON, which is quick to send to a worker with each of thousands of files
    aliases: tuple[str, ...] = ()

    def hide_in(self, rows: Iterable[Row]) -> Iterator[Row]:
        names = _names_in(self.listed)
        for row in rows:
            yield row._replace(text=names.hide(row.text, "<|user|>"))


def _is_worth_noting(speaker: str, reading: Reading) -> bool:
    """A person's name must be hidden, and any label may be the one that `--speaker` asks for."""
    return bool(speaker) and (bool(reading.speaker) or is_person(speaker))


def _skim_for_names(messages: Iterable[Message], reading: Reading, most: int | None) -> None:
    """Read on while that may find more people. The parsers put them in `reading.names`."""
    has_people = False
    for number, message in enumerate(islice(messages, most)):
        if not has_people:
            has_people = _is_worth_noting(message.speaker, reading)
        if len(reading.names) >= MOST_NAMES or (number >= _PATIENCE and not has_people):
            return


def _read_files(path: Path, reading: Reading, most: int | None) -> None:
    def skim(stream: IO[bytes], head: bytes, name: str) -> Iterator[str]:
        _skim_for_names(file_messages(stream, head, name, reading), reading, most)
        yield name

    for _ in parse_files(data_files(path), skim):
        if len(reading.names) >= MOST_NAMES:
            return


def _read_dataset(dataset: hub.Dataset, reading: Reading, most: int | None) -> None:
    for index in range(hub.count_pieces(dataset)):
        _skim_for_names(hub.piece_messages(dataset, index, reading), reading, most)
        if len(reading.names) >= MOST_NAMES or not any(_is_worth_noting(name, reading) for name in reading.names):
            return  # the shards of a split share their columns


def roster_of(run: Run) -> Roster:
    """The people in all of the run's own data. It is empty for a source list."""
    settings = run.settings
    most = None  # messages to read from each file
    if settings.documents and not settings.speaker:
        most = settings.documents + LOOK_AHEAD
    found: list[dict[str, str]] = []
    for name in dict.fromkeys(run.data):
        reading = Reading(run.column, settings.max_chars, settings.format, settings.speaker, quiet=True)
        if name.startswith("hf:"):
            dataset = hub.pin(hub.Dataset.parse(name), run / "hub_revisions.json")
            _read_dataset(dataset, reading, most)
        else:
            _read_files(Path(name), reading, most)
        found.append(reading.names)
    found.sort(key=len)  # `Names` is strictest with the first, so a private chat goes before a public dump
    wanted = normalise_speaker(settings.speaker).casefold()
    aliases = {who for names in found for alias, who in names.items() if alias.casefold() == wanted}
    has_every_name = all(len(names) < MOST_NAMES for names in found)
    if wanted and found and not aliases and has_every_name:
        others = ", ".join(repr(other[:40]) for other in islice(chain.from_iterable(found), 12))
        cure = f"choose --speaker from {others}" if others else 'it names no speakers, so give --speaker ""'
        raise UserError(f"the data has no message from {settings.speaker!r}; {cure}.")
    people = dict.fromkeys(filter(is_person, chain.from_iterable(found)))
    return Roster(json.dumps(list(people)), tuple(sorted(aliases)))
