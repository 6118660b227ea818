"""Records that hold a whole conversation: lists of turns as OpenAI and ShareGPT write them, ChatML, instructions."""

import re
from collections.abc import Iterator
from typing import Any

from regdial.reading import chatgpt
from regdial.reading.chat_logs import is_labelled, labelled_messages
from regdial.reading.columns import TURN_LISTS, names_speaker, names_text
from regdial.reading.dates import iso_date
from regdial.reading.messages import BOT, MEDIA, NOTICE, SYSTEM_PROMPT, TOOL_TURN, Message

_CHATML = re.compile(r"<\|im_start\|>(\w+)\n(.*?)(?:<\|im_end\|>|$)", re.DOTALL)
_NOTICE = re.compile(r"_(?:join|leave)\b|MemberJoin|\bservice\b")  # kinds of record that nobody typed
NOT_SPEECH = {"system": SYSTEM_PROMPT, "developer": SYSTEM_PROMPT} | dict.fromkeys(
    ("tool", "function", "function_call", "tool_call", "tool_response", "observation", "ipython"), TOOL_TURN
)


def is_parts(cell: list) -> bool:
    """Whether a list is the styled or typed pieces of one message, and not several turns."""
    pieces = [piece for piece in cell if type(piece) is dict]
    return bool(pieces) and all(
        ("type" in piece or set(piece) == {"text"}) and not any(map(names_speaker, piece.keys() - {"name", "user_id"}))
        for piece in pieces
    )


def joined_parts(cell: list) -> str:
    """The text among a message's parts. Pictures, tool calls and a model's reasoning are left out."""
    texts, styled = [], False
    for piece in cell:
        if type(piece) is dict:
            kind, piece = piece.get("type"), piece.get("text")
            piece = "@user" if kind == "mention_name" else None if kind in ("thinking", "reasoning") else piece
            styled |= type(piece) is str and kind not in (None, "text", "input_text", "output_text")
        else:
            styled = True
        if type(piece) is str:
            texts.append(piece)
    return ("" if styled else "\n").join(texts)  # styles cut a sentence, and an API's parts are paragraphs


def kind_dropped(record: dict) -> str | None:
    """Why nobody typed a record of no known export, by what it says of its own kind."""
    return NOTICE if _NOTICE.search(f"{record.get('subtype')} {record.get('type')}") else None


def _turn(turn: Any, where: str) -> Message:
    if type(turn) is not dict:
        return Message(turn, where) if type(turn) is str else Message("", where, problem="not text")
    keys = sorted(filter(names_speaker, turn), key=lambda key: (key.lower().endswith("id"), key == "name"))
    who = next((turn[key] for key in keys if turn[key] not in ("", None)), "")
    dropped = kind_dropped(turn)
    if type(who) is dict:
        dropped = BOT if who.get("isBot") else dropped
        who = next(filter(None, map(who.get, ("name", "username", "role", "id"))), "")
    texts = [value for key, value in turn.items() if names_text(key, "") or key in ("value", "line", "parts")]
    said = next(filter(None, texts), "")
    if type(said) is dict:
        said = said.get("parts", said)
    if type(parts := said) is list and not (said := joined_parts(parts)):
        calls_tool = any(type(part) is dict and "tool" in str(part.get("type")) for part in parts)
        dropped = TOOL_TURN if calls_tool else MEDIA
    if not said and ("tool_calls" in turn or "function_call" in turn):
        dropped = TOOL_TURN
    dropped = NOT_SPEECH.get(str(who).lower(), dropped)
    if type(said) is dict or not (texts or dropped):
        return Message("", where, problem="not text" if texts else "no text field")
    when = turn.get("timestamp_ms") or turn.get("timestamp") or turn.get("date") or turn.get("created_at")
    order = when if type(when) is int else 0
    return Message(str(said), where, str(who), iso_date(when) if when else None, dropped=dropped, order=order)


def listed_turns(turns: list, where: str, speakers: Any = None, labels: bool = True) -> list[Message]:
    """From records, from `Name: text` strings, or from bare ones with `speakers` or else two taking turns."""
    if not all(type(said) is str for said in turns):
        return [_turn(turn, where) for turn in turns if turn is not None]
    if labels and type(speakers) is not list and is_labelled(turns):
        return list(labelled_messages(turns, where))
    speakers = speakers if speakers and type(speakers) is list else ["first", "second"]
    return [Message(said, where, str(speakers[n % len(speakers)])) for n, said in enumerate(turns)]


def _in_a_cell(record: dict, where: str, column: str, labels: bool) -> Iterator[Message]:
    cells = (cell for key, cell in record.items() if type(cell) is str and (not column or names_text(key, column)))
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
        if type(turns := record.get(key)) is list and not is_parts(turns) and (not column or names_text(key, column)):
            return listed_turns(turns, where, record.get("speakers"))
    if "instruction" in record and (labels or not column):
        cases = record.get("instances")
        case = cases[0] if isinstance(cases, list) and cases and isinstance(cases[0], dict) else record
        asked = "\n".join(str(part) for part in (record["instruction"], case.get("input"), case.get("context")) if part)
        answer = str(case.get("output") or case.get("response") or "")
        return [Message(asked, where, "user"), Message(answer, where, "assistant")]
    if any(map(names_speaker, record)) and any(names_text(key, column) for key in record):
        return None
    return list(_in_a_cell(record, where, column, labels)) or None
