"""Turns from plain text: `Name: text` transcripts, IRC logs, WhatsApp exports, and chats with a header to a turn."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice

from .records import Conversation, Turn

_JUDGED_LINES = 5000  # the style of a log is told from these
_DAY = r"\d{1,4}[./-] ?\d{1,2}(?:[./-] ?\d{1,4})?\.?"
_TIME = r"(?:[^\W\d]{2} ?)?\d{1,2}[:.]\d\d(?:[:.]\d\d)?(?:\s?[apAP]\.?\s?[mM]\.?)?"
_STAMP = rf"(?:{_DAY},?\s(?:à |at |um )?{_TIME}|{_TIME},?\s{_DAY})"
_WHEN = (
    rf"(?:(?:{_DAY}|[A-Z][a-z]{{2}} +\d\d?|Today|Yesterday),?(?:T|\s(?:at )?))?{_TIME}(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?"
)
_NAME = r"[^\s:,!?*]+(?: [^\s:,!?*(]+){0,3}|[A-Z]\w+, [A-Z]\w+"

# In each, the group `who` is the speaker and `said` the first line of the text.
_WHATSAPP = re.compile(
    rf"\u200e?(?:\[{_STAMP}\]\s|{_STAMP}(?:(?: [^\W\d]+\.?){{0,3}}\s[-–]|:)\s)(?!<)"
    r"(?:(?P<who>[^:\"“]{1,60}):(?:\s|$)(?P<said>.*))?"
)
_IRC = re.compile(
    r"[\[(]?(?:[A-Z][a-z]{2} ){0,2}[\dT:./ +Z-]{0,32}(?:[AP]M)?[\])]?\s*<[ @+%~&]?(?P<who>[^\s<>]{1,40})>\s(?P<said>.*)"
)
_WEECHAT = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\t[@+%~&]?(?P<who>[\w\[\\`^{|][^\t]{0,40})\t(?P<said>.*)")
_HEADED = re.compile(  # a stamp before the name or after it: Discord and its exporter, Telegram, Slack and Zoom
    rf"(\[{_WHEN}\] |{_WHEN}\s+From )?(?P<who>[^\s:\[<*][^:\[]{{0,50}}?)"
    rf"(?(1)(?: to Everyone ?:)?|(?: [—–] {_WHEN}|,? \[{_WHEN}\]|  {_WHEN}))(?P<said>)\s*$"
)
_LABELLED = re.compile(
    rf"(?:[\[(]?{_WHEN}[\])]?\s)?\s*\**(?P<who>{_NAME})(?: [\[(][^\])]{{1,30}}[\])])?\**"
    r" ?:(?!//|(?<=\d:)\d\d|[()])(?:\*\*)?\s*(?P<said>.*)"
)
_NO_MESSAGE = re.compile(
    r"|<[^<>]{1,60}>|null|(?:this message was|you) deleted(?: this message)?\.?|.{1,80} \(file attached\)"
    r"|(?:image|video|audio|sticker|gif|document) omitted|missed (?:voice|video) call",
    re.IGNORECASE,
)
_APPENDED = re.compile(r"\u200e.*|<This message was edited>")  # an iPhone marks its notices with a left-to-right sign


def is_labelled(lines: list[str]) -> bool:
    """Whether the first of `lines` and another open with a speaker's name."""
    return bool(lines and _LABELLED.match(lines[0])) and any(map(_LABELLED.match, lines[1:6]))


def _spoken(style: re.Pattern[str], lines: Iterable[str]) -> int:
    return sum(bool(found and found["who"]) for found in map(style.match, lines))


def log_style(start: list[str]) -> re.Pattern[str] | None:
    """The kind of log, if any, that these first lines are. A transcript that quotes a line of one is not."""
    counts = {style: _spoken(style, start) for style in (_WHATSAPP, _IRC, _WEECHAT, _HEADED)}
    style = max(counts, key=counts.__getitem__)
    return style if counts[style] > _spoken(_LABELLED, start) / 3 else None


def from_lines(text: Iterable[str], tally: Counter[str]) -> Iterator[Conversation]:
    """A log is one conversation. In a transcript a blank line ends one, unless blank lines part every turn."""
    text = iter(text)
    start = list(islice(text, _JUDGED_LINES))
    style, text = log_style(start), chain(start, text)
    if style:
        yield _turns(text, style, tally)
        return
    blocks = [list(block) for blank, block in groupby(text, lambda line: not line.strip()) if not blank]
    if 2 * sum(_spoken(_LABELLED, block[:20]) > 1 for block in blocks) <= len(blocks):
        blocks = [list(chain.from_iterable(blocks))]
    lines = sum(map(len, blocks))
    if lines > 50 and 10 * _spoken(_LABELLED, chain(*blocks)) < lines:
        tally["line that nobody said"] += lines  # prose, in which a few lines happen to hold a colon
        return
    yield from (_turns(block, _LABELLED, tally) for block in blocks)


def _turns(text: Iterable[str], style: re.Pattern[str], tally: Counter) -> Conversation:
    """A line without a speaker goes on the turn before it, except in IRC, where it is the server's."""
    said: list[tuple[str, list[str]]] = []
    goes_on = False
    for line in filter(str.strip, text):
        found = style.match(line)
        first = _APPENDED.sub("", found["said"] or "") if found else ""
        if found and found["who"] and not (style is _WHATSAPP and _NO_MESSAGE.fullmatch(first.strip())):
            said.append((found["who"].strip("~ \u202a\u202c\u202f"), [first] if first else []))
            goes_on = style not in (_IRC, _WEECHAT)
        elif goes_on and not found:
            said[-1][1].append(line)
        else:
            goes_on = False
            tally["line that nobody said"] += 1
    return [Turn(speaker, "\n".join(parts)) for speaker, parts in said]
