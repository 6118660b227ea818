"""Which turns of a conversation a model may learn from. Every change is counted under its reason."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, repeat

import polars as pl

from regdial.corpus.filters import unsafe_rows
from regdial.reading.dialogues import NOT_SPEECH
from regdial.reading.names import Names
from regdial.reading.records import Conversation, Turn, is_bot
from regdial.settings import Settings

_ADDRESS = re.compile(r"@?([^\s:,]{2,40})[:,] +(?=\S)")
_HIDDEN = "<|name|>"  # which `Names` passes over, unlike a word


def _mark_unsafe(conversations: Sequence[Conversation], settings: Settings) -> Iterator[bool]:
    """Tell for each turn, in order, whether it is unsafe. They are judged all at once, which is far faster."""
    said = (turn.text[: settings.max_chars] for turns in conversations for turn in turns)
    texts = [text.encode(errors="replace").decode() for text in said]
    if not settings.safety or not texts:
        return repeat(False)
    return iter(unsafe_rows(pl.Series(texts), settings.profanity))


def _drop_reason(turn: Turn, speakers: set[str], is_unsafe: bool, max_chars: int) -> str | None:
    if turn.speaker not in speakers:
        return "system prompt"
    if len(speakers) > 2 and is_bot(turn.speaker[:100]):  # one of two speakers is the point of the log
        return "bot"
    if len(turn.text) > max_chars:
        return "too long"
    return "unsafe" if is_unsafe else None


def wanted_turns(
    conversations: Sequence[Conversation],
    settings: Settings,
    tally: Counter[str],
    stand_in: str = "someone",
    people: Names | None = None,
) -> list[Conversation]:
    """Drop system prompts, bots, and turns that are too long or unsafe.

    `stand_in` replaces the names of each conversation's speakers, and those of `people` from elsewhere in the data.
    """
    people = people or Names()
    unsafe = _mark_unsafe(conversations, settings)
    kept: list[Conversation] = []
    for turns in conversations:
        speakers = {turn.speaker for turn in turns if turn.speaker.lower() not in NOT_SPEECH}
        addressed_as = {name.casefold() for speaker in speakers for name in (speaker, *speaker.split()[:1])}
        own_names = Names(sorted(speakers))
        wanted = []
        for turn in turns:
            if reason := _drop_reason(turn, speakers, next(unsafe), settings.max_chars):
                tally[f"turn dropped: {reason}"] += 1
                continue
            text = turn.text
            address = _ADDRESS.match(text)
            if address and address[1].casefold() in addressed_as:
                tally["turn: opening name removed"] += 1
                text = text[address.end() :]
            hidden = people.hide(text, _HIDDEN)
            hidden = own_names.hide(hidden, _HIDDEN)
            hidden = hidden.replace(_HIDDEN, stand_in)
            if hidden != text:
                tally["turn: a speaker's name hidden"] += 1
            wanted.append(Turn(turn.speaker, hidden))
        kept.append(wanted)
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
