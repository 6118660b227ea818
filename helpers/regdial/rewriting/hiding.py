"""Links, code, template fields, maths and quotations never reach the model or the safe edits.

Both see the stand-ins `{a}`, `{b}` and so on, and the hidden spans are put back afterwards.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from string import ascii_lowercase

_NOT_LAST = r"""\s<>"'.,;:!?)\]*”"""  # marks that follow a link in a sentence without being part of it
_BRACKETED = r"\([^\s()]*\)"
_BRACE_DEPTH = 6  # an ICU message needs two levels for each choice within a choice


def _nested_braces(depth: int) -> str:
    inner = rf"|{_nested_braces(depth - 1)}" if depth > 1 else ""
    return rf"\{{(?:[^{{}}]++{inner})*+\}}"


def _quotations(condition: str) -> str:
    """Build a pattern for quotations. `condition` must hold after the opening mark; CLOSE in it is the closing mark."""
    elision = r"(?i:cause|cos|cuz|em|till?|bout|n|tis|twas|sup|\d\ds?)\b"  # as in 'cause and '90s
    kinds = (
        (r'(?<![\w"])["“„]', '["“”]'),  # a mark after a digit means inches
        ("«", "»"),
        (rf"(?<![\w'’:;])['‘](?!{elision}|\s)", r"(?<!\s)['’](?!\w)"),
    )
    return "|".join(
        rf"{opening}{condition.replace('CLOSE', closing)}(?:(?!{closing}).){{1,1000}}+{closing}"
        for opening, closing in kinds
    )


BRACES = _nested_braces(_BRACE_DEPTH)
QUOTATION = _quotations("")
# The model may see a quotation of one or two words, which is often a term that its sentence depends on.
_LONG_QUOTATION = _quotations(r"(?= ?(?:(?:(?!CLOSE)\S)++ ++){2}(?!CLOSE))")

_CODE = (
    r"``[^\n]+?``+|`+[^`\n]+`+",
    r"""!?\[[^\]\n]{0,200}\]\([^\s)]+(?: "[^"\n]*")?\)""",  # a Markdown link or picture
    r"\[[^\]\n]{1,200}\]\[[^\]\n]{0,80}\]|\[\^\w+\]",  # a link by reference, or a footnote's mark
    rf"(?:{_LONG_QUOTATION})(?:(?<=[.!?].)\.+)?",
)
_LATEX = (
    r"\\\(.{1,500}?\\\)|\\\[.{1,500}?\\\]|\$\$.{1,500}?\$\$|\\begin\{.{1,500}?\\end\{[\w*]+\}",
    r"(?<![\w$])\$(?![\s{])(?:(?!\d)|(?=[^$]*[\\^_=+]))[^$\n]{1,200}(?<!\s)\$(?![\w{])",  # but not two prices
    rf"\\[a-zA-Z]+(?:\[[^\]\n]*\])?(?:{BRACES})+",
)
_LINKS = (
    rf"(?:\b[a-zA-Z]{{2,9}}://|\bwww\.)(?:[^\s<>\"()]|{_BRACKETED})*(?:[^({_NOT_LAST}]|{_BRACKETED})",
    r"(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+",
    rf"(?<![\w.-])(?:[\w-]++\.)+[a-z]{{2,}}(?:/|:\d|\?\w+=)(?:\S*[^{_NOT_LAST}])?",
    rf"(?<!\S)(?:~/|\.\.?/|/(?=[\w.-]+/)|[\w:.]*+\\(?=\w))\S*[^{_NOT_LAST}]",  # a path
    rf"(?<![\w.-])(?:[\w-]++\.)+(?:com|org|net|edu|gov|io|co|uk|gg|tv|ly|dev|app)\b(?:/\S*[^{_NOT_LAST}])?",
    r"(?<![\w.-])[\w-]++\.(?:pdf|docx?|xlsx?|csv|txt|zip|png|jpe?g|json|ya?ml|toml|py|js|exe|md|conf|sh|log)\b",
)
_FIELDS = (
    rf"[$%#]?{BRACES}",  # with ICU messages
    r"(?<![\d%])%(?:\(\w+\)|\d\$)?[-+#]?[\d*]*(?:\.[\d*]+)?(?:[A-Za-z]\w*(?:%(?!\w))?|@)",  # printf
    r"\$[A-Za-z]\w+|\[[A-Z][A-Z_ ]+\]|\[\[[^\]\n]{1,80}\]\]",
    r"<[@#:/|%a-zA-Z][^<>\n]{0,200}>",  # Discord's mentions and emoji, and HTML tags
)
_CALL = r"(?:[A-Za-z]|sin|cos|tan|log|ln|exp|sqrt)\([^()\n]{1,30}\)"
_TERM = rf"(?:{_CALL}|\([\w +*/^-]{{1,30}}\)|\d+(?:\.\d+)?[A-Za-z]?|[A-Za-zα-ω]\d?)(?![\w'’])"
_OPERATOR = r"(?:[=!<>]=|<(?!3)|[=>≤≥≠≈^+*×÷·])"
_FORMULAS = (
    rf"(?<![\w'’.])(?:{_TERM} ?[-/] ?){{0,5}}{_TERM}(?:{_OPERATOR}| {_OPERATOR} ){_TERM}"
    rf"(?: ?(?:{_OPERATOR}|[-/]) ?{_TERM})*",
    rf"\b{_CALL}|\b\w++\(\)",
)
_ACCOUNTS = "username|user name|user id|handle|gamertag|ign|nick|nickname|screen name|login|password|passcode"
_SERVICES = "discord|insta|instagram|snap|snapchat|twitter|tiktok|steam|psn|telegram"
_ACCOUNT_LABELS = [*_ACCOUNTS.split("|"), *(f"my {service}" for service in _SERVICES.split("|"))]
_AFTER_LABEL = "|".join(rf"(?<=\b{label}{link})" for label in _ACCOUNT_LABELS for link in (" is ", ": ", "'s "))
_DESCRIPTION = (  # as in "my password is wrong"
    r"(?:an?|the|my|your|ur|not|no|now|in|on|at|too|so|very|really|still|just|also|already|always|case|wrong|right"
    r"|(?:in)?correct|(?:in)?valid|taken|broken|down|fine|weak|long|short|different|the same|\w+ing|\w+ed)\b(?![\d_])"
)
_EMOJI = r"\u2600-\u27bf\U0001f300-\U0001faff"
_NAMES = (
    r"(?<![\w@#])(?:@\w(?:[\w.-]*\w)?|#[^\W\d](?:[\w-]*\w)?|/?[ru]/\w+)",
    rf"(?<![\w#])#[{_EMOJI}][\w\u200d\ufe0f{_EMOJI}]*",  # a hashtag that begins with an emoji
    rf"(?<=[s:] )(?i:(?:{_AFTER_LABEL})(?!{_DESCRIPTION}))\w(?:[\w.#-]*\w)?",
    r"(?<![\w:]):[a-z][a-z0-9_+-]+:(?![\w:])",  # an emoji's short code
    r"(?<!\S)(?:[/!][a-z][\w/-]*\w|--[a-z][\w-]*)|\b[A-Za-z]\w*_\w+",  # bot commands, flags, identifiers
    r"[❌❎✖✅✔👎⬅-⬇➡↔-↙▶◀⏩-⏺]\ufe0f?",  # emoji that say something
)
# For speed, nothing is tried at a space, within a word, or at a plain word that follows no account's label.
_MAY_START = r"(?=\S)(?!(?<=[A-Za-z])[a-z])(?:(?![A-Za-z]{2,}+[ ,'’!?])|(?<=[s:] ))"
OPAQUE = re.compile(f"{_MAY_START}({'|'.join((*_CODE, *_LATEX, *_LINKS, *_FIELDS, *_FORMULAS, *_NAMES))})")
STAND_IN = re.compile(r"\{[a-z]\}")
MOST_HIDDEN = len(ascii_lowercase)
_STAND_IN_AND_STOP = re.compile(rf"({STAND_IN.pattern})(\.?)")
_CLOSED_QUOTATION = re.compile(r"""["“„«'‘].* .* .*[.!?]["”»'’]""")


@lru_cache(maxsize=4096)
def _split(text: str) -> tuple[str, ...]:
    """Cut a text at its opaque spans, which are every second piece. A rewrite asks this of a text several times."""
    return tuple(OPAQUE.split(text))


def hidden_spans(text: str) -> list[str]:
    """List each opaque span once, in the order of its first appearance."""
    return list(dict.fromkeys(_split(text)[1::2]))


def blank_out(text: str, filler: str = " ") -> str:
    """Put `filler` in place of each opaque span."""
    return filler.join(_split(text)[::2])


def _stand_ins(spans: Sequence[str]) -> dict[str, str]:
    return {span: f"{{{letter}}}" for span, letter in zip(spans, ascii_lowercase, strict=False)}


def hide(text: str, spans: Sequence[str]) -> str:
    """Put a stand-in in place of each of `spans`."""
    if not spans:
        return text
    stand_ins = _stand_ins(spans)
    pieces = list(_split(text))
    pieces[1::2] = [stand_ins.get(span, span) for span in pieces[1::2]]
    return "".join(pieces)


def reveal(text: str, spans: Sequence[str]) -> str:
    """Put the spans back. A quotation that ends its own sentence gets no second full stop."""
    if not spans:
        return text
    hidden = {stand_in: span for span, stand_in in _stand_ins(spans).items()}

    def restore(found: re.Match[str]) -> str:
        span = hidden.get(found[1], found[1])
        return span if _CLOSED_QUOTATION.fullmatch(span) else span + found[2]

    return _STAND_IN_AND_STOP.sub(restore, text)
