"""What one check of the machine found."""

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class CheckResult:
    status: Literal["ok", "failed", "skipped"]
    says: str
    facts: dict[str, Any] = field(default_factory=dict)  # for --json
    log: str = field(default="", compare=False)  # what the check's process printed, such as a traceback
