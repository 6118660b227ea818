"""The dialogue model's 108 symbols: four marks, printable ASCII, newline, and a marker for each of eight speakers.

A model with dials also reads 16 symbols for their levels. It never writes one, so it has no logits for them.

Ids 0 to 3 are PAD, BOS, EOS and UNK, 4 to 98 are ASCII 32 to 126, 99 is newline, 100 to 107 are the markers, and 108 to
123 the levels. A conversation is BOS, then a marker, any levels and the text for each turn, then EOS. A speaker who
simply goes on gets a newline in place of a marker.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from regdial.dials.register import LEVELS, Register
from regdial.reading.records import Turn

PAD, BOS, EOS, UNK = range(4)
CHARACTERS = "".join(map(chr, range(32, 127))) + "\n"
SLOTS = 8
FIRST_SPEAKER = 4 + len(CHARACTERS)
SYMBOLS = ("<pad>", "<bos>", "<eos>", "<unk>", *CHARACTERS, *(f"<spk{slot}>" for slot in range(SLOTS)))
DIALS = {dial: LEVELS[dial] for dial in ("slang", "abbrev", "elong", "formal")}  # ASCII has no emoji
INPUTS = (*SYMBOLS, *(f"<{dial}{level}>" for dial, levels in DIALS.items() for level in range(levels)))
LOST = "\x1a"  # stands in a transliterated text for a character that becomes UNK

_IDS = np.full(256, UNK, np.uint8)
_IDS[list(CHARACTERS.encode())] = range(4, FIRST_SPEAKER)
_SPELLINGS = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′´", "'")
    | dict.fromkeys("“”„«»″", '"')
    | dict.fromkeys("‐‑‒–—―−", "-")
    | dict(zip("⁄•·×øØłŁđĐðı", "/**xoOlLdDdi", strict=True))
    | {"ß": "ss", "æ": "ae", "Æ": "AE", "œ": "oe", "Œ": "OE", "þ": "th", "¿": "", "¡": "", "£": "GBP", "€": "EUR"}
)
_UNSEEN = re.compile("[\u0300-\u036f\u200d\ufe00-\ufe0f\U0001f3fb-\U0001f3ff]")  # accents, and the glue within an emoji


def transliterate(text: str) -> str:
    """`text` in the alphabet: accents go, curly quotes and dashes straighten, and what is left becomes `LOST`."""
    if not text.isascii():
        text = unicodedata.normalize("NFKD", text.translate(_SPELLINGS))
        text = _UNSEEN.sub("", text)
        text = text.translate(_SPELLINGS)  # again, for what normalising has brought out
    return re.sub(r"[^ -~\n]", LOST, text)


def level_id(dial: str, level: int) -> int:
    return INPUTS.index(f"<{dial}{level}>")


class Slots:
    """Who holds which marker. A speaker takes a free slot, and a ninth the slot that has been idle longest."""

    def __init__(self, held: Iterable[Sequence] = ()) -> None:
        self.held: dict[str, int] = {speaker: slot for speaker, slot in held}  # the latest to speak comes last

    def open_turn(self, speaker: str, register: Register | None = None) -> list[int]:
        """The ids before what `speaker` says next: a marker and any levels, or a newline if they simply go on."""
        levels = [level_id(dial, level) for dial, level in (register or Register()).items()]
        if not self.held:
            return [BOS, self._take_marker(speaker), *levels]
        last_speaker = next(reversed(self.held))
        if speaker == last_speaker and not levels:
            return ids_of("\n")
        return [self._take_marker(speaker), *levels]

    def _take_marker(self, speaker: str) -> int:
        if speaker in self.held:
            slot = self.held.pop(speaker)
        elif len(self.held) < SLOTS:
            slot = len(self.held)
        else:
            idle_longest = next(iter(self.held))
            slot = self.held.pop(idle_longest)
        self.held[speaker] = slot
        return FIRST_SPEAKER + slot


def ids_of(text: str) -> list[int]:
    codes = np.frombuffer(transliterate(text).encode(), np.uint8)
    return _IDS[codes].tolist()


def encode(turns: Iterable[Turn], registers: Iterable[Register] = ()) -> np.ndarray:
    """A whole conversation, from BOS to EOS, with the levels of `registers` before its turns. No name is encoded."""
    slots = Slots()
    remaining_registers = iter(registers)
    ids = []
    for turn in turns:
        ids += slots.open_turn(turn.speaker, next(remaining_registers, None))
        ids += ids_of(turn.text)
    return np.array([*ids, EOS], np.uint8)


def spell(ids: Iterable[int]) -> str:
    return "".join(INPUTS[id_] for id_ in ids)
