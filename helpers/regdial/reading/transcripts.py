"""Conversations: the messages of a file, gathered by thread. Whatever is not a turn is counted under its reason."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from regdial.reading import chat_logs
from regdial.reading.messages import Message, Reading
from regdial.reading.readers import every_message
from regdial.reading.records import Conversation, Records, Turn, record_messages
from regdial.reading.tidying import tidy_messages

LONGEST = 16_000_000  # characters in a turn; the settings of a run cut it further


def read(
    path: str | Path, tally: Counter[str], column: str = "", reading: Reading | None = None
) -> Iterator[Conversation]:
    """The conversations in a file, a folder or standard input (`-`). `tally` gains what was passed over."""
    reading = reading or Reading(column, quiet=True)
    reading.conversations = True
    reading.max_chars = LONGEST
    return _gather_threads(every_message(path, reading), tally)


def from_records(records: Records, tally: Counter[str], column: str = "") -> Iterator[Conversation]:
    """From (place, record) pairs. A record holds a conversation, or one turn of the conversation that its id names."""
    reading = Reading(column, LONGEST, conversations=True)
    messages = record_messages(records, reading, "the data", "records")
    yield from _gather_threads(tidy_messages(messages, reading), tally)


def from_lines(text: Iterable[str], tally: Counter[str]) -> Iterator[Conversation]:
    """A log is one conversation. In a transcript a blank line ends one, unless blank lines part every turn."""
    text = iter(text)
    reading = Reading("", LONGEST, conversations=True)
    start = list(islice(text, chat_logs.JUDGED_LINES))
    style = chat_logs.style_of(start, lenient=True)
    if style or not chat_logs.is_prose(start):
        lines = enumerate(chain(start, text), 1)
        messages = chat_logs.log_messages(lines, style or chat_logs.TRANSCRIPT, reading, "log")
        yield from _gather_threads(tidy_messages(messages, reading), tally)


def _as_conversation(messages: list[Message]) -> Conversation:
    if messages[0].order > messages[-1].order:
        messages.reverse()  # newest first, so those of one instant are backwards too
        messages.sort(key=lambda message: message.order)
    return [Turn(message.speaker, message.text) for message in messages]


def _gather_threads(messages: Iterable[Message], tally: Counter[str]) -> Iterator[Conversation]:
    """A record that is a whole conversation goes out at once, and other threads when the file has ended."""
    threads: dict[str, list[Message]] = {}
    whole: list[Message] = []
    for message in messages:
        if message.dropped:
            tally[f"turn dropped: {message.dropped}"] += 1
        elif problem := message.problem:
            tally[f"record with {problem}" if problem.startswith(("no ", "broken")) else f"record: {problem}"] += 1
        elif not message.speaker:
            tally["line that nobody said"] += 1
        elif message.thread != message.where:
            threads.setdefault(message.thread, []).append(message)
        elif whole and whole[0].thread != message.thread:
            yield _as_conversation(whole)
            whole = [message]
        else:
            whole.append(message)
    yield from (_as_conversation(thread) for thread in (whole, *threads.values()) if thread)
