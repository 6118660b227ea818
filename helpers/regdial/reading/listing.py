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
    (re.compile(mark), re.compile(unwanted))
    for mark, unwanted in (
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
    """Give the reason to skip a file, or None to read it. A hidden file has an empty reason, and is not announced."""
    path = PurePosixPath(name)
    if any(part.startswith((".", "__MACOSX", "~$")) and part != ".." for part in path.parts):
        return ""
    suffix = path.suffix.lower()
    is_data = suffix in _DATA or suffix in PACKED or _X_MESSAGES.fullmatch(path.name)
    if not is_data or _PAPERWORK.match(path.name):
        return "not a data file"
    return None if size else "it is empty"


class Listing:
    """Judges the files of one folder or archive. A tar lists none beforehand, so its exports are known on the way."""

    def __init__(self, title: str, names: Iterable[str], prefix: str = "") -> None:
        self._title = title
        self._prefix = prefix
        self._skipped = 0
        self._roots: dict[str, set[re.Pattern[str]]] = {}
        self.ordered = sorted(names, key=lambda name: not name.endswith("users.json"))  # Slack's names come first
        for name in self.ordered:
            self._note_export_root(name)

    def _note_export_root(self, name: str) -> None:
        for mark, unwanted in _EXPORTS:
            if found := mark.fullmatch(name[:1000]):
                self._roots.setdefault(found[1] or "", set()).add(unwanted)

    def _holds_no_messages(self, name: str) -> bool:
        """Tell whether any folder above the file is the root of an export that has no use for it."""
        cuts = [0, *(slash.end() for slash in re.finditer("/", name[:1000]))]
        for cut in cuts:
            patterns = self._roots.get(name[:cut], ())
            if any(pattern.fullmatch(name[cut:]) for pattern in patterns):
                return True
        return False

    def wants(self, name: str, size: int) -> bool:
        """Tell whether to read a file. The first few that are skipped are named on standard error."""
        if not self.ordered:
            self._note_export_root(name)
        why = _why_skipped(name, size)
        if why is None and self._holds_no_messages(name):
            why = "a part of the export that holds no messages"
        if why:
            self._skipped += 1
            if self._skipped <= _NAMED:
                notice_once(f"Skipped {self._prefix + name!r}: {why}.")
        return why is None

    def close(self) -> None:
        if self._skipped > _NAMED:
            notice_once(f"Skipped {self._skipped - _NAMED:,} more files in {self._title}.")
