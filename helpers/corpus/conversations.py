"""Which conversations a run reads: the user's, or a list in `data/conversations.toml`."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatch
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..gru.alphabet import Turn
from ..reading import hub, transcripts
from ..reading.chat_logs import Conversation, from_lines
from ..reading.corpora import chat_posts
from ..reading.downloads import nltk_corpus, pinned
from ..run.folder import Run

MOST_CHARS = 500_000_000  # all conversations are held in memory
_DATA = Path(__file__).parent / "data"
SAMPLE = _DATA / "sample_conversations.txt"  # model-written
_HUB_CONVERSATIONS = 50_000  # from each dataset, unless the `documents` setting says otherwise


def sources_of(run: Run) -> dict[str, dict[str, Any]]:
    """By name, with a licence and a credit each: what the GRU trains on, or else what replies are learned from."""
    settings = run.settings
    own = run.data if settings.dialogue else [run.chats["path"]] if run.chats else []
    if own:
        facts = {"licence": "the owner's", "credit": "The owner's own conversations"}
        hubs = {path: facts | {"datasets": [path]} for path in own if path.startswith("hf:")}
        files = [path for path in own if path not in hubs]  # numbered, as an export is named after whom it is with
        return hubs | {f"log {number}": facts | {"files": [path]} for number, path in enumerate(files, 1)}
    use, chosen = ("dialogue", settings.sources) if settings.dialogue else ("chats", settings.chats)
    listed = tomllib.loads((_DATA / "conversations.toml").read_text(encoding="utf-8"))
    return {name: entry for name, entry in listed.items() if chosen in entry.get(use, ())}


def credits(run: Run) -> list[str]:
    return [f"{entry['credit']}. Licence: {entry['licence']}" for entry in sources_of(run).values()]


def _nltk(spelling: str, tally: Counter) -> Iterator[Conversation]:
    corpus, _, pattern = spelling.partition("/")
    for name in sorted(file.name for file in nltk_corpus(corpus).iterdir() if fnmatch(file.name, pattern)):
        with (nltk_corpus(corpus) / name).open(encoding="utf-8") as text:
            if name.endswith(".xml"):
                yield [Turn(*post) for post in chat_posts(text)]
            else:  # Switchboard numbers its turns, as in `A.17:`
                yield from from_lines((re.sub(r"^@*([AB])\.\d+", r"\1", line.strip()) for line in text), tally)


def _molweni(said: str) -> str:
    """Molweni is cut into tokens, and has placeholders of its own."""
    said = re.sub(r"\b(?:EMOJI|FILEPATH)\b", "", said).replace("URL", "website")
    return re.sub(r" (?=[,.?!:;)])|(?<=\() ", "", re.sub(r"`` | ''", '"', said))


def _read(name: str, entry: dict[str, Any], run: Run, tally: Counter, most: int) -> Iterator[Conversation]:
    for spelling in entry.get("datasets", ()):
        dataset = hub.pin(hub.Dataset.spelled(spelling), run / "hub_revisions.json")
        records = chain.from_iterable(hub.piece_records(dataset, n) for n in range(hub.count_pieces(dataset)))
        yield from transcripts.from_records(islice(records, most or _HUB_CONVERSATIONS), tally)
    for spelling in entry.get("corpora", ()):
        yield from _nltk(spelling, tally)
    for path in entry.get("files", ()):
        yield from transcripts.read(path, tally, run.column if run.settings.dialogue else "")
    for path in (*(_DATA / file for file in entry.get("packaged", ())), *map(pinned, entry.get("pinned", ()))):
        for turns in transcripts.read(path, tally):
            yield [Turn(speaker, _molweni(said)) for speaker, said in turns] if name == "molweni" else turns


def read_all(run: Run, tally: Counter[str]) -> dict[str, list[Conversation]]:
    """The conversations of each source. A `documents` setting is shared out evenly."""
    sources, found, chars = sources_of(run), dict[str, list[Conversation]](), 0
    most = -(-run.settings.documents // len(sources)) if run.settings.dialogue else 0
    for name, entry in sources.items():
        found[name] = []
        for turns in islice(filter(None, _read(name, entry, run, tally, most)), most or None):
            found[name].append(turns)
            if (chars := chars + sum(len(turn.text) for turn in turns)) > MOST_CHARS:
                raise UserError(f"the conversations pass {MOST_CHARS:,} characters; give fewer, or set documents=N.")
        if not found[name]:
            name = Path(entry["files"][0]).name if "files" in entry else name
            raise UserError(f"{name} holds no conversation; give lines such as `Name: text`, or see docs/dialogue.md.")
    return found
