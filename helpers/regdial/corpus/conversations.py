"""Which conversations a run reads: the user's, or a list in `data/conversations.toml`."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from regdial.corpus.packaged_data import DATA, read_table
from regdial.errors import UserError, notice
from regdial.reading import hub, transcripts
from regdial.reading.corpora import chat_posts
from regdial.reading.downloads import nltk_files, pinned_file
from regdial.reading.messages import Reading
from regdial.reading.names import Names
from regdial.reading.records import Conversation, Turn
from regdial.runs.folder import Run

MOST_CHARS = 500_000_000  # all conversations are held in memory
SAMPLE = DATA / "sample_conversations.txt"  # model-written
_HUB_CONVERSATIONS = 50_000  # from each dataset, unless the `documents` setting says otherwise


class Selection(NamedTuple):
    """The user's `paths` or, if there are none, the entries of `conversations.toml` that name `listed` under `use`."""

    paths: Sequence[str]
    use: str
    listed: str
    column: str = ""
    most: int = 0  # conversations in all, shared evenly among the sources; 0 is no limit

    def sources(self) -> dict[str, dict[str, Any]]:
        """By name, with a licence and a credit each."""
        if not self.paths:
            entries = read_table("conversations")
            return {name: entry for name, entry in entries.items() if self.listed in entry.get(self.use, ())}
        facts: dict[str, Any] = {"licence": "the owner's", "credit": "The owner's own conversations"}
        hubs = {path: facts | {"datasets": [path]} for path in self.paths if path.startswith("hf:")}
        files = [path for path in self.paths if path not in hubs]  # numbered, as an export's name tells whom it is with
        return hubs | {f"log {number}": facts | {"files": [path]} for number, path in enumerate(files, 1)}

    def credits(self) -> list[str]:
        return [f"{entry['credit']}. Licence: {entry['licence']}" for entry in self.sources().values()]


class Found(NamedTuple):
    """The conversations of each source, and all who speak or are listed in the user's own."""

    by_source: dict[str, list[Conversation]]
    people: Names


def chats_of(run: Run) -> Selection:
    """The conversations that a run's Llama learns to reply from."""
    return Selection([run.chats["path"]] if run.chats else [], "chats", run.settings.chats)


def _read_nltk(spelling: str, tally: Counter) -> Iterator[Conversation]:
    for file, name in nltk_files(spelling):
        with file.open(encoding="utf-8") as text:
            if name.endswith(".xml"):
                yield [Turn(*post) for post in chat_posts(text)]
            else:  # Switchboard numbers its turns, as in `A.17:`
                lines = (re.sub(r"^@*([AB])\.\d+", r"\1", line.strip()) for line in text)
                yield from transcripts.from_lines(lines, tally)


def _detokenise_molweni(said: str) -> str:
    """Molweni is cut into tokens, and has placeholders of its own."""
    said = re.sub(r"\bEMOJI\b", "", said)
    said = re.sub(r"\b(?:URL|FILEPATH)\b", "<|url|>", said)
    said = re.sub(r"`` | ''", '"', said)
    return re.sub(r" (?=[,.?!:;)])|(?<=\() ", "", said)


def _read_source(
    name: str, entry: dict[str, Any], run: Run, tally: Counter, reading: Reading, most: int
) -> Iterator[Conversation]:
    """`reading` is for the user's file, and learns the names in it."""
    for spelling in entry.get("datasets", ()):
        dataset = hub.pin(hub.Dataset.parse(spelling), run / "hub_revisions.json")
        records = chain.from_iterable(hub.piece_records(dataset, n) for n in range(hub.count_pieces(dataset)))
        yield from transcripts.from_records(islice(records, most or _HUB_CONVERSATIONS), tally)
    for spelling in entry.get("corpora", ()):
        yield from _read_nltk(spelling, tally)
    for path in entry.get("files", ()):
        if run.settings.speaker and run.track.reads_conversations:
            raise UserError("a conversation needs all its speakers; clear the setting with --set speaker=.")
        found = transcripts.read(path, tally, reading=reading)
        if first := next(found, None):
            notice(f"{reading.describe_formats(name)}.")  # by its number, as an export's name tells whom it is with
            yield from chain([first], found)
    packaged = [DATA / file for file in entry.get("packaged", ())]
    downloaded = [pinned_file(file) for file in entry.get("pinned", ())]
    for path in packaged + downloaded:
        for turns in transcripts.read(path, tally):
            yield [Turn(speaker, _detokenise_molweni(said)) for speaker, said in turns] if name == "molweni" else turns


def read(selection: Selection, run: Run, tally: Counter[str]) -> Found:
    """Read every source. `run` keeps the revision of each Hub dataset."""
    sources = selection.sources()
    found: dict[str, list[Conversation]] = {}
    chars = 0
    most = math.ceil(selection.most / len(sources))
    format = run.settings.format if run.track.reads_conversations else ""
    names: list[str] = []
    for name, entry in sources.items():
        found[name] = []
        reading = Reading(selection.column, format=format, quiet=True)
        not_empty = filter(None, _read_source(name, entry, run, tally, reading, most))
        for turns in islice(not_empty, most or None):
            found[name].append(turns)
            chars += sum(len(turn.text) for turn in turns)
            if chars > MOST_CHARS:
                raise UserError(f"the conversations pass {MOST_CHARS:,} characters; give fewer, or set documents=N.")
        if not found[name]:
            name = Path(entry["files"][0]).name if "files" in entry else name
            raise UserError(f"{name} holds no conversation; give lines such as `Name: text`, or see docs/dialogue.md.")
        if selection.paths:
            names += reading.names
            names += (turn.speaker for turns in found[name] for turn in turns)
    return Found(found, Names(dict.fromkeys(names)))
