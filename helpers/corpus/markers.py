"""The model-labelled word lists that routing and the filters read."""

from functools import cache
from pathlib import Path


@cache
def word_lists(name: str) -> dict[str, list[str]]:
    """The comma-separated terms under each `[heading]` of `data/<name>.txt`."""
    lists: dict[str, list[str]] = {}
    for line in (Path(__file__).parent / "data" / f"{name}.txt").read_text(encoding="utf-8").splitlines():
        if line.startswith("["):
            terms = lists.setdefault(line.strip("[]"), [])
        elif line and not line.startswith("#"):
            terms += [term.strip() for term in line.split(",") if term.strip()]
    return lists
