"""The status line of a training run."""

from ..run.status import StatusLine, clock
from .progress import Progress


class Meter:
    def __init__(self, progress: Progress) -> None:
        self._line = StatusLine()
        self.show(progress)

    def show(self, progress: Progress) -> None:
        tokens_left = (progress.total_steps - progress.step) * progress.tokens_seen / max(progress.step, 1)
        left = clock(tokens_left / max(progress.tokens_per_second, 1))
        state = f"{progress.stage}, loss {progress.loss or 0:.3f}, {progress.tokens_per_second:,.0f} tokens/s"
        self._line.show(f"step {progress.step:,} of {progress.total_steps:,}, {left} left: {state}")

    def close(self) -> None:
        self._line.close()
