"""Placeholders, such as `[user 1's name]`, `<unk>` or our own `<|url|>`. A model that reads them says them."""

import re
import zlib
from collections import Counter

from regdial.reading.records import Conversation, Turn

_FIELD = r"name|city|country|state|location|hometown|age|job|link"
_BLANK = re.compile(
    r"\[(?=[^\[\]]*[A-Za-z])[^\[\]]*\]?|<+[A-Za-z|#/][^<>]*>+|<\||\{+[^{}]*\}*|_{3,}|#\w+#|%s\b|\$[A-Z_]{4,}\b"
    r"|\b(?:X{3,}|x{4,}|HTTPURL|FILEPATH|EMOJI|REDACTED|Person[XYZ])\b"
    rf"|(?i:\((?:insert [^()]*|(?:[\w']+ ){{0,2}}(?:{_FIELD}))\)|@user\b)"
    r"|(?i:\b(?:user[ _]?|person|speaker)[12](?![.,]?\d))"
)
_NAME = re.compile(
    r"[\[(<{]+(?:insert |your |my |their |first )*(?:user[ _]?[12](?:'s)?(?:[ _]name)?|(?:user)?name)[\])>}]+"
    r"|\buser ?[12]\b(?![':_]|[.,]\d)|<\|user\|>",
    re.IGNORECASE,
)
_OWN_NAME = re.compile(r"(?:^|name is|name's|\bi'm|\bi am|\bit's|\bcall me|\bmine is|\bmine's|\bthis is) *$", re.I)
_SOUND = re.compile(  # a transcriber's note, which leaves no hole
    r" ?(?:<<[^<>]*>+|[<\[](?:laugh|breath|noise|lipsmack|smack|throat|static|sniff|cough|sigh|pause)\w*[>\]])", re.I
)
_SENTENCE = re.compile(r"(?:\[[^\[\]]*\]|<[^<>]*>|[^.!?\n]|[.!?]+(?=[^\s.!?]))+[.!?]*\s*|[.!?\s]+")
_NAMES = (
    "Alex Anna Ben Clara Daniel Emma Finn Grace Henry Jack Kate Leo Lucy Maya Nina Oliver Rosa Sam Tom Will".split()
)


def has_blank(text: str) -> bool:
    return bool(_BLANK.search(text))


def _choose_names(turns: Conversation) -> dict[str, str]:
    """A first name for each speaker. The same conversation always gets the same ones."""
    first = zlib.crc32("".join(turn.text for turn in turns).encode())
    speakers = dict.fromkeys(turn.speaker for turn in turns)
    return {speaker: _NAMES[(first + 7 * place) % len(_NAMES)] for place, speaker in enumerate(speakers)}


def _listener(turns: Conversation, place: int) -> str:
    """A turn is said to whoever spoke before it, and the first turn to whoever answers."""
    if place > 0:
        return turns[place - 1].speaker
    return turns[min(1, len(turns) - 1)].speaker


def _fill_names(text: str, own_name: str, listener_name: str) -> str:
    """Someone who gives a name gives their own; any other is that of the person spoken to."""

    def name_for(blank: re.Match[str]) -> str:
        return own_name if _OWN_NAME.search(text[: blank.start()]) else listener_name

    return _NAME.sub(name_for, text)


def _drop_sentences_with_blanks(text: str) -> str:
    lines = []
    for line in text.split("\n"):
        sentences = [sentence for sentence in _SENTENCE.findall(line) if not has_blank(sentence)]
        lines.append("".join(sentences).strip())
    return "\n".join(line for line in lines if line)


def without_blanks(turns: Conversation, tally: Counter[str]) -> Conversation:
    """A blank for a name gets a first name, so that the question has an answer. Any other takes its sentence along."""
    names = _choose_names(turns)
    kept = []
    for place, turn in enumerate(turns):
        without_notes = _SOUND.sub("", turn.text)
        if without_notes != turn.text:
            tally["turn: transcriber's note removed"] += 1
        text = _fill_names(without_notes, names[turn.speaker], names[_listener(turns, place)])
        if text != without_notes:
            tally["turn: blank for a name filled"] += 1
        if has_blank(text):
            tally["turn: sentence with a placeholder removed"] += 1
            text = _drop_sentences_with_blanks(text)

        if text == turn.text:
            kept.append(turn)
        elif re.search(r"\w", text) and not has_blank(text):
            kept.append(Turn(turn.speaker, text.strip().lstrip(".,").lstrip()))
        else:
            tally["turn dropped: nothing but placeholders"] += 1
    return kept
