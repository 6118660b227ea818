"""Which files of a folder or an archive to read. An export also holds settings, lists of members and pictures."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import PurePosixPath

from regdial.errors import notice

PACKED = {".gz", ".bz2", ".xz", ".zst", ".zstd", ".zip", ".tar", ".tgz"}
_DATA = {
    *(".txt", ".text", ".md", ".log", ".csv", ".tsv", ".tab", ".json", ".jsonl", ".ndjson", ".jl"),
    *(".parquet", ".xlsx", ".vtt", ".srt", ".sbv"),
}
_X_MESSAGES = re.compile(r"(tweets?|community-tweet|direct-messages?(-group)?)(-part\d+)?\.js")
_PAPERWORK = re.compile(r"(readme|licen[cs]e|dataset_(infos?|dict))(\.|$)", re.IGNORECASE)
_TAKEOUT = r"(?:Takeout|Google Chat|YouTube \S+ YouTube Music)/"
TAKEOUT_TABLE = re.compile(r"(?:.*/)?(?:Takeout/YouTube[^/]*|YouTube \S+ YouTube Music)/.*\.csv$")  # in any language
_NAMED = 5  # skipped files named on standard error

# A file that marks an export, with the export's root as its group, and the files under that root that hold no messages.
_EXPORTS = [
    (re.compile(mark), re.compile(aside))
    for mark, aside in (
        (  # Slack
            r"(.*/|)(?:[^/]+/\d{4}-\d\d-\d\d|integration_logs)\.json",
            r"(channels|groups|dms|mpims|integration_logs|canvases|lists|content_flags|file_conversations"
            r"|huddle_transcripts)\.json|__uploads/.*|[^/]+/canvas_in_the_conversation\.json",
        ),
        (  # Messenger and Instagram
            r"(.*?/|)??(?:your_\w+/)?(?:messages/)?(?:inbox|archived_threads|e2ee_cutover)/[^/]+/message_\d+\.json",
            r"(?!.*/message_\d+\.json$).*",
        ),
        (
            rf"(.*/|){_TAKEOUT}.*",
            rf"(?!{TAKEOUT_TABLE.pattern}){_TAKEOUT}(?!.*/(?:messages\.json|(?:comments|live chats)[^/]*\.csv)$).*",
        ),
        (r"(.*/|)(?:group|user)_info\.json", r"(?:group|user)_info\.json|File-.*"),  # one space of Google Chat
        (r"(.*/|)result\.json", r"(?:chats/[^/]+/)?files/.*"),  # Telegram
    )
]

notice_once = cache(notice)  # a run opens each file twice: to check it, and to read it


def _why_skipped(name: str, size: int) -> str | None:
    path = PurePosixPath(name)
    if any(part.startswith((".", "__MACOSX", "~$")) and part != ".." for part in path.parts):
        return ""
    data = path.suffix.lower() in _DATA or path.suffix.lower() in PACKED or _X_MESSAGES.fullmatch(path.name)
    return "not a data file" if not data or _PAPERWORK.match(path.name) else None if size else "it is empty"


def is_data(name: str, size: int) -> bool:
    """Whether to read a file met in a folder or an archive. Says so when it is skipped, unless it is hidden."""
    if why := _why_skipped(name, size):
        notice_once(f"Skipped {name!r}: {why}.")
    return why is None


class Listing:
    """Judges the files of one folder or archive. A tar lists none beforehand, so its exports are known on the way."""

    def __init__(self, title: str, names: Iterable[str], prefix: str = "") -> None:
        self._title, self._prefix, self._skipped = title, prefix, 0
        self._roots: dict[str, set[re.Pattern[str]]] = {}
        self.ordered = sorted(names, key=lambda name: not name.endswith("users.json"))  # Slack's names come first
        for name in self.ordered:
            self._meet(name)

    def _meet(self, name: str) -> None:
        for mark, aside in _EXPORTS:
            if found := mark.fullmatch(name[:1000]):
                self._roots.setdefault(found[1] or "", set()).add(aside)

    def wants(self, name: str, size: int) -> bool:
        if not self.ordered:
            self._meet(name)
        why = _why_skipped(name, size)
        cuts = [0, *(slash.end() for slash in re.finditer("/", name[:1000]))]
        asides = (aside.fullmatch(name[cut:]) for cut in cuts for aside in self._roots.get(name[:cut], ()))
        if why is None and any(asides):
            why = "a part of the export that holds no messages"
        self._skipped += bool(why)
        if why and self._skipped <= _NAMED:
            notice_once(f"Skipped {self._prefix + name!r}: {why}.")
        return why is None

    def close(self) -> None:
        if self._skipped > _NAMED:
            notice_once(f"Skipped {self._skipped - _NAMED:,} more files in {self._title}.")
