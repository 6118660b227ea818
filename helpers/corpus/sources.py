"""What a run reads: the user's data or a source list, cut into parts that can be read anywhere, in any order."""

import hashlib
import tomllib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from ..errors import UserError
from ..files import digest
from ..reading import hub
from ..reading.corpora import PARSERS
from ..reading.downloads import nltk_corpus, pinned
from ..reading.readers import Row, data_files, open_binary, read_files
from ..reading.records import rows_of
from ..reading.streams import decoded
from ..run.folder import Run
from . import conversations

__all__ = ["Part", "Source", "check", "credits", "parts", "pinned", "sources_for"]

_DATA = Path(__file__).parent / "data"
_USERS_CREDIT = "given with --data"


class _Piece(NamedTuple):
    """A file or a shard. `content()` changes when its rows do, and `size` is its claim on the source's share."""

    name: str
    content: Callable[[], Any]
    size: int
    rows: Callable[[], Iterator[Row]]
    checked: bool = True  # the shards of a split share their columns, so the first speaks for all


@dataclass(frozen=True)
class Source:
    """A body of text. `stage` is its home in the curriculum; `weight` is its claim on the `documents` setting."""

    name: str
    stage: str
    weight: float
    years: str
    licence: str
    credit: str
    _pieces: Callable[[], list[_Piece]] = field(default=list, compare=False, repr=False)


@dataclass(frozen=True)
class Part:
    """A unit of work. `key` changes when its content or its share of the documents does."""

    source: Source
    key: str
    _rows: Callable[[], Iterator[Row]] = field(compare=False, repr=False)
    _limit: int | None = None

    def rows(self) -> Iterator[Row]:
        return islice(self._rows(), self._limit)


def sources_for(run: Run) -> list[Source]:
    """One source for each `--data` argument, or else the list that the `sources` setting names."""
    if run.data:
        entries = [_users_entry(name, run.column) for name in dict.fromkeys(run.data)]
        sizes = [entry["weight"] for entry in entries if "files" in entry]
        for entry in entries:  # files weigh by size; a Hub dataset, of unknown size, as the mean file does
            entry["weight"] = entry["weight"] * len(sizes) / max(sum(sizes), 1) if "files" in entry else 1.0
    else:
        listed = tomllib.loads((_DATA / "sources.toml").read_text(encoding="utf-8"))
        chosen = run.settings.sources
        entries = [{"name": name, **entry, **entry[chosen]} for name, entry in listed.items() if chosen in entry]
    facts = ("name", "stage", "weight", "years", "licence", "credit")
    pieces = partial(_pieces, max_chars=run.settings.max_chars, record=run / "hub_revisions.json")
    return [Source(**{fact: entry[fact] for fact in facts}, _pieces=partial(pieces, entry)) for entry in entries]


def credits(run: Run) -> list[str]:
    """A line for all that a run's Llama has learned from."""
    lines = [f"{one.name} ({one.years}): {one.credit.rstrip('.')}. Licence: {one.licence}" for one in sources_for(run)]
    lines = ["The owner's own text, given with `--data`."] if run.data else lines
    if run.base:
        name = Path(run.base).name if Path(run.base).is_absolute() else run.base
        lines.insert(0, f"The pretrained model `{name}`, whose own licence and training text also apply.")
    return lines + (conversations.chats_of(run).credits() if run.settings.chats else [])


def check(sources: Iterable[Source]) -> None:
    """Read the first rows of every file and Hub split, so that a wrong column stops a run at its start."""
    for source in sources:
        try:
            starts = [list(islice(piece.rows(), 100)) for piece in source._pieces() if piece.checked]
        except UserError as error:
            if source.credit == _USERS_CREDIT:
                raise
            cure = "mend its entry in helpers/corpus/data/sources.toml, or use --data. Its columns are"
            raise UserError(str(error).replace("choose with --column from", cure)) from None
        if not any(starts):
            raise UserError(f"{source.name} holds no text; give a file with at least one document.")
        rows = [row for start in starts for row in start]
        if all(row.problem in ("not text", "no text field") for row in rows):
            raise UserError(f"{rows[0].where}: {rows[0].problem}; choose the column of text with --column.")


def parts(run: Run) -> list[Part]:
    """The run's units of work, in a fixed order. With a `documents` limit, each reads only its share."""
    claims: list[tuple[Source, _Piece, float]] = []
    for source in sources_for(run):
        pieces = source._pieces()
        size, bare = max(sum(piece.size for piece in pieces), 1), replace(source, _pieces=list)  # parts travel light
        claims += [(bare, piece, source.weight * piece.size / size) for piece in pieces]
    borders = list(accumulate((claim for _, _, claim in claims), initial=0.0))
    scale = run.settings.documents / (borders[-1] or 1)
    found = {}
    for (source, piece, _), (start, end) in zip(claims, pairwise(borders), strict=True):
        limit = round(end * scale) - round(start * scale) if scale else None  # so the shares add up exactly
        if limit != 0:
            key = digest([source.name, source.stage, piece.name, piece.content(), limit])
            found[key] = Part(source, key, piece.rows, limit)  # two copies of a file are one part
    return list(found.values())


def _users_entry(name: str, column: str) -> dict[str, Any]:
    facts = {"stage": "ramp", "years": "unknown", "licence": "the owner's", "credit": _USERS_CREDIT}
    if name.startswith("hf:"):
        return facts | {"name": name, "datasets": [name], "column": column}
    files = data_files(Path(name))
    size = sum(file.stat().st_size for file, _ in files)
    return facts | {"name": Path(name).name, "files": files, "column": column, "weight": size}


def _pieces(entry: dict[str, Any], max_chars: int, record: Path) -> list[_Piece]:
    column, found = entry.get("column", ""), []
    recipe = digest([column, max_chars, entry.get("parser"), entry.get("every")])
    for spelling in entry.get("datasets", ()):
        dataset = hub.pin(hub.Dataset.spelled(spelling), record)
        for index in range(count := hub.count_pieces(dataset)):
            rows = partial(hub.piece_rows, dataset, index, column, max_chars)
            found.append(_Piece(f"{spelling} {index}", partial(digest, [recipe, dataset, count]), 1, rows, index == 0))
    files = entry.get("files", []) + [(_DATA / name, name) for name in entry.get("packaged", ())]
    for file, name in files + [(pinned(name), name) for name in entry.get("pinned", ())]:
        if "parser" in entry:
            rows = partial(_parsed, partial(open_binary, file), name, entry["parser"], entry.get("every", 1), max_chars)
        else:
            rows = partial(read_files, [(file, name)], column, max_chars)
        content = partial(
            _content, recipe, [partial(open_binary, file) if "pinned" in entry else partial(file.open, "rb")]
        )
        found.append(_Piece(name, content, 1 if "pinned" in entry else file.stat().st_size, rows))
    for corpus, _, pattern in (name.partition("/") for name in entry.get("corpora", ())):
        names = sorted(file.name for file in nltk_corpus(corpus).iterdir() if fnmatch(file.name, pattern))
        if not names:
            raise UserError(f"NLTK's {corpus} corpus has no {pattern}; delete that corpus and install it again.")
        content = partial(_content, recipe, [partial(_open_nltk, corpus, name) for name in names])
        rows = partial(_nltk_rows, corpus, names, entry["parser"], entry.get("every", 1), max_chars)
        found.append(_Piece(f"{corpus}/{pattern}", content, 1, rows))
    return found


def _content(recipe: str, openers: list[Callable[[], Any]]) -> list[str]:
    hashes = [recipe]
    for opener in openers:
        with opener() as stream:
            hashes.append(hashlib.file_digest(stream, "sha256").hexdigest())
    return hashes


def _open_nltk(corpus: str, name: str) -> IO[bytes]:
    return (nltk_corpus(corpus) / name).open("rb")


def _nltk_rows(corpus: str, names: list[str], parser: str, every: int, max_chars: int) -> Iterator[Row]:
    for name in names:
        yield from _parsed(partial(_open_nltk, corpus, name), name, parser, every, max_chars)


def _parsed(opener: Callable[[], IO[bytes]], name: str, parser: str, every: int, max_chars: int) -> Iterator[Row]:
    """Every `every`-th document that a corpus's own parser finds in a file."""
    try:
        with opener() as stream:
            documents = islice(PARSERS[parser](decoded(stream, b"", name)[1], name), 0, None, every)
            records = ((f"{name} item {n}", {"text": t, "date": date}) for n, (t, date) in enumerate(documents, 1))
            yield from rows_of(records, "text", max_chars, name)
    except (ValueError, KeyError, SyntaxError, OSError):
        raise UserError(f"{name} is damaged; delete its corpus and install it again.") from None
