"""One line that says how far a long piece of work has got, and how much time is left."""

import os
import shutil
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

LINE_SECONDS = 60
STATUS_FILE = "REGDIAL_STATUS_FILE"  # the variable that tells a kernel where its runner reads the line
T = TypeVar("T")


def headless() -> bool:
    """True under papermill, in a Kaggle batch session, or when standard error is a file or a pipe."""
    if "REGDIAL_HEADLESS" in os.environ or os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch":
        return True
    if type(sys.stderr).__module__.startswith("ipykernel"):  # a client with nobody at it offers no input
        kernel = sys.modules["IPython"].get_ipython().kernel
        request = kernel.get_parent().get("content", {})
        return not request.get("allow_stdin", True)
    return not sys.stderr.isatty()


def format_duration(seconds: float) -> str:
    """Write a length of time as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))


class StatusLine:
    """Rewritten in place for a watcher, and printed once a minute to a log.

    Under `regdial run` it goes to the runner through a file, so the executed notebook holds none of it.
    """

    def __init__(self) -> None:
        self._file = os.environ.get(STATUS_FILE)
        self._logged = headless() and not self._file
        self._shown_at = time.monotonic()
        self._width = 0

    def show(self, text: str) -> None:
        """Cheap enough for every step: most calls do nothing."""
        now = time.monotonic()
        interval = LINE_SECONDS if self._logged else 0.5
        if now - self._shown_at >= interval:
            self._shown_at = now
            self._write(text)

    def close(self) -> None:
        """Wipe the line. A later `show` draws it again."""
        if self._width and not self._logged:
            self._write("")

    def _write(self, text: str) -> None:
        if self._file:
            Path(self._file).write_text(text, encoding="utf-8")
        elif self._logged:
            print(text, file=sys.stderr, flush=True)
        else:
            text = text[: shutil.get_terminal_size((120, 24)).columns - 1]  # a wrapped line cannot be rewritten
            print(f"\r{' ' * self._width}\r{text}", end="", file=sys.stderr, flush=True)
        self._width = len(text)


def with_progress(items: Collection[T], label: str) -> Iterator[T]:
    """Yield `items`, showing how many are done and, from their pace so far, the time left."""
    started = time.monotonic()
    with closing(StatusLine()) as line:
        for done, item in enumerate(items, 1):
            yield item
            seconds_each = (time.monotonic() - started) / done
            left = seconds_each * (len(items) - done)
            line.show(f"{label}: {done:,} of {len(items):,}, {format_duration(left)} left")
