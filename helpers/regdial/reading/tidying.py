"""The last step for every message, whatever its format: trim it, resolve its markup, and drop it if it is blank."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache

from regdial.reading import markup
from regdial.reading.messages import DELETED, MEDIA, MOST_NAMES, TOO_LONG, Message, Reading

STAND_INS = {"[deleted]": DELETED, "[removed]": DELETED, "<Media omitted>": MEDIA}  # a service's words for a gap


@lru_cache(4096)
def normalise_speaker(name: str) -> str:
    """Give a name one spelling, whatever spaces, direction marks and accents an export gives it."""
    name = unicodedata.normalize("NFC", markup.fix_mojibake(name[:200]))
    visible = "".join(sign for sign in name if unicodedata.category(sign) not in ("Cf", "Cs") or sign == "\u200d")
    spaced = " ".join(visible.split())
    return spaced.removeprefix("~").strip()


def _resolve_stored(text: str, counts: Counter[str]) -> str:
    if ":" in text or "<" in text or "\u2068" in text:
        text = markup.resolve(text, markup.ANYWHERE, counts)
    return text.replace("\xa0", " ").replace("\u202f", " ")


def tidy_messages(messages: Iterable[Message], reading: Reading, stored: bool = True) -> Iterator[Message]:
    """Trim each message, and resolve what is plainly markup if a service `stored` it. A blank one is no message."""
    names = reading.names
    counts = reading.resolved
    for message in messages:
        if message.speaker:
            message.speaker = normalise_speaker(message.speaker)
            if message.speaker not in names and len(names) < MOST_NAMES:
                names[message.speaker] = message.speaker

        text = message.text
        text = text.strip() if text.isascii() else markup.trim_invisible(text, counts)
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        if len(text) > reading.max_chars:
            text = ""
            message.problem = None if message.dropped else TOO_LONG
        elif stored and not (reading.drafts and message.is_record):
            if ":" in text or "<" in text or not text.isascii():
                text = _resolve_stored(text, counts)
            if text in STAND_INS:
                message.dropped = STAND_INS[text]

        keeps_place = reading.every_record and message.is_record
        if keeps_place and message.dropped and not reading.speaker:
            message.problem = message.dropped
            message.dropped = None
        if text or message.dropped or message.problem or keeps_place:
            message.text = text
            yield message
