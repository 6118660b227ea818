"""What every file is read into, and the state of one reading: what was asked for, and what was found."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import islice

from regdial.errors import UserError

TOO_LONG = "too long"
# Why something in an export is not a message that its speaker typed.
NOTICE = "notice"
MEDIA = "media"
DELETED = "deleted"
REACTION = "reaction"
FORWARDED = "forwarded"
BOT = "bot"
SYSTEM_PROMPT = "system prompt"
TOOL_TURN = "tool turn"

FORMATS = (
    *("text", "csv", "tsv", "json", "jsonl", "parquet", "xlsx", "openai", "transcript", "log", "irc", "whatsapp"),
    *("discord", "slack", "telegram", "messenger", "instagram", "google-chat", "takeout", "youtube", "twitch", "x"),
    *("zoom", "vtt", "srt", "sbv", "reddit"),
)
MOST_NAMES = 200_000  # speakers remembered, so that a public dump needs no more memory than a chat


@dataclass(slots=True)
class Message:
    """One thing said. What the file does not tell is empty."""

    text: str
    where: str  # the place in the file: `chat.csv line 12`
    speaker: str = ""
    date: str | None = None  # ISO; only YYYY or YYYY-MM if no more is certain
    channel: str = ""  # the channel, chat or subreddit, or else the file
    thread: str = ""  # shared by the messages of one conversation
    dropped: str | None = None  # why it is not what a person typed
    problem: str | None = None  # why the record could not be read
    order: float = 0  # the place in its thread, in an export that is not written oldest first
    is_record: bool = False  # it is all of one record, in a table or JSON of no known export
    is_file: bool = False  # it is a whole text file, with its layout


@dataclass
class Reading:
    """How to read a path, and an account of it that fills in as the messages go by."""

    column: str = ""
    max_chars: int = 20_000
    format: str = ""  # one of FORMATS; empty to tell it by content
    speaker: str = ""  # keep only this person's messages
    quiet: bool = False  # no summary and no progress on standard error
    progress: bool = True
    aliases: tuple[str, ...] = field(default=(), kw_only=True)  # other labels of `speaker`, known from other files
    conversations: bool = False  # the caller needs speakers, so a doubtful file is taken for a transcript
    drafts: bool = False  # the text is to be given back, so no transcript is guessed and no markup resolved
    whole_files: bool = False  # a text file of drafts is one message, exactly as it is written
    every_record: bool = False  # a record with nothing typed in it keeps its place, so results line up with the file

    formats: Counter[str] = field(default_factory=Counter, init=False)  # files, by what they were taken for
    speakers: Counter[str] = field(default_factory=Counter, init=False)  # messages kept, by speaker
    dropped: Counter[str] = field(default_factory=Counter, init=False)
    resolved: Counter[str] = field(default_factory=Counter, init=False)
    names: dict[str, str] = field(default_factory=dict, init=False)  # every name met, and the speaker it belongs to
    found: int = field(default=0, init=False)
    unreadable: int = field(default=0, init=False)  # those of `dropped` that are bad rows

    def __post_init__(self) -> None:
        if self.format not in ("", *FORMATS):
            raise UserError(f"there is no format {self.format!r}; choose from {', '.join(FORMATS)}.")

    def note_names(self, speaker: str, *names: object) -> None:
        """Note a speaker's names: a nickname, or the real name behind an id."""
        for name in (speaker, *names):
            if name and type(name) is str and name not in self.names and len(self.names) < MOST_NAMES:
                self.names[name] = speaker

    def names_since(self, count: int) -> list[str]:
        """List the names that were met after the first `count`, in order, without stepping through those."""
        newest_first = list(islice(reversed(self.names), len(self.names) - count))
        return newest_first[::-1]

    def describe_formats(self, name: str) -> str:
        """What the files so far were taken for, with the columns that were read."""
        kinds = [f"{kind} ({files:,} files)" if files > 1 else kind for kind, files in self.formats.most_common()]
        if len(kinds) > 4:
            kinds[4:] = [f"and {len(kinds) - 4} other kinds"]
        return f"{name}: read as {'; '.join(kinds) or 'empty'}"

    def summary(self, name: str) -> str:
        """One line: what the path was taken for, how many messages it held, and what was left out."""
        line = f"{self.describe_formats(name)}; {_pluralise(self.found, 'message')}"
        if self.speakers:
            at_least = "at least " if len(self.speakers) >= MOST_NAMES else ""
            line += f" from {at_least}{_pluralise(len(self.speakers), 'speaker')}"
        for title, counts in (("Left out", +self.dropped), ("Resolved", +self.resolved)):
            if counts:
                reasons = ", ".join(f"{reason} {count:,}" for reason, count in counts.most_common())
                line += f". {title}: {reasons}"
        return line + "."


def _pluralise(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
