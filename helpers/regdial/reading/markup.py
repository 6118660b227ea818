"""From what a service stored to what was typed. Each rule is counted under its name."""

import html
import re
from collections import Counter
from collections.abc import Callable
from functools import cache

MENTION = "@user"  # the annotator passes over a handle, and scrubbing makes it a placeholder
CUSTOM_EMOJI = "🙂"  # stands for a picture that only its own server has

_Replacement = str | Callable[[re.Match[str]], str]
Rule = tuple[str, str, re.Pattern[str], _Replacement]


def _rule(name: str, sign: str, pattern: str, replacement: _Replacement) -> Rule:
    """Only a text that holds `sign` is searched for `pattern`."""
    return name, sign, re.compile(pattern), replacement


@cache
def _shortcodes() -> dict[str, str]:
    import emoji

    known = [(picture, facts) for picture, facts in emoji.EMOJI_DATA.items() if facts["status"] <= 2]  # fully qualified
    names = {facts["en"].lower(): picture for picture, facts in known}
    return names | {alias: picture for picture, facts in known for alias in facts.get("alias", ())}


def _standard_emoji(code: re.Match[str]) -> str:
    """Replace a standard shortcode such as `:skull:` with its emoji, and leave any other as it is."""
    known = _shortcodes()
    return known.get(code[1].lower()) or known.get(code[1].replace("-", "_"), code[0])


def _any_shortcode(code: re.Match[str]) -> str:
    """Replace a server's own shortcode too, if it has a letter and is longer than one character."""
    picture = _standard_emoji(code)
    is_custom = picture == code[0] and re.search("[A-Za-z].|.[A-Za-z]", code[1][1:-1])
    return CUSTOM_EMOJI if is_custom else picture


def _slack_link(link: re.Match[str]) -> str:
    """A label that only repeats the address was added by Slack; any other is what the writer typed."""
    address = link[1]
    label = link[2]
    bare = address.removeprefix("mailto:").removeprefix("tel:")
    return label if label and (label not in address or bare != address) else bare


# Not 10:30:00, nor std::chrono::now. The colon comes before the look back, so that a search can skip ahead to it.
_SHORTCODE = r"(:(?<![0-9/]:)[\w+-]{1,64}:)(?::skin-tone-\d:|(?![\w/]|:\w++(?!:)))"
_CUSTOM = _rule("shortcode", ":", _SHORTCODE, _any_shortcode)
_ENTITIES = _rule("markup", "&", r"&(?:amp|lt|gt|quot|nbsp|#39|#x200B);", lambda entity: html.unescape(entity[0]))
_LINK = _rule("markup", "](", r"\[([^\[\]\n]{1,300})\]\(<?(?:https?:/)?/(?:[^\s()]|\([^\s()]{0,99}\)){1,2000}\)", r"\1")
_EMPHASIS = [
    _rule("markup", mark, rf"(?<![\w*]){re.escape(mark)}(?=\S)(.{{1,500}}?)(?<=\S){re.escape(mark)}(?![\w*])", r"\1")
    for mark in ("***", "**", "~~", "||")
]

_MENTIONS_AND_LINKS = (
    _rule("mention", "<", r"<@[!&]?\d+>|<@[UWB][A-Z0-9]+(?:\|[^<>]*)?>|<!subteam\^[^<>]*>", MENTION),
    _rule("mention", "\u2068", "@\u2068[^\u2068\u2069]{1,80}\u2069", MENTION),
    _rule("shortcode", "<", r"<a?:\w+:\d+>", CUSTOM_EMOJI),
    _rule("markup", "<", r"<(https?://[^\s<>|]+|mailto:[^\s<>|]+|tel:[^\s<>|]+)(?:\|([^<>]*))?>", _slack_link),
)
# What cannot be mistaken for typing, in whatever table or log it turns up.
ANYWHERE = (*_MENTIONS_AND_LINKS, _rule("shortcode", ":", _SHORTCODE, _standard_emoji))
DISCORD = (
    *_MENTIONS_AND_LINKS,
    _rule("markup", "<", r"<#\d+>", "#channel"),
    _rule("markup", "<", r"<t:-?\d+(?::\w)?>", ""),
    _rule("markup", "<", r"<(/[\w -]+):\d+>", r"\1"),
    _CUSTOM,
    _LINK,
    *_EMPHASIS,
)
SLACK = (
    *_MENTIONS_AND_LINKS,
    _rule("mention", "<", r"<!(here|channel|everyone)(?:\|[^<>]*)?>", r"@\1"),
    _rule("markup", "<", r"<#\w+(?:\|([^<>]*))?>", lambda channel: f"#{channel[1] or 'channel'}"),
    _rule("markup", "<", r"<!date\^[^<>|]*\|?([^<>]*)>", r"\1"),
    _CUSTOM,
    *(_rule("markup", m, rf"(?<![^\s(])[{m}]([^\s{m}][^\n{m}]{{0,500}})(?<=\S)[{m}](?![\w/])", r"\1") for m in "*_~"),
    _ENTITIES,
)
REDDIT = (
    _ENTITIES,
    _ENTITIES,  # the dumps escape them twice
    _rule("quotation", ">", r"(?m)^>(?![!.:_<]).*\n*", ""),
    _rule("markup", ">!", r">!(.{1,500}?)!<", r"\1"),
    _rule("markup", "![", r"!\[(?:gif|img)\]\([^()\s]*\)", ""),
    _LINK,
    *_EMPHASIS,
)
ENTITIES = (_ENTITIES,)
SHORTCODES = (_CUSTOM,)

# Chat clients append these to get a repeated message past a filter. A flag's own tag characters end in U+E007F.
_INVISIBLE = "\u034f\u180e\u200b\u200c\u200e\u200f\u2060\u2800\u3164\ufeff\U000e0000\U000e0001\U000e0002"
_SURROGATE = re.compile("[\ud800-\udfff]")  # JSON can spell half an emoji, which no UTF-8 file can hold


def resolve(text: str, rules: tuple[Rule, ...], counts: Counter[str]) -> str:
    """`text` after each of `rules`. `counts` gains one for each rule that changed it."""
    for name, sign, pattern, replacement in rules:
        if sign not in text:
            continue
        changed = pattern.sub(replacement, text)
        if changed != text:
            text = changed
            counts[name] += 1
    return text


def fix_mojibake(text: str) -> str:
    """UTF-8 that was written out byte by byte, as Meta's exports do, read as UTF-8 again."""
    as_bytes = text.encode("latin-1", "ignore")
    if len(as_bytes) < len(text):  # it has a character that is no byte
        return text
    try:
        return as_bytes.decode()
    except UnicodeError:
        return text


def trim_invisible(text: str, counts: Counter[str]) -> str:
    """`text` without mojibake or an invisible suffix. Mending comes first, as a mangled 😠 ends in a space."""
    mended = fix_mojibake(text)
    if mended != text:
        counts["mojibake"] += 1
    text = _SURROGATE.sub("\ufffd", mended).strip()
    if text and text[-1] in _INVISIBLE:
        counts["invisible suffix"] += 1
        return text.rstrip(_INVISIBLE + " \t\n\xa0")
    return text
