"""Messages from plain text: WhatsApp, Zoom, Discord, Twitch and IRC logs, and `Name: text` transcripts."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import NamedTuple

from regdial.reading import markup, notices, whatsapp
from regdial.reading.dates import day_comes_first, iso_date, short_year_comes_first
from regdial.reading.messages import NOTICE, TOO_LONG, Message, Reading

JUDGED_LINES = 5000  # the style of a log, and the order of its days and months, are told from these
_MARKUP_CHARS = 100_000  # room in a message for what is taken out of it later
_NAMED_DAY = r"\d\d?[ -][A-Za-z]{3,9}\.?,?[ -]\d{2,4}|[A-Za-z]{3,9}\.? \d\d?,? \d{4}"
_YEAR_IN_MIDDLE = r"\d\d?[./-] ?\d{4}[./-] ?\d\d?"
_DAY = rf"(?:\d{{1,4}}[./-] ?\d{{1,2}}(?:[./-] ?\d{{1,4}})?\.?|{_YEAR_IN_MIDDLE}|{_NAMED_DAY})"
_TIME = r"(?:[^\W\d]{2} ?)?\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[apAP]\.?\s?[mM]\.?)?"
_STAMP = (
    rf"(?:{_DAY}(?: г\.)?[,،]?\s\s?(?:(?:at|um|kl[o.]|[^ -~]{{1,10}})\s)?(?:{_TIME}|\d\d? h \d\d)|{_TIME},?\s{_DAY})"
)
_PART_OF_DAY = r"(?:\s[^\s\d:\]–-]{1,20}){0,3}"  # `nachm.` or `in the evening`, in any script
_WHEN = (
    rf"(?:(?:{_DAY}|[A-Z][a-z]{{2}} +\d\d?|Today|Yesterday),?(?:T|\s(?:at )?))?{_TIME}(?:\.\d+)?"
    r"(?:Z| UTC| ?[+-]\d\d:?\d\d)?"
)
_NAME = r"[^\s:,!?*]{1,60}(?:[ \xa0\u202f][^\s:,!?*(]{1,60}){0,3}|[A-Z]\w{1,60}, [A-Z]\w{1,60}"
_SAID = rf"\**(?P<who>{_NAME})(?: [\[(][^\])]{{1,30}}[\])])?\**\s?:(?!//|(?<=\d:)\d\d|[()])(?:\*\*)?\s*(?P<said>.*)"

# In each, the group `who` is the speaker, `when` holds the date and `said` is the first line of the text. A line that
# matches without a speaker is the service's own.
_WHATSAPP = re.compile(
    rf"[\u200e\u200f\u202a-\u202e]{{0,3}}(?P<when>\[{_STAMP}{_PART_OF_DAY}(?<![A-Z]{{3}})\]|{_STAMP}(?:{_PART_OF_DAY}\s[-–]|:))\s(?!<)"
    r"(?:(?P<who>(?:[^:\"“„«]|[\"“„«][^:\"“”»]{1,20}[\"“”»]){1,60}):(?:\s|$)(?P<said>.*))?"
)
_ZOOM = re.compile(
    rf"(?P<when>{_WHEN})(?:\s+(?i:From|Von|De|Van|Da)\s+|\t(?=[^:\t]{{1,150}}:\t))"
    rf"(?P<who>[^:]{{1,250}}):(?:\s|$)(?P<said>.*)"
)
_DISCORD = re.compile(
    rf"\[(?P<when>{_DAY},?[\sT]{_TIME})\] (?P<who>[^\s:<*][^:]{{0,50}}?)(?: \(pinned\))?(?P<said>)\s*$"
)
_IRC = re.compile(
    r"[\[(]?(?:[A-Z][a-z]{2} ){0,2}(?P<when>[\dT:./ +Z-]{0,32}?)(?:[AP]M)?[\])]?\s{0,20}"
    r"(?:<[ @+%~&]?(?P<who>[^\s<>]{1,40})>(?:\s|$)(?P<said>.*)|(?:-!-|===|\*\*\*|-->|<--)\s.{1,200}(?:has|is now) )"
)
_WEECHAT = re.compile(r"(?P<when>[\d-]{10}) \d\d:\d\d:\d\d\t[@+%~&]?(?P<who>[\w\[\\`^{|][^\t]{0,40})\t(?P<said>.*)")
_RAW_IRC = re.compile(r"(?P<when>)(?:@\S+ )?:(?P<who>[^\s!]+)!\S+ PRIVMSG \S+ :(?:\x01ACTION )?(?P<said>[^\x01]*)")
_HEADED = re.compile(  # a stamp after the name, as when Discord, Telegram or Slack is copied from the screen
    rf"(\[{_WHEN}\] )?(?P<who>[^\s:\[<*][^:\[]{{0,50}}?)"
    rf"(?(1)|(?P<when> [—–] {_WHEN}|,? \[{_WHEN}\]|  {_WHEN}))(?P<said>)\s*$"
)
_TIMED = re.compile(rf"(?:[\[(]?(?P<when>{_WHEN})[\])]?\s{{1,9}}(?:{_SAID})?|# (?:Start|Stop) logging)")
_LABELLED = re.compile(rf"(?:[\[(]?(?P<when>{_WHEN})[\])]?\s)?\s{{0,40}}{_SAID}")
_COLOUR = r"\x1b\[[\d;]{0,20}m|\x03(?:\d\d?(?:,\d\d?)?)?|[\x02\x0f\x1d\x1f]"  # of a terminal, or of IRC
_DIRECTION = r"[\u061c\u200e\u200f\u202a-\u202e]{1,3}"
_DIRECTION_IN_STAMP = rf"(?<=[\d\[/.\]]){_DIRECTION}|(?<=[\d,،] ){_DIRECTION}(?=[\d-])"
_UNSEEN = re.compile(rf"{_COLOUR}|\ufeff|{_DIRECTION_IN_STAMP}")
_AROUND_STAMP = "[ —–,"
_RECIPIENT = re.compile(r"(.*\S)\s+(?:to|an|para|à|aan)\s+\S.*", re.IGNORECASE)
_BANNER = re.compile(r"(?m)^={20,}\s+Guild: .*\s+Channel: (?:.* / )?(.*)", re.IGNORECASE)


class Style(NamedTuple):
    """A kind of log. `typed` gives what a person wrote in a message, or the reason why nobody did."""

    format: str
    title: str
    pattern: re.Pattern[str]
    typed: Callable[[str], tuple[str, str | None]] = lambda text: (text, None)
    rules: tuple[markup.Rule, ...] = ()
    goes_on: bool = True  # a line without a speaker belongs to the message before it; in IRC it is the server's


TRANSCRIPT = Style("transcript", "a transcript of `Name: text` lines", _LABELLED)
_DISCORD_TEXT = Style("discord", "DiscordChatExporter's text", _DISCORD, notices.discord_text, markup.DISCORD)
STYLES = (
    Style("whatsapp", "a WhatsApp chat", _WHATSAPP),
    Style("zoom", "a Zoom chat", _ZOOM, notices.zoom),
    _DISCORD_TEXT,
    Style("irc", "an IRC log", _IRC, goes_on=False),
    Style("irc", "a WeeChat log", _WEECHAT, goes_on=False),
    Style("twitch", "raw IRC or Twitch lines", _RAW_IRC, goes_on=False),
    Style("log", "a chat with a heading to each message", _HEADED),
    Style("twitch", "a Twitch chat, or another log of `[time] name: text` lines", _TIMED, notices.twitch),
)


def _clean_line(line: str) -> str:
    """Remove trailing spaces, no-break spaces, colours, byte-order marks, and marks of direction in a date."""
    if not line.isprintable():
        line = _UNSEEN.sub("", line.replace("\xa0", " "))
    return line.rstrip()


def is_labelled(lines: list[str]) -> bool:
    """Whether the first of `lines` and another open with a speaker's name."""
    return bool(lines and _LABELLED.match(lines[0])) and any(map(_LABELLED.match, lines[1:6]))


def _speakers(pattern: re.Pattern[str], lines: Iterable[str]) -> list[str]:
    return [found["who"] for found in map(pattern.match, lines) if found and found["who"]]


def _is_convincing(style: Style, lines: list[str], spoken: int) -> bool:
    """Tell whether enough of `lines` have this style for the text to be a log. `spoken` of them name a speaker."""
    matched = [number for number, line in enumerate(lines) if style.pattern.match(line)]
    share = len(matched) / len(lines)
    if style.pattern is _TIMED:  # people open a sentence with a time too
        bracketed = lines[matched[-1]][0] in "[#"
        judged = len(matched) if bracketed else len(lines) + 1
        if 2 * spoken < judged:
            return False
    if style.pattern in (_DISCORD, _HEADED) and share > 2 / 3:
        return False  # headings with nothing under them
    opens_it = matched[0] == 0 or (matched[0] < 10 and len(matched) > 1)
    if style.pattern in (_WHATSAPP, _ZOOM, _DISCORD) and opens_it and share > 0.01:
        return True  # no other text opens with such a stamp, and a message may run to many lines
    return share >= 0.5 or (share >= 0.3 and len(matched) > 1)


def style_of(start: list[str], format: str = "", lenient: bool = False) -> Style | None:
    """The kind of log that these first lines are, if any. A text that only quotes a line of one is not a log."""
    lines = [_clean_line(line[:400]) for line in start if line.strip()]
    candidates = [style for style in STYLES if format in ("", "log", style.format)]
    if _BANNER.search("\n".join(lines[:8])) and _DISCORD_TEXT in candidates:
        return _DISCORD_TEXT
    spoken = {style: len(_speakers(style.pattern, lines)) for style in candidates}

    def score(style: Style) -> float:
        """Nearly any stamp fits the last style, so another that reads most of the same lines comes before it."""
        return spoken[style] / 2 if style.pattern is _TIMED else spoken[style]

    style = max(candidates, key=score, default=None)
    if not style or not spoken[style]:
        return None
    if format:
        return style
    if spoken[style] <= len(_speakers(_LABELLED, lines)) / 3:
        return None
    return style if lenient or _is_convincing(style, lines, spoken[style]) else None


def labelled_share(start: list[str]) -> tuple[float, bool]:
    """The share of lines that open with a name, and whether those names take turns as speakers do."""
    lines = [line[:400] for line in start if line.strip()]
    names = _speakers(_LABELLED, lines)
    share = len(names) / max(len(lines), 1)
    take_turns = 1 < len(set(names)) <= 0.75 * len(names)
    return share, take_turns


def _parted_by_blanks(start: list[str]) -> bool:
    """In a transcript a blank line ends a conversation, unless blank lines part every turn."""
    blocks = [list(block) for blank, block in groupby(start, lambda line: not line.strip()) if not blank]
    dialogues = [block for block in blocks if len(_speakers(_LABELLED, block[:20])) > 1]
    return 2 * len(dialogues) > len(blocks)


def _typed_text(style: Style, text: str, heading: re.Match[str]) -> tuple[str, str | None]:
    """WhatsApp's own words are told by the heading too, which shows the kind of phone."""
    if style.pattern is _WHATSAPP:
        return whatsapp.typed_text(text, heading=heading.string[: heading.start("said")])
    return style.typed(text)


@dataclass(frozen=True, slots=True)
class _DateOrder:
    """How one log writes its dates."""

    century: str  # to put before a short year that comes first
    day_first: bool | None
    is_ambiguous: bool

    def read(self, stamp: str | None) -> str | None:
        return iso_date(self.century + stamp.strip(_AROUND_STAMP), self.day_first) if stamp else None


def _find_date_order(start: list[str], style: Style) -> _DateOrder:
    headings = (style.pattern.match(_clean_line(line)) for line in start)
    stamps = [found["when"].strip(_AROUND_STAMP) for found in headings if found and found["when"]]
    century = "20" if short_year_comes_first(stamps) else ""
    day_first = day_comes_first(stamps)
    dates = (iso_date(century + stamp) for stamp in stamps[:50])
    is_ambiguous = day_first is None and any(date and len(date) == len("YYYY") for date in dates)
    return _DateOrder(century, day_first, is_ambiguous)


def _find_banner(start: list[str], style: Style) -> re.Match[str] | None:
    """Find the lines in which DiscordChatExporter names the channel."""
    if style.pattern is not _DISCORD:
        return None
    return _BANNER.search("\n".join(line.strip() for line in start[:12]))


def log_messages(
    lines: Iterable[tuple[int, str | None]], style: Style, reading: Reading, name: str
) -> Iterator[Message]:
    """The messages in numbered lines, where None is a line that was too long to hold."""
    lines = iter(lines)
    opening = list(islice(lines, JUDGED_LINES))
    start = [line for _, line in opening if line is not None]
    dates = _find_date_order(start, style)
    doubt = ", dated by year only, as its days and months could be either way round" if dates.is_ambiguous else ""
    reading.formats[style.title + doubt] += 1
    banner = _find_banner(start, style)
    channel = banner[1] if banner else name
    thread = name
    parted = style is TRANSCRIPT and _parted_by_blanks(start)
    longest = reading.max_chars + _MARKUP_CHARS

    message = None  # the one that is being gathered, with its heading, its lines and their size
    heading = None
    parts: list[str] = []
    size = 0
    end_of_file = (0, None)
    for number, line in chain(opening, lines, [end_of_file]):
        if line is not None:
            line = _clean_line(line.rstrip("\n"))
        found = style.pattern.match(line) if line else None
        blank = line == ""
        ends_thread = blank and parted

        if message and not found and line is not None and style.goes_on and not ends_thread:  # the message goes on
            size += len(line) + 1
            if size < longest and not (blank and style is TRANSCRIPT):
                parts.append(line)
            continue

        if message and heading:  # any other line ends it
            text, message.dropped = _typed_text(style, "\n".join(parts).strip("\n"), heading)
            message.text = markup.resolve(text, style.rules, reading.resolved)
            yield message if size < longest else Message("", message.where, problem=TOO_LONG)
            message = None

        if found and found["who"]:
            speaker = found["who"].strip()
            if style.pattern is _ZOOM:
                speaker = _RECIPIENT.sub(r"\1", speaker)
            message = Message("", f"{name} line {number}", speaker, dates.read(found["when"]), channel, thread)
            heading = found
            parts = [found["said"]]
            size = len(found["said"])
        elif ends_thread:
            thread = f"{name} after line {number}"
        elif line is None and number:
            yield Message("", f"{name} line {number}", problem=TOO_LONG)
        elif line and not banner:
            yield Message("", f"{name} line {number}", dropped=NOTICE)


def labelled_messages(lines: list[str], where: str) -> Iterator[Message]:
    """The turns of a transcript that lies within one record."""
    for message in log_messages(enumerate(lines, 1), TRANSCRIPT, Reading(max_chars=1 << 30), where):
        message.where = where
        yield message


def is_prose(start: list[str]) -> bool:
    """Whether these lines are a longer text in which a few happen to hold a colon."""
    filled = [line for line in start if line.strip()]
    if len(filled) <= 50:
        return False
    share, _ = labelled_share(filled)
    return share < 0.1
