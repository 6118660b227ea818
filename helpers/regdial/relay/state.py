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
LAST_READER = {
    "corpus": "03",
    "corpus-hinglish": "01",
    "lexicon": "03",
    "annotated": "04",
}  # which then leave the store
INTERMEDIATE = tuple(LAST_READER)
COMMIT_FILES = 45  # added, and again deleted, in one commit; the Hub advises under 100 in all
_T = TypeVar("_T")
_ATTEMPTS = 7
_NONCES_KEPT = 32


class Checkpoint(TypedDict):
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
    """A line of the ledger. Times are seconds since 1970, each by its writer's clock."""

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
    session: str
    expires: float
    process: str  # "machine:pid" of a local session, whose death a neighbour can see at once


class Ending(TypedDict):
    """A finished model that a branch left behind."""

    request: dict[str, Any]
    files: dict[str, Blob]


class State(TypedDict):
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
    return State(
        format=FORMAT, run=run, request=request, platforms={}, prepare_here=True, lease=None, sessions=[],
        resumed_at=0, halted=None, decay=False, stages=[], files={}, assets={}, checkpoints=[], plateau=None,
        endings=[], losses=[], uploading=None, retired=[], commits=0, nonces=[],
    )  # fmt: skip


def new_session(name: str, platform: str, now: float, state: State) -> Session:
    step, stages = current_step(state), len(state["stages"])
    return Session(
        id=name, platform=platform, dispatched=now, started=None, seen=None, outcome=None, first_step=step,
        last_step=step, stages=stages, parts=parts_stored(state),
    )  # fmt: skip


def settings_of(state: State) -> Settings:
    return requested_settings(state["request"])


def current_step(state: State) -> int:
    return state["checkpoints"][0]["step"] if state["checkpoints"] else 0


def parts_stored(state: State) -> int:
    return sum(name.startswith("work/") for name in state["files"])


def next_job(state: State) -> Job | None:
    """What the run needs now; `None` once it is exported, or trained if its track has no export."""
    stages = state["stages"]
    if "06" in stages:
        return None if "08" in stages or "08" not in settings_of(state).track.stages else "export"
    return "train" if "04" in stages else "prepare"


def live_holder(state: State, now: float) -> str | None:
    return state["lease"]["session"] if state["lease"] and state["lease"]["expires"] > now else None


def spent(state: State) -> list[str]:
    """The stored files that no stage will read again."""

    def last_reader(top: str, below: str = "", *_: str) -> str | None:
        return below if top == "work" else LAST_READER.get(top)

    return [name for name in state["files"] if last_reader(*name.split("/")) in state["stages"]]


def record_stages(state: State, stages: Sequence[str], files: dict[str, Blob]) -> None:
    """Also drops as many spent files as one commit may."""
    kept = {name: blob for name, blob in state["files"].items() if not name.startswith("sent/")}
    state["stages"], state["files"] = sorted({*state["stages"], *stages}), kept | files
    for name in spent(state)[:COMMIT_FILES]:
        del state["files"][name]


def commit_stages(
    write: Callable[[Callable[[State], None], Sequence[Blob]], State], stages: Sequence[str], files: dict[str, Blob]
) -> State:
    """Record finished notebooks with their uploaded `files`, through as many calls of `write(edit, added)` as it takes.

    The files are held under sent/ until one commit names them all, so a stage is never there in part.
    """
    names = list(files)
    *ahead, last = (names[start : start + COMMIT_FILES] for start in range(0, len(names), COMMIT_FILES))

    def hold(batch: list[str], state: State) -> None:
        state["files"] |= {f"sent/{name}": files[name] for name in batch}

    for batch in ahead:
        write(partial(hold, batch), [files[name] for name in batch])
    state = write(partial(record_stages, stages=stages, files=files), [files[name] for name in last])
    while spent(state):
        state = write(partial(record_stages, stages=[], files={}), [])
    return state


def named_blobs(state: State) -> Iterator[Blob]:
    """Every blob that the run still needs."""
    yield from (checkpoint["blob"] for checkpoint in (*state["checkpoints"], state["plateau"]) if checkpoint)
    for files in (state["files"], state["assets"], *(ending["files"] for ending in state["endings"])):
        yield from files.values()
    if state["uploading"]:
        yield state["uploading"]


def parse_state(text: str, store_name: str) -> State:
    try:
        state = json.loads(text)
        later = state["format"] > FORMAT
        whole = state.keys() >= State.__required_keys__ and re.fullmatch(r"[0-9a-f]+", state["run"])
    except (ValueError, KeyError, TypeError):
        later = whole = False
    if later:
        raise NewerFormat(f"{STATE_FILE} in {store_name} is from a later release; upgrade regdial.")
    if not whole:
        raise UserError(f"{STATE_FILE} in {store_name} is damaged; restore it from the repo's history or a backup.")
    return state


@dataclass
class Relay:
    """A store, with the clock, the sleep and the dice that everything here is handed."""

    store: Store
    now: Callable[[], float] = time.time
    sleep: Callable[[float], object] = time.sleep
    dice: random.Random = field(default_factory=random.Random)

    def nonce(self) -> str:
        return f"{self.dice.getrandbits(48):012x}"

    def patiently(self, call: Callable[[], _T]) -> _T:
        """Make a store call, and again with growing pauses while the store is unavailable: about half a minute."""
        for attempt in range(_ATTEMPTS - 1):
            try:
                return call()
            except Unavailable as error:
                self.sleep(min(error.wait_seconds, 300) or 0.1 * 3**attempt * self.dice.uniform(0.5, 1))
        return call()

    def _parse(self, snapshot: StoredState) -> State:
        if snapshot.text is None:
            raise UserError(f"{self.store.name} holds no run; begin one with `regdial relay start`.")
        return parse_state(snapshot.text, self.store.name)

    def read(self) -> State:
        return self._parse(self.patiently(self.store.read))

    def update(self, edit: Callable[[State], object], add: Sequence[Blob] = (), first: State | None = None) -> State:
        """Apply `edit` to the newest state and commit it with the uploaded blobs in `add`; `first` fills a new store.

        A lost race runs `edit` again on the winner's state, so a check inside it holds at the moment of the commit.
        """
        nonce = self.nonce()  # the Hub skips the parent check of an unchanged file, and a failed commit may have landed

        def attempt() -> State:
            snapshot = self.store.read()
            state = self._parse(snapshot._replace(text=json.dumps(first)) if first and not snapshot.text else snapshot)
            if nonce in state["nonces"]:
                return state
            before = list(named_blobs(state))
            edit(state)
            needed, own = {blob["path"] for blob in named_blobs(state)}, f"relay/{state['run']}/"
            state["retired"] += {blob["path"]: blob for blob in before if blob["path"] not in needed}.values()
            state["nonces"] = [*state["nonces"][1 - _NONCES_KEPT :], nonce]
            state["commits"] += 1
            delete = [path for path in snapshot.paths if path.startswith(own) and path not in needed]
            self.store.commit(snapshot.head, json.dumps(state) + "\n", [blob["path"] for blob in add], delete)
            return state

        return self.patiently(attempt)

    def prune(self, state: State) -> None:
        """Free the storage of what `state` has retired, within this run's own folder."""
        own = re.compile(rf"relay/{state['run']}/\w[\w.-]*\.zip")
        if blobs := [blob for blob in state["retired"] if own.fullmatch(blob["path"])]:
            self.patiently(lambda: self.store.purge(blobs))
