"""Which turns of a conversation a model may learn from. Every change is counted under its reason."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, islice

import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.reading.dialogues import NOT_SPEECH
from regdial.reading.names import Names
from regdial.reading.records import Conversation, Turn, is_bot
from regdial.settings import Settings

_ADDRESS = re.compile(r"@?([^\s:,]{2,40})[:,] +(?=\S)")
_HIDDEN = "<|name|>"  # which `Names` passes over, unlike a word


def wanted_turns(
    conversations: Sequence[Conversation],
    settings: Settings,
    tally: Counter[str],
    stand_in: str = "someone",
    people: Names | None = None,
) -> list[Conversation]:
    """Without system prompts, bots, and turns that are too long or unsafe.

    `stand_in` replaces the names of each conversation's speakers, and those of `people` from elsewhere in the data.
    """
    people = people or Names()
    said = (turn.text[: settings.max_chars] for turns in conversations for turn in turns)
    texts = [text.encode(errors="replace").decode() for text in said]
    checked = settings.safety and texts
    unsafe = iter(unsafe_rows(pl.Series(texts), settings.profanity) if checked else [False] * len(texts))
    kept: list[Conversation] = []
    for turns in conversations:
        speakers = {turn.speaker for turn in turns if turn.speaker.lower() not in NOT_SPEECH}
        names = {name.casefold() for speaker in speakers for name in (speaker, *speaker.split()[:1])}
        known = Names(sorted(speakers))
        kept.append([])
        for (speaker, text), is_unsafe in zip(turns, islice(unsafe, len(turns)), strict=True):
            faults = {
                "system prompt": speaker not in speakers,
                "bot": len(speakers) > 2 and is_bot(speaker[:100]),  # one of two speakers is the point of the log
                "too long": len(text) > settings.max_chars,
                "unsafe": is_unsafe,
            }
            if fault := next((name for name, found in faults.items() if found), None):
                tally[f"turn dropped: {fault}"] += 1
                continue
            if (address := _ADDRESS.match(text)) and address[1].casefold() in names:
                tally["turn: opening name removed"] += 1
                text = text[address.end() :]
            hidden = known.hidden(people.hidden(text, _HIDDEN), _HIDDEN).replace(_HIDDEN, stand_in)
            if hidden != text:
                tally["turn: a speaker's name hidden"] += 1
                text = hidden
            kept[-1].append(Turn(speaker, text))
    return kept


def merge_turns(turns: Conversation, tally: Counter[str]) -> Conversation:
    """One speaker's messages in a row are one turn, a line each; one that only repeats the last is dropped."""
    joined = []
    for speaker, own in groupby(turns, lambda turn: turn.speaker):
        texts = [turn.text for turn in own]
        distinct = [text for text, _ in groupby(texts)]
        tally["turn dropped: said twice"] += len(texts) - len(distinct)
        tally["turn: merged into the one before"] += len(distinct) - 1
        joined.append(Turn(speaker, "\n".join(distinct)))
    return joined
