"""What `data/` holds: the model-labelled word lists, the patterns, and the lists of sources."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parent / "data"


def read_table(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


PATTERNS = read_table("patterns")


@cache
def word_lists(name: str) -> dict[str, list[str]]:
    """The comma-separated terms under each `[heading]` of `data/<name>.txt`."""
    lists: dict[str, list[str]] = {}
    for line in (DATA / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            terms = lists.setdefault(line.strip("[]"), [])
        elif line and not line.startswith("#"):
            terms += [term.strip() for term in line.split(",") if term.strip()]
    return lists
