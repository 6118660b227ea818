"""Progress for a watcher: a bar, or a line a minute where output is kept in a log or an executed notebook."""

import os
import sys
import time
from datetime import timedelta

from tqdm import tqdm

from ..errors import notice
from .progress import Progress

LINE_SECONDS = 60


def headless() -> bool:
    """True under papermill, in a Kaggle batch session, or when standard error is a file or a pipe."""
    batch = "REGDIAL_HEADLESS" in os.environ or os.environ.get("KAGGLE_KERNEL_RUN_TYPE") == "Batch"
    return batch or not (sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"))


class Meter:
    def __init__(self, progress: Progress) -> None:
        self._bar = None if headless() else tqdm(total=progress.total_steps, initial=progress.step, unit="step")
        self._last_line = time.monotonic()

    def show(self, progress: Progress) -> None:
        state = f"{progress.stage}, loss {progress.loss or 0:.3f}, {progress.tokens_per_second:,.0f} tokens/s"
        if self._bar is not None:
            self._bar.total = progress.total_steps
            self._bar.set_postfix_str(state, refresh=False)
            self._bar.update(progress.step - self._bar.n)
        elif progress.finished or time.monotonic() - self._last_line >= LINE_SECONDS:
            self._last_line = time.monotonic()
            tokens_left = (progress.total_steps - progress.step) * progress.tokens_seen / max(progress.step, 1)
            left = timedelta(seconds=round(tokens_left / max(progress.tokens_per_second, 1)))
            notice(f"step {progress.step:,} of {progress.total_steps:,}: {state}, {left} left")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
