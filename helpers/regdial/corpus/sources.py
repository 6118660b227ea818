"""What a run reads: the user's data or a source list, cut into parts that can be read anywhere, in any order."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, field, replace
from functools import partial
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import IO, Any, NamedTuple

from regdial.corpus import conversations
from regdial.corpus.packaged_data import DATA, read_table
from regdial.corpus.roster import Roster, roster_of
from regdial.errors import UserError
from regdial.files import digest, sha256
from regdial.reading import hub
from regdial.reading.columns import UnclearColumn
from regdial.reading.corpora import PARSERS
from regdial.reading.downloads import nltk_files, pinned_file
from regdial.reading.messages import Reading
from regdial.reading.names import without_names
from regdial.reading.readers import count_messages, data_files, parse_files, read_files
from regdial.reading.records import Row, as_rows, rows_of
from regdial.reading.streams import decode_text
from regdial.runs.folder import Run

_Files = Callable[[], list[tuple[Any, str]]]  # a call, since a file in a zip cannot be sent to a worker
_FREE_LISTS = ("sample", "everyday")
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
    tested: bool = True  # whether any of it is held out
    may_be_empty: bool = field(default=False, compare=False)  # it lists members, or only one person's text is wanted


@dataclass(frozen=True)
class SourcePart:
    """A file or shard of a source, as a unit of work. `key` changes with its content or its share of the documents."""

    source: Source
    key: str
    _rows: Callable[[], Iterator[Row]] = field(compare=False, repr=False)
    _limit: int | None = None

    def rows(self) -> Iterator[Row]:
        return islice(self._rows(), self._limit)


def _users_entries(run: Run) -> list[dict[str, Any]]:
    """Describe each `--data` argument as `sources.toml` would."""
    asked: dict[str, Any] = {"format": run.settings.format, "speaker": run.settings.speaker}
    entries = [_users_entry(name, run.column) | asked for name in dict.fromkeys(run.data)]
    sizes = [entry["weight"] for entry in entries if "files" in entry]
    total_size = max(sum(sizes), 1)
    for entry in entries:  # files weigh by size; a Hub dataset, of unknown size, as the mean file does
        entry["weight"] = entry["weight"] * len(sizes) / total_size if "files" in entry else 1.0
    return entries


def _listed_entries(source_list: str) -> list[dict[str, Any]]:
    """Take the entries of `sources.toml` that are in one list, each with what that list says of it."""
    entries = read_table("sources")
    return [{"name": name, **entry, **entry[source_list]} for name, entry in entries.items() if source_list in entry]


def sources_for(run: Run, roster: Roster | None = None) -> list[Source]:
    """One source for each `--data` argument, or else the list that the `sources` setting names.

    A piece hides its own speakers' names, and those in `roster`.
    """
    if roster is None:
        roster = roster_of(run) if run.settings.speaker else Roster()  # one file may tell the speaker's id in another
    entries = _users_entries(run) if run.data else _listed_entries(run.settings.sources)
    facts = ("name", "stage", "weight", "years", "licence", "credit")
    pieces = partial(_list_pieces, max_chars=run.settings.max_chars, record=run / "hub_revisions.json", roster=roster)
    return [
        Source(
            **{fact: entry[fact] for fact in facts},
            _pieces=partial(pieces, entry),
            tested=entry.get("tested", True),
            may_be_empty=bool(entry.get("speaker")) or entry["name"] == "users.json",
        )
        for entry in entries
    ]


def credits(run: Run) -> list[str]:
    """A line for all that a run's Llama has learned from."""
    if run.data:
        lines = ["The owner's own text, given with `--data`."]
    else:
        listed = sources_for(run)
        lines = [f"{one.name} ({one.years}): {one.credit.rstrip('.')}. Licence: {one.licence}" for one in listed]
    if run.base:
        name = Path(run.base).name if Path(run.base).is_absolute() else run.base
        lines.insert(0, f"The pretrained model `{name}`, whose own licence and training text also apply.")
    if run.settings.chats:
        lines += conversations.chats_of(run).credits()
    return lines


def leaves_weights_free(run: Run) -> bool:
    """Whether the licences of all that a run's Llama has learned from let anyone use its weights."""
    return run.settings.sources in _FREE_LISTS and not (run.data or run.base or run.settings.chats)


def check(sources: Iterable[Source]) -> None:
    """Read the first rows of every file and Hub split, so that a wrong column stops a run at its start."""
    for source in sources:
        try:
            starts = [list(islice(piece.rows(), 100)) for piece in source._pieces() if piece.checked]
        except UnclearColumn as error:
            if source.credit == _USERS_CREDIT:
                raise
            cure = "mend its entry in helpers/regdial/corpus/data/sources.toml, or use --data"
            raise UserError(f"{error.cause}; {cure}. Its columns are {error.listed}.") from None
        if not any(starts):
            if source.may_be_empty:
                continue
            raise UserError(f"{source.name} holds no text; give a file with at least one document.")
        rows = [row for start in starts for row in start]
        if all(row.problem in ("not text", "no text field") for row in rows):
            raise UserError(f"{rows[0].where}: {rows[0].problem}; choose the column of text with --column.")


def parts(run: Run) -> list[SourcePart]:
    """The run's units of work, in a fixed order. With a `documents` limit, each reads only its share."""
    claims: list[tuple[Source, _Piece, float]] = []
    for source in sources_for(run, roster_of(run)):
        pieces = source._pieces()
        size = max(sum(piece.size for piece in pieces), 1)
        bare = replace(source, _pieces=list)  # parts travel light
        claims += [(bare, piece, source.weight * piece.size / size) for piece in pieces]
    borders = list(accumulate((claim for _, _, claim in claims), initial=0.0))
    scale = run.settings.documents / (borders[-1] or 1)
    found = {}
    for (source, piece, _), (start, end) in zip(claims, pairwise(borders), strict=True):
        limit = round(end * scale) - round(start * scale) if scale else None  # so the shares add up exactly
        if limit != 0:
            key = digest([source.name, source.stage, piece.name, piece.content(), limit])
            found[key] = SourcePart(source, key, piece.rows, limit)  # two copies of a file are one part
    return list(found.values())


def _users_entry(name: str, column: str) -> dict[str, Any]:
    facts = {"stage": "ramp", "years": "unknown", "licence": "the owner's", "credit": _USERS_CREDIT}
    if name.startswith("hf:"):
        return facts | {"name": name, "datasets": [name], "column": column}
    files = data_files(Path(name))
    size = sum(file.stat().st_size for file, _ in files)
    return facts | {"name": Path(name).name, "files": files, "column": column, "weight": size}


def _list_pieces(entry: dict[str, Any], max_chars: int, record: Path, roster: Roster) -> list[_Piece]:
    """List the shards and files of one source. The file `record` keeps the revision of each Hub dataset."""
    column = entry.get("column", "")
    found = []
    format = entry.get("format", "")
    speaker = entry.get("speaker", "")
    recipe = digest([column, max_chars, entry.get("parser"), entry.get("every"), format, speaker, astuple(roster)])
    reading = partial(Reading, column, max_chars, format, speaker, quiet="files" not in entry, aliases=roster.aliases)
    for spelling in entry.get("datasets", ()):
        dataset = hub.pin(hub.Dataset.parse(spelling), record)
        count = hub.count_pieces(dataset)
        content = partial(digest, [recipe, dataset, count])
        for index in range(count):
            rows = partial(_hub_rows, dataset, index, reading, roster)
            found.append(_Piece(f"{spelling} {index}", content, size=1, rows=rows, checked=index == 0))

    def add(name: str, size: int, files: _Files) -> None:
        rows = partial(_file_rows, files, reading, roster, entry.get("parser"), entry.get("every", 1))
        found.append(_Piece(name, partial(_hash_files, recipe, files), size, rows))

    packaged = [(file, file.name) for pattern in entry.get("packaged", ()) for file in sorted(DATA.glob(pattern))]
    for file, name in entry.get("files", []) + packaged:
        add(name, file.stat().st_size, partial(list, [(file, name)]))
    for name in entry.get("pinned", ()):
        add(name, 1, partial(list, [(pinned_file(name), name)]))
    for name in entry.get("corpora", ()):
        add(name, 1, partial(nltk_files, name))
    return found


def _hash_files(recipe: str, files: _Files) -> list[str]:
    return [recipe, *(sha256(file) for file, _ in files())]


def _hub_rows(dataset: hub.Dataset, index: int, new_reading: Callable[[], Reading], roster: Roster) -> Iterator[Row]:
    reading = new_reading()
    messages = count_messages(hub.piece_messages(dataset, index, reading), reading)
    rows = as_rows(without_names(messages, reading))
    return roster.hide_in(rows)


def _file_rows(
    files: _Files, new_reading: Callable[[], Reading], roster: Roster, parser: str | None, every: int
) -> Iterator[Row]:
    """A corpus with a parser of its own gives every `every`-th document of each file."""
    reading = new_reading()

    def parse(stream: IO[bytes], head: bytes, name: str) -> Iterator[Row]:
        _, content = decode_text(stream, head, name)
        parse_corpus = PARSERS[str(parser)]
        documents = islice(parse_corpus(content, name), 0, None, every)
        records = ((f"{name} item {n}", {"text": text, "date": date}) for n, (text, date) in enumerate(documents, 1))
        try:
            yield from rows_of(records, "text", reading.max_chars, name)
        except (ValueError, KeyError, SyntaxError):
            raise UserError(f"{name} is damaged; delete its corpus and install it again.") from None

    if parser:
        return parse_files(files(), parse)
    return roster.hide_in(read_files(files(), reading))
