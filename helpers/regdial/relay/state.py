"""RUN_STATE.json, and the one way to change it: read, edit, and commit against what was read.

A blob that leaves the state never returns to it, since each is salted (see `bundles`). So whatever any copy of the
state lists as retired can be purged by anyone, however late.
"""

import json
import random
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict, TypeVar

from regdial.errors import NewerFormat, UserError
from regdial.files import FORMAT
from regdial.relay.stores import STATE_FILE, Blob, Store, StoredState, Unavailable
from regdial.settings import Settings, requested_settings

Job = Literal["prepare", "train", "export"]
# An intermediate output leaves the store once the last stage that reads it is done.
LAST_READER = {"corpus": "03", "corpus-hinglish": "01", "lexicon": "03", "annotated": "04"}
PREPARATION_STAGES = ("01", "02", "03", "04")
COMMIT_FILES = 45  # added, and again deleted, in one commit; the Hub advises under 100 in all
_T = TypeVar("_T")
_ATTEMPTS = 7
_LONGEST_PAUSE_SECONDS = 300
_NONCES_KEPT = 32


class Checkpoint(TypedDict):
    """A published checkpoint, with what the status shows of it."""

    blob: Blob
    step: int
    tokens_seen: int
    total_steps: int
    decay_start: int | None
    rollbacks: int
    loss: float | None
    tokens_per_second: float
    weights_sha256: str


class Session(TypedDict):
    """A record of the ledger. Times are seconds since 1970, each by its writer's clock."""

    id: str
    platform: str
    dispatched: float
    started: float | None  # when it claimed the lease
    seen: float | None  # its last commit
    outcome: str | None  # None while it is queued or running
    first_step: int
    last_step: int
    stages: int  # how many were done at its last commit
    parts: NotRequired[int]  # bundles of the next stage's finished parts, likewise


class Holder(TypedDict):
    """The session that holds the lease."""

    session: str
    expires: float
    process: str  # "machine:pid" of a local session, whose death a neighbour can see at once


class Ending(TypedDict):
    """A finished model that a branch left behind."""

    request: dict[str, Any]
    files: dict[str, Blob]


class State(TypedDict):
    """All that RUN_STATE.json holds."""

    format: int
    run: str  # the run's files lie under relay/<run>/
    request: dict[str, Any]  # the run.json of every session
    platforms: dict[str, float | None]  # in order of preference, each with the user's cap in hours a week
    prepare_here: bool  # the corpus is prepared by `start`, not by a dispatched session
    lease: Holder | None
    sessions: list[Session]
    resumed_at: int  # sessions before this index do not count towards a stall
    halted: str | None
    decay: bool  # the user asked for the decay to begin
    stages: list[str]  # the notebooks whose output is in `files`
    files: dict[str, Blob]  # also work/<stage>/…, its finished parts, and sent/…, of a hand-in that is under way
    assets: dict[str, Blob]
    checkpoints: list[Checkpoint]  # the current one, and the one before
    plateau: Checkpoint | None
    endings: list[Ending]
    losses: list[tuple[int, float]]
    uploading: Blob | None  # announced first, so that a kill cannot leave bytes that nobody knows of
    retired: list[Blob]
    commits: int  # since the last squash
    nonces: list[str]


def new_state(run: str, request: dict[str, Any]) -> State:
    """The state of a run in which nothing has happened yet."""
    return State(
        format=FORMAT,
        run=run,
        request=request,
        platforms={},
        prepare_here=True,
        lease=None,
        sessions=[],
        resumed_at=0,
        halted=None,
        decay=False,
        stages=[],
        files={},
        assets={},
        checkpoints=[],
        plateau=None,
        endings=[],
        losses=[],
        uploading=None,
        retired=[],
        commits=0,
        nonces=[],
    )


def new_session(name: str, platform: str, now: float, state: State) -> Session:
    """The ledger's record for a session that is dispatched `now`."""
    return Session(
        id=name,
        platform=platform,
        dispatched=now,
        started=None,
        seen=None,
        outcome=None,
        first_step=current_step(state),
        last_step=current_step(state),
        stages=len(state["stages"]),
        parts=parts_stored(state),
    )


def settings_of(state: State) -> Settings:
    return requested_settings(state["request"])


def current_checkpoint(state: State) -> Checkpoint | None:
    return state["checkpoints"][0] if state["checkpoints"] else None


def current_step(state: State) -> int:
    checkpoint = current_checkpoint(state)
    return checkpoint["step"] if checkpoint else 0


def parts_stored(state: State) -> int:
    """How many bundles of an unfinished stage's parts the store holds."""
    return len([name for name in state["files"] if name.startswith("work/")])


def next_job(state: State) -> Job | None:
    """What the run needs now; `None` once it is exported, or trained if its track has no export."""
    done = state["stages"]
    if "06" not in done:
        return "train" if "04" in done else "prepare"
    if "08" in done or "08" not in settings_of(state).track.stages:
        return None
    return "export"


def live_holder(state: State, now: float) -> str | None:
    """The session whose lease has not expired, if there is one."""
    lease = state["lease"]
    return lease["session"] if lease and lease["expires"] > now else None


def _last_reader(name: str) -> str | None:
    """The last stage that reads the stored file `name`; `None` for one that is kept to the end."""
    folder, *below = name.split("/")
    if folder == "work":  # work/<stage>/…
        return below[0]
    return LAST_READER.get(folder)


def unneeded_files(state: State) -> list[str]:
    """The stored files that no stage will read again."""
    return [name for name in state["files"] if _last_reader(name) in state["stages"]]


def _record_stages(state: State, stages: Sequence[str], files: dict[str, Blob]) -> None:
    """Add finished `stages` with their `files`, and drop as many unneeded files as one commit may."""
    kept = {name: blob for name, blob in state["files"].items() if not name.startswith("sent/")}
    state["stages"] = sorted({*state["stages"], *stages})
    state["files"] = kept | files
    for name in unneeded_files(state)[:COMMIT_FILES]:
        del state["files"][name]


def commit_stages(
    write: Callable[[Callable[[State], None], Sequence[Blob]], State], stages: Sequence[str], files: dict[str, Blob]
) -> State:
    """Record finished notebooks with their uploaded `files`, through as many calls of `write(edit, added)` as it takes.

    The files are held under sent/ until one commit names them all, so a stage is never there in part.
    """
    names = list(files)
    batches = [names[start : start + COMMIT_FILES] for start in range(0, len(names), COMMIT_FILES)]

    def record_as_sent(batch: list[str], state: State) -> None:
        state["files"] |= {f"sent/{name}": files[name] for name in batch}

    for batch in batches[:-1]:
        write(partial(record_as_sent, batch), [files[name] for name in batch])
    state = write(partial(_record_stages, stages=stages, files=files), [files[name] for name in batches[-1]])
    while unneeded_files(state):
        state = write(partial(_record_stages, stages=[], files={}), [])
    return state


def named_blobs(state: State) -> Iterator[Blob]:
    """Every blob that the run still needs."""
    yield from (checkpoint["blob"] for checkpoint in (*state["checkpoints"], state["plateau"]) if checkpoint)
    for files in (state["files"], state["assets"], *(ending["files"] for ending in state["endings"])):
        yield from files.values()
    if state["uploading"]:
        yield state["uploading"]


def parse_state(text: str, store_name: str) -> State:
    """The state in `text`. A damaged one, or one from a later release, is refused."""
    damaged = UserError(f"{STATE_FILE} in {store_name} is damaged; restore it from the repo's history or a backup.")
    try:
        state = json.loads(text)
        is_later = state["format"] > FORMAT
        is_whole = state.keys() >= State.__required_keys__ and re.fullmatch(r"[0-9a-f]+", state["run"])
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if is_later:
        raise NewerFormat(f"{STATE_FILE} in {store_name} is from a later release; upgrade regdial.")
    if not is_whole:
        raise damaged
    return state


@dataclass
class Relay:
    """A store, with a clock and a random generator that a simulation can replace."""

    store: Store
    now: Callable[[], float] = time.time
    sleep: Callable[[float], object] = time.sleep
    rng: random.Random = field(default_factory=random.Random)

    def nonce(self) -> str:
        """Twelve random hexadecimal digits."""
        return f"{self.rng.getrandbits(48):012x}"

    def with_retries(self, call: Callable[[], _T]) -> _T:
        """Make a store call, and again with growing pauses while the store is unavailable: about half a minute."""
        for attempt in range(_ATTEMPTS - 1):
            try:
                return call()
            except Unavailable as error:
                if error.wait_seconds:
                    self.sleep(min(error.wait_seconds, _LONGEST_PAUSE_SECONDS))
                else:
                    self.sleep(0.1 * 3**attempt * self.rng.uniform(0.5, 1))
        return call()

    def _parse(self, snapshot: StoredState) -> State:
        if snapshot.text is None:
            raise UserError(f"{self.store.name} holds no run; begin one with `regdial relay start`.")
        return parse_state(snapshot.text, self.store.name)

    def read(self) -> State:
        """The newest state in the store."""
        return self._parse(self.with_retries(self.store.read))

    def update(self, edit: Callable[[State], object], add: Sequence[Blob] = (), first: State | None = None) -> State:
        """Apply `edit` to the newest state and commit it with the uploaded blobs in `add`; `first` fills a new store.

        A lost race runs `edit` again on the winner's state, so a check inside it holds at the moment of the commit.
        """
        nonce = self.nonce()  # the Hub skips the parent check of an unchanged file, and a failed commit may have landed

        def attempt() -> State:
            snapshot = self.store.read()
            if first and not snapshot.text:
                snapshot = snapshot._replace(text=json.dumps(first))
            state = self._parse(snapshot)
            if nonce in state["nonces"]:
                return state
            before = list(named_blobs(state))
            edit(state)
            needed = {blob["path"] for blob in named_blobs(state)}
            dropped = {blob["path"]: blob for blob in before if blob["path"] not in needed}
            state["retired"].extend(dropped.values())
            state["nonces"] = [*state["nonces"][1 - _NONCES_KEPT :], nonce]
            state["commits"] += 1
            own_folder = f"relay/{state['run']}/"
            delete = [path for path in snapshot.paths if path.startswith(own_folder) and path not in needed]
            self.store.commit(snapshot.head, json.dumps(state) + "\n", [blob["path"] for blob in add], delete)
            return state

        return self.with_retries(attempt)

    def prune(self, state: State) -> None:
        """Free the storage of what `state` has retired, within this run's own folder."""
        own = re.compile(rf"relay/{state['run']}/\w[\w.-]*\.zip")
        if blobs := [blob for blob in state["retired"] if own.fullmatch(blob["path"])]:
            self.with_retries(lambda: self.store.purge(blobs))
