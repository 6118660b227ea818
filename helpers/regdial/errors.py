"""The two ways the package speaks up: an error for a mistake the user can mend, and a notice."""

import re
import sys

# What a terminal obeys instead of showing: C0 and C1 controls but tab and newline, and the bidirectional overrides.
CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def printable(text: str) -> str:
    """`text` without the characters that a terminal would obey. Newlines and tabs stay."""
    return text if text.isprintable() else re.sub(CONTROLS, "", text)


class UserError(ValueError):
    """One line that names the cause and the cure. The command prints it and exits with code 2."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(" ".join(message.splitlines())))

    def _render_traceback_(self) -> list[str]:
        return [f"UserError: {self}"]  # IPython shows this in place of a stack trace


class NewerFormat(UserError):
    """A stored file comes from a later release. It is sound, so it must not be replaced as if it were damaged."""


def notice(message: str) -> None:
    """Tell the user something on standard error, which `regdial run` passes on from inside a notebook."""
    print(printable(message), file=sys.stderr, flush=True)
