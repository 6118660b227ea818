"""A private Hugging Face Hub repo as the store, on huggingface_hub 1.x or 2.x.

A Xet V2 repo has no LFS objects and no SHA-256. There the holder purges by path, and squashes after each upload so that
the Hub can collect the rest, which can take 36 hours or more.

The stand-in of the tests cannot show Xet downloads, rate limits, how a Xet V2 repo frees storage, whether
huggingface_hub 1.11 may upload to one, or whether a purge covers uncommitted uploads.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_session, get_token
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import HfHubHTTPError, disable_progress_bars

from regdial.errors import UserError
from regdial.relay.stores import STATE_FILE, Blob, NoStore, StoredState, StoreFull, Unavailable

_TIMEOUT_SECONDS = 120.0
_XET_STATUS = re.compile(r"HTTP status \w+ error \(((\d{3})[^)]*)\)")  # hf_xet gives a status only in its error's text


def hub_failure(repo: str, status: int | None, text: str, rate_limit: str = "", uploading: bool = False) -> UserError:
    """What an HTTP status means for the relay; `None` stands for no reply at all."""
    if uploading and status in (400, 403):  # every upload follows a commit, which has shown that the token may write
        cure = f"Free some at huggingface.co/settings/storage, then run `regdial relay start --store {repo}`"
        return StoreFull(
            f"the Hub takes no more files ({text}); nothing published is lost. Is its storage full? {cure}."
        )
    if status in (401, 403, 404):
        cause = f"{status}, {text}" if status == 403 else status
        cure = f"check the name, and that HF_TOKEN holds a token that may write to it. For a folder, write ./{repo}"
        message = f"the Hub denies {repo} ({cause}): {cure}."
        return NoStore(message) if status == 404 else UserError(message)
    if status is None or status in (408, 409, 412, 429) or status >= 500:  # 409 and 412 are lost races
        wait = re.search(r"t=(\d+)", rate_limit) if status == 429 else None
        message = f"the Hub is not answering for {repo} ({status or text}); nothing published is lost. Try again later."
        return Unavailable(message, float(wait[1]) if wait else 0)
    return UserError(f"the Hub refused a request for {repo} ({status}: {text}); nothing published is lost.")


class HubStore:
    """A `Store` whose atomic act is a commit that names its parent."""

    def __init__(self, repo: str, allowance_bytes: int) -> None:
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo, re.ASCII):
            raise UserError(f"'{repo}' is not a Hub repo; write OWNER/NAME.")
        token = get_token()
        if not token:
            raise UserError(f"{repo} is read as a Hub repo, so set HF_TOKEN; for a folder, write ./{repo}.")
        disable_progress_bars()
        self.name = f"hf:{repo}"
        self._repo = repo
        self._token = token
        self._api = HfApi(token=token)
        self._allowance = allowance_bytes
        self._uploaded: dict[str, CommitOperationAdd] = {}

    @contextmanager
    def _hub_call(self, uploading: bool = False) -> Iterator[None]:
        """Give the client's requests a timeout, and turn its errors into the store's."""
        get_session().timeout = _TIMEOUT_SECONDS  # the client has none, and is made anew after a connection error
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # httpx raises them in 1.x and httpx2 in 2.x, so neither can be named
            raise self._translate(error, uploading) from None

    def _translate(self, error: Exception, uploading: bool) -> Exception:
        """The store's error for one of the client's, judged by the HTTP reply among its causes."""
        cause: Any = error
        while getattr(cause, "response", None) is None and cause.__cause__:
            cause = cause.__cause__
        reply = getattr(cause, "response", None)
        if reply is None:
            if status := _XET_STATUS.search(str(cause)):
                return hub_failure(self._repo, int(status[2]), status[1], uploading=uploading)
            return hub_failure(self._repo, None, self._excerpt(f"{type(cause).__name__}: {cause}"))
        code = reply.headers.get("X-Error-Code")
        if code == "EntryNotFound":
            return FileNotFoundError(f"{self._repo} lacks a file of the run")
        if code == "RevisionNotFound":  # a squash replaced the head just read
            return hub_failure(self._repo, 412, "")
        text = self._excerpt(str(getattr(cause, "server_message", None) or cause))
        return hub_failure(self._repo, reply.status_code, text, reply.headers.get("RateLimit", ""), uploading)

    def _excerpt(self, text: str) -> str:
        """The start of an error's text, without the token."""
        return text.replace(self._token, "***")[:200]

    def create(self) -> None:
        with self._hub_call():
            self._api.create_repo(self._repo, private=True, exist_ok=True)
            if self._api.repo_info(self._repo).private is False:
                raise UserError(f"{self._repo} is public, and a run holds your text; make it private or name another.")

    def free_bytes(self) -> int:
        """What is left of the account's allowance. An older client or a narrow token can count this repo only."""
        with suppress(NoStore), self._hub_call():
            with suppress(AttributeError, HfHubHTTPError):
                repos = self._api.list_user_repos()
                return self._allowance - sum(repo.storage for repo in repos if repo.visibility == "private")
            used = getattr(self._api.repo_info(self._repo), "used_storage", None)
            return self._allowance - (used or 0)
        return self._allowance

    def read(self) -> StoredState:
        with self._hub_call(), tempfile.TemporaryDirectory() as empty:
            info = self._api.model_info(self._repo)
            head = str(info.sha)
            paths = {file.rfilename for file in info.siblings or []}
            if ".gitignore" in paths:
                raise UserError(f"{self._repo} has a .gitignore, which drops files from commits silently; delete it.")
            if STATE_FILE not in paths:
                return StoredState(head, None, paths)
            # At the head's SHA and with no cache: at `main`, a failed request would give back an old copy.
            file = self._api.hf_hub_download(self._repo, STATE_FILE, revision=head, local_dir=empty)
            return StoredState(head, Path(file).read_text(encoding="utf-8", errors="replace"), paths)

    def upload(self, path: str, file: Path) -> None:
        operation = CommitOperationAdd(path, str(file))
        with self._hub_call(uploading=True):  # ahead of the commit, whose parent is checked only after the transfer
            self._api.preupload_lfs_files(self._repo, [operation], free_memory=True)
        if operation.path_or_fileobj:  # the Hub wants it inline, in the commit
            operation.path_or_fileobj = file.read_bytes()
        self._uploaded[path] = operation

    def commit(self, parent: str, text: str, add: Sequence[str], delete: Sequence[str]) -> None:
        operations: list[Any] = [CommitOperationAdd(STATE_FILE, text.encode()), *map(CommitOperationDelete, delete)]
        operations += [self._uploaded[path] for path in add]
        with self._hub_call():
            self._api.create_commit(self._repo, operations, commit_message="Update the relay", parent_commit=parent)
        for path in add:
            del self._uploaded[path]

    def download(self, path: str, file: Path) -> None:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as empty, self._hub_call():
            shutil.move(self._api.hf_hub_download(self._repo, path, local_dir=empty), file)

    def _files(self, revision: str) -> list[RepoFile]:
        tree = self._api.list_repo_tree(self._repo, revision=revision, recursive=True)
        return [entry for entry in tree if isinstance(entry, RepoFile)]

    def _delete_objects(self, blobs: Sequence[Blob]) -> None:
        """A Xet V2 repo knows no SHA-256, so an object is also found by its path, which no other content ever has."""
        hashes = {blob["sha256"] for blob in blobs}
        paths = {blob["path"] for blob in blobs}
        objects = self._api.list_lfs_files(self._repo)
        unused = [stored for stored in objects if stored.file_oid in hashes or stored.filename in paths]
        if not unused:
            return
        refs = self._api.list_repo_refs(self._repo)
        for ref in (*refs.branches, *refs.tags):
            files = self._files(ref.name)
            used_hashes = {file.lfs.sha256 if file.lfs else file.xet_hash for file in files}
            used_paths = {file.path for file in files}
            unused = [one for one in unused if one.file_oid not in used_hashes and one.filename not in used_paths]
        # Rewriting history would move the head with no parent check. The next squash drops the dead pointers.
        self._api.permanently_delete_lfs_files(self._repo, unused, rewrite_history=False)

    def purge(self, blobs: Sequence[Blob]) -> None:
        """Deleting a path frees nothing, so delete the objects, except those that a branch or tag still uses."""
        try:
            with self._hub_call():
                self._delete_objects(blobs)
        except UserError:
            if not self.history_takes_storage():  # a Xet V2 repo may refuse the routes for LFS objects
                raise

    def history_takes_storage(self) -> bool:
        """True of a Xet V2 repo, whose large files have no LFS object that a purge is sure to find."""
        with self._hub_call():
            return any(file.xet_hash and not file.lfs for file in self._files("main"))

    def squash(self) -> None:
        with self._hub_call():
            self._api.super_squash_history(self._repo)
