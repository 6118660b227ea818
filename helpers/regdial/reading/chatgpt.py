"""ChatGPT's export. A conversation is a tree, which forks at each edited question and each regenerated answer.

Only the branch that was last on the screen is read, without custom instructions, reasoning or citations.
"""

import re
from typing import Any

from regdial.reading.dates import iso_date
from regdial.reading.messages import MEDIA, SYSTEM_PROMPT, TOOL_TURN, Message

_OTHER_BRANCH = "abandoned branch"
_SHOWN_CONTENT = ("text", "multimodal_text")
_REASONING = ("thoughts", "reasoning_recap")
_ENTITY = re.compile('\ue200entity\ue202\\["[^"]*", ?"([^"]*)"[^\ue201]*\ue201')  # a name that is shown as a link
_CITATION = re.compile(" ?(?:\ue200[^\ue201]{0,2000}\ue201|【[^【】†]{0,40}†[^【】]{0,200}】)|[\ue203-\ue206]")


def is_conversation(record: dict) -> bool:
    """Whether a record is one of the export's conversations, whose `mapping` holds a node for each message."""
    nodes = record.get("mapping")
    return type(nodes) is dict and any(type(node) is dict and "message" in node for node in nodes.values())


def _newest_leaf(nodes: dict[str, dict]) -> str | None:
    parents = {node.get("parent") for node in nodes.values()}
    leaves = [key for key in reversed(nodes) if key not in parents]

    def created_at(key: str) -> float:
        message = nodes[key].get("message") or {}
        return message.get("create_time") or 0

    return max(leaves, key=created_at, default=None)


def _shown_branch(nodes: dict[str, dict], last: str | None) -> list[str]:
    """The nodes that were on the screen, from the first to `last`."""
    branch: dict[str, None] = {}
    key = last if last in nodes else _newest_leaf(nodes)
    while key is not None and key in nodes and key not in branch:
        branch[key] = None
        key = nodes[key].get("parent")
    return list(reversed(branch))


def _message_text(content: dict) -> str:
    """The typed or spoken parts of a message, without pictures and citations."""
    parts = [part.get("text") if type(part) is dict else part for part in content.get("parts") or ()]
    text = "\n".join(part for part in parts if part and type(part) is str)
    text = _ENTITY.sub(r"\1", text)
    return _CITATION.sub("", text)


def _why_not_shown(said: dict) -> str | None:
    role = said["author"]["role"]
    kind = said["content"].get("content_type", "text")
    metadata = said.get("metadata") or {}
    if role == "tool" or said.get("recipient") not in (None, "all"):
        return TOOL_TURN
    if role == "system" or kind.endswith("editable_context") or metadata.get("is_visually_hidden_from_conversation"):
        return SYSTEM_PROMPT
    if kind in _REASONING or metadata.get("is_thinking_preamble_message"):
        return "reasoning"
    return None if kind in _SHOWN_CONTENT else TOOL_TURN


def _read_turn(said: Any, where: str) -> Message:
    if dropped := _why_not_shown(said):
        return Message("", where, dropped=dropped)
    text = _message_text(said["content"])
    date = iso_date(said.get("create_time"))
    speaker = str(said["author"]["role"])
    return Message(text, where, speaker, date, dropped=None if text.strip() else MEDIA)


def conversation_turns(conversation: dict, where: str) -> list[Message]:
    """The turns of the branch that was last on the screen, and a dropped message for every other turn."""
    try:
        nodes = conversation["mapping"]
        branch = _shown_branch(nodes, conversation.get("current_node"))
        turns = [_read_turn(nodes[key]["message"], where) for key in branch if nodes[key].get("message")]
        abandoned = [key for key in nodes.keys() - branch if nodes[key].get("message")]
    except (AttributeError, LookupError, TypeError):
        return [Message("", where, problem="no text field")]
    return turns + [Message("", where, dropped=_OTHER_BRANCH) for _ in abandoned]
