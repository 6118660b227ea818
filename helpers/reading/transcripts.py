"""Read conversations from the files people have: JSON and tables here, and plain text through `chat_logs`.

Whatever is not a turn is counted under its reason, and never stops the rest.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ..errors import UserError
from .chat_logs import from_lines, is_labelled, log_style
from .json_records import json_kind, line_records
from .readers import data_files, parse_files
from .records import Bad, Conversation, Turn, names_text, plain_name
from .streams import decoded, lines, suffix_of
from .tables import layout_of, table_records

_LINE_CHARS, _JSON_CHARS = 16_000_000, 200_000_000  # the longest line, and the largest file that is one JSON document
_TURN_LISTS = ("turns", "messages", "conversations", "conversation", "dialogue", "dialog", "content", "edus")
_SPEAKER = re.compile(r"(speaker|role|from|author|sender|user|nick|agent|character|person|who)(name|id)?|name")
_THREAD = re.compile(r"(conversation|conv|dialog(ue)?|thread|chat|session|channel)(id|no|number)?")
_NOTICE = re.compile(r"_(?:join|leave)\b|MemberJoin|\bservice\b")  # kinds of record that nobody typed
_CHATML = re.compile(r"<\|im_start\|>(\w+)\n(.*?)(?:<\|im_end\|>|$)", re.DOTALL)


def read(path: str | Path, tally: Counter[str], column: str = "") -> Iterator[Conversation]:
    """The conversations in a file, a folder or standard input (`-`). `tally` gains what was passed over."""
    files = [(None, "stdin")] if str(path) == "-" else data_files(Path(path).expanduser())
    return parse_files(files, lambda stream, head, name: _conversations(stream, head, name, tally, column))


def _conversations(stream: IO[bytes], head: bytes, name: str, tally: Counter, column: str) -> Iterator[Conversation]:
    (start, text), suffix = decoded(stream, head, name), suffix_of(name)
    if not start.strip():
        return
    if (kind := json_kind(start, suffix)) == "lines":
        yield from from_records(line_records(text, _LINE_CHARS, name), tally, column)
    elif kind:
        yield from from_records(((name, record) for record in _document(text, name)), tally, column)
    elif suffix in (".csv", ".tsv", ".tab") or (_is_table(start, column) and not log_style(start.split("\n"))):
        rows = table_records(lines(text, _LINE_CHARS), layout_of(start, column, suffix), _LINE_CHARS, name)
        yield from from_records(rows, tally, column)
    else:
        yield from from_lines((line.rstrip("\n") for _, line in lines(text, _LINE_CHARS) if line), tally)


def _is_table(start: str, column: str) -> bool:
    layout = layout_of(start, column, "")
    return layout.named and any(_SPEAKER.fullmatch(plain_name(name)) for name in layout.names)


def _document(text: IO[str], name: str) -> list[Any]:
    """The records of a file that is one JSON value: a conversation, a list of them, or a table of them by id."""
    if len(content := text.read(_JSON_CHARS + 1)) > _JSON_CHARS:
        raise UserError(f"{name} is over {_JSON_CHARS:,} characters; save it as JSON Lines.")
    try:
        value = json.loads(content, strict=False)
    except (ValueError, RecursionError):
        raise UserError(f"{name} is not valid JSON; mend it, or save it as JSON Lines.") from None
    if isinstance(value, dict) and isinstance(value.get("chats"), dict):  # all of a Telegram account
        value = value["chats"].get("list")
    if isinstance(value, dict):
        return [value] if any(key in value for key in _TURN_LISTS) else list(value.values())
    return value if isinstance(value, list) else [value]


def _turn(record: dict, column: str) -> Turn | None:
    """A name is preferred to an id. A blank cell, as for the owner of a phone, is a speaker too."""
    keys = [key for key in record if _SPEAKER.fullmatch(plain_name(key))]
    keys.sort(key=lambda key: key.lower().endswith("id"))
    texts = [value for key, value in record.items() if names_text(key, column) or key in ("value", "line")]
    if not (keys and texts) or _NOTICE.search(f"{record.get('subtype')} {record.get('type')}"):
        return None
    who, said = next((record[key] for key in keys if record[key] not in ("", None)), ""), next(filter(None, texts), "")
    if isinstance(who, dict):
        name = next(filter(None, map(who.get, ("name", "username", "role", "id"))), "")
        who = f"{name} bot" if who.get("isBot") else name
    if isinstance(said, list):  # styled pieces, as from Telegram or a chat API
        said = "".join(str(piece.get("text", "") if isinstance(piece, dict) else piece) for piece in said)
    return Turn(str(who).strip(), str(said)) if not isinstance(said, dict) else None


def _listed(items: list, speakers: Any, tally: Counter) -> Conversation:
    """From records, from `Name: text` strings, or from bare ones with `speakers` or else two taking turns."""
    if all(isinstance(said, str) for said in items):
        if not isinstance(speakers, list) and is_labelled(items):
            return list(chain.from_iterable(from_lines(items, tally)))
        speakers = speakers if speakers and isinstance(speakers, list) else ["first", "second"]
        return [Turn(str(speakers[n % len(speakers)]), said) for n, said in enumerate(items)]
    times = [one["timestamp_ms"] for one in items if isinstance(one, dict) and type(one.get("timestamp_ms")) is int]
    newest_first = times and times[0] > times[-1]  # as Facebook and Instagram export
    turns = [_turn(one, "") if isinstance(one, dict) else None for one in (items[::-1] if newest_first else items)]
    kept = [turn for turn in turns if turn and turn.speaker]
    tally["turn without a speaker or a text"] += len(turns) - len(kept)
    return kept


def _whole(record: Any, tally: Counter, column: str) -> Conversation | None:
    """The turns of a record that holds a whole conversation."""
    if isinstance(record, list):
        record = {"turns": record}
    if not isinstance(record, dict):
        return None
    if listed := [record[key] for key in _TURN_LISTS if isinstance(record.get(key), list)]:
        return _listed(listed[0], record.get("speakers"), tally)
    if "instruction" in record:
        cases = record.get("instances")
        case = cases[0] if isinstance(cases, list) and cases and isinstance(cases[0], dict) else record
        asked = "\n".join(str(part) for part in (record["instruction"], case.get("input"), case.get("context")) if part)
        return [Turn("user", asked), Turn("assistant", str(case.get("output") or case.get("response") or ""))]
    if _turn(record, column):
        return None
    cells = (cell for key, cell in record.items() if isinstance(cell, str) and (not column or names_text(key, column)))
    for cell in sorted(cells, key=len, reverse=True):
        if said := _CHATML.findall(cell):
            return [Turn(*turn) for turn in said]
        if is_labelled(cell.split("\n", 6)):
            return list(chain.from_iterable(from_lines(cell.split("\n"), tally)))
    return None


def from_records(records: Iterable[tuple[str, Any]], tally: Counter[str], column: str = "") -> Iterator[Conversation]:
    """From (place, record) pairs. A record holds a conversation, or one turn of the conversation that its id names."""
    threads: dict[str, Conversation] = {}
    found, first_bad = False, ""
    for where, record in records:
        if (whole := _whole(record, tally, column)) is not None:
            found = True
            yield whole
        elif isinstance(record, dict) and (turn := _turn(record, column)):
            thread = [cell for key, cell in record.items() if _THREAD.fullmatch(plain_name(key)) and cell != turn.text]
            threads.setdefault(str(thread), []).append(turn)
        else:
            problem = record.problem if isinstance(record, Bad) else "no speaker and text"
            tally[f"record with {problem}" if problem.startswith(("no ", "broken")) else f"record: {problem}"] += 1
            keys = f" among {', '.join(map(str, list(record)[:12]))[:200]}" if isinstance(record, dict) else ""
            first_bad = first_bad or f"{where}: {problem}{keys}"
    if first_bad and not (found or threads):
        raise UserError(f"{first_bad}; give `turns` or `messages`, or columns named speaker and text.")
    yield from threads.values()
