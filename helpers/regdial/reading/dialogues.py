"""Records that hold a whole conversation: lists of turns as OpenAI and ShareGPT write them, ChatML, instructions."""

import re
from collections.abc import Iterator
from itertools import cycle
from typing import Any

from regdial.reading import chatgpt
from regdial.reading.chat_logs import is_labelled, labelled_messages
from regdial.reading.columns import TURN_LISTS, is_speaker_field, is_text_field
from regdial.reading.dates import iso_date
from regdial.reading.messages import BOT, MEDIA, NOTICE, SYSTEM_PROMPT, TOOL_TURN, Message

_CHATML = re.compile(r"<\|im_start\|>(\w+)\n(.*?)(?:<\|im_end\|>|$)", re.DOTALL)
_NOTICE = re.compile(r"_(?:join|leave)\b|MemberJoin|\bservice\b")  # kinds of record that nobody typed
_TOOL_ROLES = ("tool", "function", "function_call", "tool_call", "tool_response", "observation", "ipython")
NOT_SPEECH = {"system": SYSTEM_PROMPT, "developer": SYSTEM_PROMPT} | dict.fromkeys(_TOOL_ROLES, TOOL_TURN)


def _is_part(piece: dict) -> bool:
    has_kind = "type" in piece or set(piece) == {"text"}
    return has_kind and not any(map(is_speaker_field, piece.keys() - {"name", "user_id"}))


def is_parts(cell: list) -> bool:
    """Whether a list is the styled or typed pieces of one message, and not several turns."""
    pieces = [piece for piece in cell if type(piece) is dict]
    return bool(pieces) and all(map(_is_part, pieces))


def _part_text(part: dict) -> Any:
    kind = part.get("type")
    if kind == "mention_name":
        return "@user"
    if kind in ("thinking", "reasoning"):
        return None
    return part.get("text")


def join_parts(cell: list) -> str:
    """Join the text among a message's parts. Pictures, tool calls and a model's reasoning are left out."""
    texts = []
    styled = False
    for part in cell:
        if type(part) is dict:
            text = _part_text(part)
            if type(text) is str and part.get("type") not in (None, "text", "input_text", "output_text"):
                styled = True
        else:
            text = part
            styled = True
        if type(text) is str:
            texts.append(text)
    separator = "" if styled else "\n"  # styles cut a sentence, and an API's parts are paragraphs
    return separator.join(texts)


def why_not_typed(record: dict) -> str | None:
    """Why nobody typed a record of no known export, by what it says of its own kind."""
    return NOTICE if _NOTICE.search(f"{record.get('subtype')} {record.get('type')}") else None


def _find_speaker(turn: dict) -> tuple[str, bool]:
    """Return who speaks in a turn, and whether it marks them as a bot. A name comes before an id."""
    keys = sorted(filter(is_speaker_field, turn), key=lambda key: (key.lower().endswith("id"), key == "name"))
    speaker = next((turn[key] for key in keys if turn[key] not in ("", None)), "")
    if type(speaker) is not dict:
        return str(speaker), False
    name = speaker.get("name") or speaker.get("username") or speaker.get("role") or speaker.get("id") or ""
    return str(name), bool(speaker.get("isBot"))


def _why_no_text(parts: list) -> str:
    calls_tool = any(type(part) is dict and "tool" in str(part.get("type")) for part in parts)
    return TOOL_TURN if calls_tool else MEDIA


def _read_turn(turn: Any, where: str) -> Message:
    if type(turn) is str:
        return Message(turn, where)
    if type(turn) is not dict:
        return Message("", where, problem="not text")
    speaker, is_bot = _find_speaker(turn)
    dropped = BOT if is_bot else why_not_typed(turn)

    texts = [value for key, value in turn.items() if is_text_field(key, "") or key in ("value", "line", "parts")]
    said = next(filter(None, texts), "")
    if type(said) is dict:
        said = said.get("parts", said)
    if type(said) is list:
        parts = said
        said = join_parts(parts)
        if not said:
            dropped = _why_no_text(parts)
    if not said and ("tool_calls" in turn or "function_call" in turn):
        dropped = TOOL_TURN
    dropped = NOT_SPEECH.get(speaker.lower(), dropped)
    if type(said) is dict:
        return Message("", where, problem="not text")
    if not texts and not dropped:
        return Message("", where, problem="no text field")

    when = turn.get("timestamp_ms") or turn.get("timestamp") or turn.get("date") or turn.get("created_at")
    date = iso_date(when) if when else None
    order = when if type(when) is int else 0
    return Message(str(said), where, speaker, date, dropped=dropped, order=order)


def listed_turns(turns: list, where: str, speakers: Any = None, labels: bool = True) -> list[Message]:
    """From records, from `Name: text` strings, or from bare ones with `speakers` or else two taking turns."""
    if not all(type(said) is str for said in turns):
        return [_read_turn(turn, where) for turn in turns if turn is not None]
    if labels and type(speakers) is not list and is_labelled(turns):
        return list(labelled_messages(turns, where))
    if not speakers or type(speakers) is not list:
        speakers = ["first", "second"]
    return [Message(said, where, str(speaker)) for said, speaker in zip(turns, cycle(speakers))]


def _instruction_turns(record: dict, where: str) -> list[Message]:
    """Read an instruction and its answer, as Alpaca, Dolly and Self-Instruct write them."""
    example = record
    instances = record.get("instances")
    if isinstance(instances, list) and instances and isinstance(instances[0], dict):
        example = instances[0]
    parts = (record["instruction"], example.get("input"), example.get("context"))
    question = "\n".join(str(part) for part in parts if part)
    answer = str(example.get("output") or example.get("response") or "")
    return [Message(question, where, "user"), Message(answer, where, "assistant")]


def _turns_in_a_cell(record: dict, where: str, column: str, labels: bool) -> Iterator[Message]:
    """Yield the turns in the longest cell that holds ChatML or, with `labels`, lines of `Name: text`."""
    cells = (cell for key, cell in record.items() if type(cell) is str and (not column or is_text_field(key, column)))
    for cell in sorted(cells, key=len, reverse=True):
        if cell.lstrip().startswith("<|im_start|>") or (labels and "<|im_start|>" in cell):
            yield from (Message(said, where, who, dropped=NOT_SPEECH.get(who)) for who, said in _CHATML.findall(cell))
            return
        if labels and is_labelled(cell.split("\n", 6)):
            yield from labelled_messages(cell.split("\n"), where)
            return


def turns_of(record: Any, where: str, column: str, labels: bool) -> list[Message] | None:
    """The turns of a record that holds a whole conversation. With `labels`, a cell of `Name: text` lines is one."""
    if type(record) is list:
        return listed_turns(record, where) if labels or all(type(turn) is dict for turn in record) else None
    if type(record) is not dict:
        return None
    if not column and chatgpt.is_conversation(record):
        return chatgpt.conversation_turns(record, where)
    for key in TURN_LISTS:
        turns = record.get(key)
        if type(turns) is list and not is_parts(turns) and (not column or is_text_field(key, column)):
            return listed_turns(turns, where, record.get("speakers"))
    if "instruction" in record and (labels or not column):
        return _instruction_turns(record, where)
    if any(map(is_speaker_field, record)) and any(is_text_field(key, column) for key in record):
        return None
    return list(_turns_in_a_cell(record, where, column, labels)) or None
