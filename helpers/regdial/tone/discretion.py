"""What a page that will be passed around may show of a chat. In doubt it shows less."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import polars as pl

from regdial.corpus.scrubbing import PLACEHOLDERS, scrub
from regdial.errors import printable
from regdial.reading.chat_logs import STYLES
from regdial.reading.exports import EXPORTS
from regdial.reading.messages import Reading
from regdial.reading.names import Names, common_names, ordinary_words

_STAND_INS = dict(zip(PLACEHOLDERS, ("[name]", "[link]", "[email]", "[phone]", "[address]", "[account]"), strict=True))
_PRIVATE_FORMATS = ("whatsapp", "zoom", "telegram", "messenger", "google-chat", "x")  # a chat is named after its people
_PRIVATE_TITLES = tuple(kind.title for kinds in (EXPORTS, STYLES) for kind in kinds if kind.format in _PRIVATE_FORMATS)
_PRIVATE_CHANNEL = re.compile(r"\b(?:dms?|pm|mpdm|direct|private|with|ticket)\b|@|\d{3}|^[dg](?=\w*\d)\w+$")
_SPOKEN_TO = (
    r"(?:@|\b(?:hi|hey|hello|thanks|thx|ask|tell|ping|cc|dear|bye|sorry|welcome|congrats) )(\w+)|^(\w+)[:,]|(\w+)'s"
)
_GROUP = 3  # speakers; with fewer, a channel is a private talk and a word is a personal one
_NAMELIKE = 0.1  # the share of a word's uses that may look like a name's


def _plain(text: str) -> str:
    return "".join(sign for sign in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(sign))


class Discretion:
    """Knows the people of some finished readings. With `strict`, no channel's name and no unlisted word is shown."""

    def __init__(self, *readings: Reading, strict: bool = False) -> None:
        names = [name for reading in readings for name in reading.names]
        self._names, self._strict = Names(names), strict
        self._private = any(kind.startswith(_PRIVATE_TITLES) for reading in readings for kind in reading.formats)
        self._whole = {word for name in names for word in re.findall(r"\w+", _plain(name))}
        spaced = (re.sub("(?<=[a-z])(?=[A-Z])", " ", name) for name in names)
        self._parts = self._whole | {part for name in spaced for part in re.findall(r"[^\W\d_]{3,}", _plain(name))}
        self._openings = {part[:end] for part in self._parts for end in range(3, min(len(part), 12))}

    def hidden(self, text: str) -> str:
        """`text` with a stand-in for each speaker's name, link, email address and number of a phone or an account."""
        text = printable(text.encode(errors="replace").decode())
        text = scrub(pl.Series([self._names.hide(text, PLACEHOLDERS[0])])).item()
        return re.sub("|".join(map(re.escape, _STAND_INS)), lambda found: _STAND_INS[found[0]], text)

    def allows_term(self, term: str) -> bool:
        """Whether a term of the lexicon is nobody's name here."""
        return _plain(term) not in self._whole

    def _is_namelike(self, word: str) -> bool:
        """A name or a part of one; or, of a word that is not ordinary, one cut short or with more on its end."""
        if word in self._parts or word in common_names():
            return True
        stems = (word[:end] for end in range(4, len(word)))
        return word not in ordinary_words() and (word in self._openings or not self._parts.isdisjoint(stems))

    def allowed_words(self, words: Sequence[str], messages: pl.DataFrame) -> dict[str, int]:
        """Those of some unlisted words that look like nobody's name, each with its number of messages."""
        keys = {word.lower(): word for word in words if word.isalpha() and not self._is_namelike(_plain(word))}
        if self._strict or not keys:
            return {}
        found = messages.with_row_index().select("index", "speaker", word=pl.col("text").str.extract_all(r"\w+"))
        found = found.explode("word").with_columns(key=pl.col("word").str.to_lowercase())
        counts = found.filter(pl.col("key").is_in(list(keys))).group_by("key")
        capitalised = pl.col("word").str.contains(r"^\p{Lu}\p{Ll}+$").mean()
        rows = counts.agg(pl.col("index").n_unique(), pl.col("speaker").n_unique(), capitalised).iter_rows()
        lower = (text.lower().replace("’", "'") for text in messages["text"])
        spoken_to = Counter("".join(match) for text in lower for match in re.findall(_SPOKEN_TO, text))
        fewest = min(_GROUP, messages["speaker"].n_unique())
        allowed = {
            key: uses
            for key, uses, speakers, capitals in rows
            if speakers >= fewest and max(capitals, spoken_to[key] / uses) <= _NAMELIKE
        }
        return {word: allowed[key] for key, word in keys.items() if key in allowed}

    def channel(self, name: str, speakers: int) -> str | None:
        """A channel's name, unless it may be that of a private chat or hold a person's."""
        name = re.sub(r"(?:\.(?:txt|log|csv|tsv|jsonl?|gz))+$| \[\d+\]", "", PurePosixPath(name).name)
        words = re.findall(r"[^\W\d_]+", _plain(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
        if self._strict or self._private or not words or _PRIVATE_CHANNEL.search(_plain(name).replace("_", " ")):
            return None
        ordinary = name.islower() and all(word in ordinary_words() for word in words)
        if any(map(self._is_namelike, words)) or not (speakers >= _GROUP or ordinary):
            return None
        return name[:40] if self.hidden(name) == name else None
