"""Links, handles, code and template fields never reach the model. It sees `{a}`, `{b}`, and they are put back after."""

import re
from collections.abc import Sequence
from string import ascii_lowercase

_NOT_LAST = r"""\s<>"'.,;:!?)\]*”"""  # marks that follow a link in a sentence without being part of it
_BRACKETED = r"\([^\s()]*\)"
OPAQUE = re.compile(
    "|".join(
        (
            r"``[^\n]+?``+|`+[^`\n]+`+",
            r"""!?\[[^\]\n]{0,200}\]\([^\s)]+(?: "[^"\n]*")?\)""",  # a Markdown link or picture
            r"\[[^\]\n]{1,200}\]\[[^\]\n]{0,80}\]|\[\^\w+\]",  # a link by reference, or a footnote's mark
            rf"(?:\b[a-zA-Z]{{2,9}}://|\bwww\.)(?:[^\s<>\"()]|{_BRACKETED})*(?:[^({_NOT_LAST}]|{_BRACKETED})",
            r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+",
            rf"(?<![\w.-])(?:[\w-]+\.)+[a-z]{{2,}}(?:/|:\d|\?\w+=)(?:\S*[^{_NOT_LAST}])?",
            rf"(?<!\S)(?:~/|[\w:.]*\\(?=\w))\S*[^{_NOT_LAST}]|\$[A-Za-z]\w+|%\d\$[sd]",  # paths and variables
            r"[❌❎✖✅✔👎⬅-⬇➡↔-↙▶◀⏩-⏺]\ufe0f?",  # emoji that say something
            rf"(?<![\w.-])(?:[\w-]+\.)+(?:com|org|net|edu|gov|io|co|uk|gg|tv|ly|dev|app)\b(?:/\S*[^{_NOT_LAST}])?",
            r"(?<![\w.-])[\w-]+\.(?:pdf|docx?|xlsx?|csv|txt|zip|png|jpe?g|json|ya?ml|toml|py|js|exe|md)\b",
            r"\$?\{\{?[^{}\n]{0,80}\}\}?|%\(\w+\)[sd]|(?<![\w%])%[sd]\b|\[[A-Z][A-Z_ ]+\]",  # template fields
            r"<[@#:/|a-zA-Z][^<>\n]{0,200}>",  # Discord's mentions and emoji, and HTML tags
            r"(?<![\w@#])(?:@\w(?:[\w.-]*\w)?|#[^\W\d](?:[\w-]*\w)?|/?[ru]/\w+)",
            r"(?<![\w:]):[a-z][a-z0-9_+-]+:(?![\w:])",  # an emoji's short code
            r"(?<!\S)(?:[/!][a-z][\w/-]*\w|--[a-z][\w-]*)|\b[A-Za-z]\w*_\w+",  # bot commands, paths, flags, identifiers
        )
    )
)
STAND_IN = re.compile(r"\{[a-z]\}")
MOST_HIDDEN = len(ascii_lowercase)


def hidden_spans(text: str) -> list[str]:
    """Each opaque span once, in the order of its first appearance."""
    return list(dict.fromkeys(OPAQUE.findall(text)))


def hide(text: str, spans: Sequence[str]) -> str:
    return OPAQUE.sub(lambda at: f"{{{ascii_lowercase[spans.index(at[0])]}}}" if at[0] in spans else at[0], text)


def reveal(text: str, spans: Sequence[str]) -> str:
    known = {f"{{{letter}}}": span for letter, span in zip(ascii_lowercase, spans, strict=False)}
    return STAND_IN.sub(lambda at: known.get(at[0], at[0]), text)
