"""WebVTT, SRT and SBV: a message for each cue, or for each voice within one. A file is held in memory whole."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise

from regdial.reading.messages import TOO_LONG, Message, Reading

_CLOCK = r"(?:\d+:)?\d\d?:\d\d?[.,]\d{1,3}"
_LONG_CLOCK = r"\d+:\d\d:\d\d(?:[.,:]\d{1,3})?"
_ARROW = r"[ \t]*(?:[-–—]{1,3} ?>|→)[ \t]*"
_TIMING = (
    rf"[ \t]*(?:{_CLOCK}{_ARROW}{_CLOCK}.*"  # the cue's position may follow
    rf"|{_LONG_CLOCK}{_ARROW}{_LONG_CLOCK}[ \t]*"
    rf"|{_CLOCK}, ?{_CLOCK}[ \t]*)$"  # SBV
)
_CUE_HEADING = re.compile(rf"(?m)^(?=[ \t\d])(?:[ \t]*\d+[ \t]*\n)?{_TIMING}")  # the look-ahead only saves time
_PLAIN_TIMING = "00:00:00.000 --> 00:00:00.000"

_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]{1,200})>|(?:^|\n)(?:- ?(?=[^\d\s-])|(?:>>|&gt;&gt;) )", re.IGNORECASE)
_TAG_NAME = r"(?:[cibus]|ruby|lang|font|span|sub|sup|em|strong|strike|small|big)"
_STYLE = re.compile(
    r"<rt>[^<]{0,99}</rt>"  # a reading aid above a word
    rf"|< *{_TAG_NAME} *>|<{_TAG_NAME}[ .][^<>]{{0,200}}>|< +font [^<>]{{0,200}}>"
    r"|<(?!v\b)(?P<tag>[a-z]\w{0,20})\b[^<>]{0,200}>(?=.{0,999}?< */ *(?P=tag) *>)"  # any other tag that is closed
    r"|< */ *[a-z]\w{0,20} *>"
    r"|<v\b[^\s<>]{0,200}>"  # a voice without a name
    r"|<[\d:.]{9,12}>"  # the time of one word
    r"|\{\\[^{}]{0,99}\}|\{/?[ibus]\}|\{[yc]:[^{}]{0,20}\}"  # styles left over from other formats
    r"|&(?:lrm|rlm);|[\u200e\u200f\u202a-\u202e]",
    re.IGNORECASE | re.DOTALL,
)
_LINE_BREAK = re.compile(r"\\N|(?i:< *br */? *>|\[br\])")
_MARKUP_SIGN = re.compile(r"[<{&\[\\\u200e\u200f\u202a-\u202e]")  # one is in every style and line break
_TIMED_WORD = re.compile(r"<[\d:.]{9,12}><c")
_SOUND = re.compile(r"\[[^\[\]]{1,60}\]|^\s*\([^()]{1,60}\)\s*$|^\s*♪[^\n]*$")
_SOUND_SIGN = re.compile(r"[\[(♪]")  # one is in every sound
_LABEL = re.compile(r"([^\s:.!?][^:!?]{0,60}): (.*)", re.DOTALL)
_CAPITALS = re.compile(r"[A-Z]{3,}(?: [A-Z\d#]+){0,2}")  # how a film names a speaker who is off the screen
_JUDGED_CUES = 200


def _is_webvtt(text: str) -> bool:
    return text.lstrip()[:6].upper() == "WEBVTT"


def is_subtitles(start: str) -> bool:
    """Tell whether a file opens with WebVTT's mark, or has a cue's timing among its first lines."""
    opening = start.split("\n", 40)[:40]
    filled = [line for line in opening if line.strip()]
    return _is_webvtt(start) or any(map(_CUE_HEADING.match, filled[:6]))


def _cues(text: str) -> list[str]:
    """The text of each cue, with its tags.

    Both libraries silently pass over a cue whose timing is loosely written. Times are of no use here, so they are
    given one plain timing throughout.
    """
    if _is_webvtt(text):
        import webvtt

        plain = "WEBVTT\n\n" + _CUE_HEADING.sub(f"\n{_PLAIN_TIMING}", text)
        return [caption.raw_text for caption in webvtt.from_string(plain).captions]

    import pysubs2

    # pysubs2 takes a cue's last line of digits for the next cue's number, so a number follows every cue.
    plain = _CUE_HEADING.sub(f"\n0\n{_PLAIN_TIMING}", text) + "\n\n0"
    return [event.text for event in pysubs2.SSAFile.from_string(plain, "srt", keep_html_tags=True)]


def _shown_lines(cue: str) -> list[str]:
    """The lines of a cue without their styles. Tags that name a voice stay."""
    text = cue
    if _MARKUP_SIGN.search(cue):
        text = _LINE_BREAK.sub("\n", cue).replace("\\h", " ")
        text = _STYLE.sub("", text)
    return [line for line in map(str.strip, text.split("\n")) if line]


def _repeats_lines(cues: list[list[str]]) -> bool:
    repeats = sum(len(cue) > 1 and cue[0] == before[-1] for before, cue in pairwise(cues))
    return 4 * repeats > len(cues)


def _opens_with_names(cues: list[list[str]]) -> bool:
    named = sum(1 for cue in cues if _LABEL.match(cue[0]) and "<v" not in cue[0])
    return 2 * named > len(cues)


def _split_voices(cue: list[str]) -> Iterable[tuple[str | None, str]]:
    """Cut a cue at each voice tag and each dash that opens a line. Only a tag names its speaker."""
    text = "\n".join(cue)
    if "-" not in text and ">" not in text and "&" not in text:  # most cues, which are spared the pattern
        return [(None, text)]
    pieces = [None, *_VOICE.split(text)]
    speakers = pieces[::2]
    speeches = [html.unescape(said or "") for said in pieces[1::2]]
    return zip(speakers, speeches, strict=True)


def _split_label(text: str, labelled: bool) -> tuple[str, str]:
    """Split `Name: text` into its two parts. Unless most cues are `labelled`, only a name in capitals counts."""
    label = _LABEL.match(text)
    if not label:
        return "", text
    speaker, said = label.groups()
    off_screen = _CAPITALS.fullmatch(speaker) and not said.isupper()
    return (speaker, said) if labelled or off_screen else ("", text)


def _remove_sounds(text: str, reading: Reading) -> str:
    """Take out `[music]` and the like."""
    spoken = " ".join(_SOUND.sub("", text).split())
    if spoken and spoken != text:
        reading.resolved["sound"] += 1
    return spoken


def _drop_repeated_lines(cues: list[list[str]]) -> Iterator[list[str]]:
    """YouTube's automatic captions show each line again above the next. Keep it the first time."""
    last = ""
    for cue in cues:
        new_lines = [line for line in cue if line != last]
        if new_lines:
            last = new_lines[-1]
        yield new_lines


def subtitle_messages(lines: Iterable[tuple[int, str | None]], reading: Reading, name: str) -> Iterator[Message]:
    """A voice tag names the speaker; so does `Name:`, as Zoom writes it, if most cues open with one."""
    kept = []
    for number, line in lines:
        if line is None:
            yield Message("", f"{name} line {number}", problem=TOO_LONG)
        else:
            kept.append(line)
    tagged = _cues("".join(kept))
    cues = [_shown_lines(cue) for cue in tagged]
    start = list(islice(filter(None, cues), _JUDGED_CUES))
    labelled = _opens_with_names(start)
    if _repeats_lines(start) or any(map(_TIMED_WORD.search, tagged[:_JUDGED_CUES])):
        cues = list(_drop_repeated_lines(cues))
    for number, cue in enumerate(cues, 1):
        for voice, said in _split_voices(cue):
            speaker = voice or ""
            text = " ".join(said.split())
            if not speaker and ": " in text:
                speaker, text = _split_label(text, labelled)
            if not text:
                continue
            if speaker:
                speaker = html.unescape(speaker)
            if _SOUND_SIGN.search(text):
                text = _remove_sounds(text, reading)
            dropped = None if text else "sound"
            yield Message(text, f"{name} cue {number}", speaker, None, name, name, dropped)
