"""Real messages for the tuned model's tests, read from the folder in REGDIAL_MIRROR.

No training set drew on these sources. Results name a message by its file and row, and never hold its text.
"""

import csv
import gzip
import html
import json
import os
import re
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from random import Random
from typing import IO, NamedTuple

from regdial.corpus import filters, routing
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS

FEWEST_WORDS = 5
MOST_WORDS = 35


class Message(NamedTuple):
    file: str
    row: int  # from 0, without any header
    text: str
    preset: str


def _reddit(file: IO[str]) -> Iterator[str]:
    return (line.partition("\t")[2] for line in file)


def _tweets(file: IO[str]) -> Iterator[str]:
    return (html.unescape(line).replace("\\n", " ") for line in file)


def _stream_chat(file: IO[str]) -> Iterator[str]:
    return (row["message"] for row in csv.DictReader(file))


def _paired_chat(file: IO[str]) -> Iterator[str]:
    return (turn["message"] for conversation in json.load(file).values() for turn in conversation["content"])


def _mail(file: IO[str]) -> Iterator[str]:
    """The corpus has a space on each side of every mark. Those go."""
    for line in file:
        text = line.split("\t")[3]
        text = re.sub(r" (?=[,.!?;:%)]|n't|'(?:s|m|d|ll|re|ve)\b)|(?<=[($]) ", "", text)
        yield re.sub(r'" ([^"]*) "', r'"\1"', text)


# Each file's reader, and its share of the messages.
SOURCES: dict[str, tuple[Callable[[IO[str]], Iterator[str]], float]] = {
    "rocs-mt/raw.tsv.gz": (_reddit, 0.25),
    "tweeteval/emotion/test_text.txt.gz": (_tweets, 0.25),
    "twitch-chat/labeled_dataset.csv.gz": (_stream_chat, 0.1),
    "topical-chat/test_rare.json.gz": (_paired_chat, 0.15),
    "pavlick-formality/email.gz": (_mail, 0.25),
}


def _is_usable(text: str, preset: str) -> bool:
    """English of a message's length, with no slur or sexual term, which is not in the register already."""
    if not FEWEST_WORDS <= len(text.split()) <= MOST_WORDS:
        return False
    if filters.is_unsafe(text) or routing.are_english([text]) != [True]:
        return False
    return reach.distance(PRESETS[preset], Annotator.shipped().measure(text).levels) > 0


def real_messages(count: int = 200) -> list[Message]:
    """A seeded sample, in which the presets take turns within each source."""
    messages = []
    for name, (read, share) in SOURCES.items():
        with gzip.open(Path(os.environ["REGDIAL_MIRROR"], name), "rt", encoding="utf-8", newline="") as file:
            rows = [(row, " ".join(text.split())) for row, text in enumerate(read(file))]
        Random(0).shuffle(rows)
        unused = iter(rows)
        for _, preset in zip(range(round(share * count)), cycle(PRESETS)):
            row, text = next((row, text) for row, text in unused if _is_usable(text, preset))
            messages.append(Message(name, row, text, preset))
    Random(0).shuffle(messages)
    return messages
