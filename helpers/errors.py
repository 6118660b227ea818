"""The two ways the package speaks up: an error for a mistake the user can mend, and a notice."""

import sys


class UserError(ValueError):
    """One line that names the cause and the cure. The command prints it and exits with code 2."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.splitlines()))

    def _render_traceback_(self) -> list[str]:
        return [f"UserError: {self}"]  # IPython shows this in place of a stack trace


def notice(message: str) -> None:
    """Tell the user something on standard error, which `regdial run` passes on from inside a notebook."""
    print(message, file=sys.stderr, flush=True)
