"""Where a relay keeps its state and its files: the interface, and the folder that needs no account.

A store offers one atomic act: replace RUN_STATE.json if nothing was committed since it was read.

A folder commits under a file lock, so a process that is frozen in mid-commit blocks the others.
"""

import hashlib
import shutil
import uuid
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol, TypedDict

from filelock import FileLock, Timeout

from regdial.errors import UserError
from regdial.files import atomic_write, files_under, write_text

STATE_FILE = "RUN_STATE.json"
FREE_HUB_GIGABYTES = 100  # of private storage, for the whole account


class Blob(TypedDict):
    """A stored file. Its address is a path and a hash, which outlive any rewriting of history."""

    path: str
    sha256: str
    bytes: int


class StoredState(NamedTuple):
    head: str  # the parent of the next commit
    text: str | None  # of the state file
    paths: Collection[str]


class Unavailable(UserError):
    """The call may work if it is made again, and a commit that raised this may have landed."""

    def __init__(self, message: str, wait_seconds: float = 0) -> None:
        super().__init__(message)
        self.wait_seconds = wait_seconds


class StoreFull(UserError):
    """The store takes no more bytes."""


class NoStore(UserError):
    """The store has not been made, or is hidden from this token."""


class Store(Protocol):
    """What a relay needs of the place that keeps its run."""

    name: str  # what `--store` takes to open it again

    def create(self) -> None:
        """Make the store if it is missing, and check that it is fit for a run."""

    def free_bytes(self) -> int:
        """How much more the store can take."""

    def read(self) -> StoredState:
        """The state file and the paths, as of the newest commit."""

    def upload(self, path: str, file: Path) -> None:
        """Send the bytes ahead of the commit that adds `path`. The file may be deleted afterwards."""

    def commit(self, parent: str, text: str, add: Sequence[str], delete: Sequence[str]) -> None:
        """Replace the state and change the paths in one step, or raise `Unavailable` if `parent` is not the head."""

    def download(self, path: str, file: Path) -> None:
        """Raises FileNotFoundError if the store lacks `path`."""

    def purge(self, blobs: Sequence[Blob]) -> None:
        """Free the bytes of files that no state will name again."""

    def history_takes_storage(self) -> bool:
        """Whether purged files may keep their bytes until the next squash."""

    def squash(self) -> None:
        """Forget the history of commits."""


class FolderStore:
    """A folder on a disk that every session can reach. A file lock makes its commit atomic."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder.expanduser().resolve()
        self.name = str(self._folder)
        runs = self._folder / "relay"
        if blocker := next((path for path in (runs, *runs.parents) if path.is_file()), None):
            raise UserError(f"{blocker} is a file; give --store another folder, or a Hub repo.")

    def create(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def free_bytes(self) -> int:
        nearest = next(path for path in (self._folder, *self._folder.parents) if path.exists())
        return shutil.disk_usage(nearest).free

    def _read_state_file(self) -> tuple[str, str | None]:
        """The file's SHA-256, which serves as the head, and its text."""
        try:
            data = (self._folder / STATE_FILE).read_bytes()
        except FileNotFoundError:
            return "", None
        return hashlib.sha256(data).hexdigest(), data.decode(errors="replace")

    def read(self) -> StoredState:
        paths = {file.relative_to(self._folder).as_posix() for file in files_under(self._folder / "relay")}
        head, text = self._read_state_file()
        return StoredState(head, text, paths)

    def upload(self, path: str, file: Path) -> None:
        target = self._folder / path
        own = target.with_name(f"{target.name}.{uuid.uuid4().hex}")  # two sessions may send the same file at once
        try:
            with atomic_write(own) as scratch:
                shutil.copyfile(file, scratch)
            own.replace(target)
        except OSError as error:
            raise StoreFull(f"{self.name} took no more ({error.strerror}); make room, then start again.") from None

    def commit(self, parent: str, text: str, add: Sequence[str], delete: Sequence[str]) -> None:
        try:
            with FileLock(self._folder / ".relay.lock", timeout=10):
                head, _ = self._read_state_file()
                if head != parent:
                    raise Unavailable(f"{self.name} keeps changing under other writers; try again.")
                write_text(self._folder / STATE_FILE, text)  # the files named in `delete` go at the next purge
        except (Timeout, PermissionError) as error:  # Windows refuses to replace a file that is being read
            raise Unavailable(f"{self.name} cannot be written ({error}); check it and try again.") from None

    def download(self, path: str, file: Path) -> None:
        shutil.copyfile(self._folder / path, file)

    def purge(self, blobs: Sequence[Blob]) -> None:
        paths = [self._folder / blob["path"] for blob in blobs]
        for folder in {path.parent for path in paths}:
            names = [path.name for path in paths if path.parent == folder]
            for file in folder.glob("*"):
                if any(name in file.name for name in names):  # also the half-written copy that a kill left
                    file.unlink(missing_ok=True)

    def history_takes_storage(self) -> bool:
        return False

    def squash(self) -> None:
        """A folder keeps no history."""
