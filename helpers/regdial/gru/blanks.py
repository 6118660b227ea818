"""Placeholders, such as `[user 1's name]`, `<unk>` or our own `<|url|>`. A model that reads them says them."""

import re
import zlib
from collections import Counter
from itertools import filterfalse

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


def _named(text: str, own: int, other: int) -> str:
    """Someone who gives a name gives their own; any other is that of the person spoken to."""
    return _NAME.sub(lambda at: _NAMES[(own if _OWN_NAME.search(text[: at.start()]) else other) % len(_NAMES)], text)


def without_blanks(turns: Conversation, tally: Counter[str]) -> Conversation:
    """A blank for a name gets a first name, so that the question has an answer. Any other takes its sentence along."""
    first = zlib.crc32("".join(turn.text for turn in turns).encode())
    names = {speaker: first + 7 * place for place, speaker in enumerate(dict.fromkeys(turn.speaker for turn in turns))}
    kept = []
    for place, (speaker, said) in enumerate(turns):
        other = turns[place - 1 if place else min(1, len(turns) - 1)].speaker
        quiet = _SOUND.sub("", said)
        text = _named(quiet, names[speaker], names[other])
        tally["turn: transcriber's note removed"] += quiet != said
        tally["turn: blank for a name filled"] += text != quiet
        if has_blank(text):
            tally["turn: sentence with a placeholder removed"] += 1
            lines = ("".join(filterfalse(has_blank, _SENTENCE.findall(line))).strip() for line in text.split("\n"))
            text = "\n".join(filter(None, lines))
        if text == said or (re.search(r"\w", text) and not has_blank(text)):
            kept.append(Turn(speaker, text if text == said else text.strip().lstrip(".,").lstrip()))
        else:
            tally["turn dropped: nothing but placeholders"] += 1
    return kept
