"""Kaggle's batch notebooks as a platform, through its own client. A session is a new version of one kernel."""

import io
import json
import math
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout, suppress
from datetime import UTC
from pathlib import Path
from typing import Any, NamedTuple

from regdial.errors import UserError, notice
from regdial.files import write_text
from regdial.relay.launching import Busy, Platform, Refused, token_to_copy
from regdial.relay.ledger import Quota
from regdial.relay.packing import SESSION_NOTEBOOK, TOKEN_FILE, pack_session
from regdial.relay.state import Relay, State
from regdial.relay.stores import Unavailable

METADATA_FILE = "kernel-metadata.json"
METADATA_OPENING = rb'\{\s*"id": "[^"/]+/regdial-'
_TIMEOUT_SECONDS = 120


class _Machine(NamedTuple):
    accelerator: str | None  # by Kaggle's name for it
    device: str
    session_hours: int
    weekly_hours: float


_MACHINES = {
    "kaggle-gpu": _Machine("NvidiaTeslaT4", "cuda", session_hours=12, weekly_hours=30.0),
    "kaggle-tpu": _Machine("TpuV5E8", "xla", session_hours=9, weekly_hours=20.0),
    "kaggle-cpu": _Machine(None, "cpu", session_hours=12, weekly_hours=math.inf),
}


def _client() -> Any:
    """Kaggle's client, signed in."""
    try:
        import kaggle  # authenticates at once, and hides a failure
    except ImportError as error:  # the client imports six without declaring it
        raise UserError(f"the Kaggle client does not load ({error}); run `pip install kaggle six`.") from None
    if not kaggle.api.config_values.get("username"):
        with suppress(SystemExit):
            kaggle.api.authenticate()  # again, to tell an outage from missing credentials
    if not kaggle.api.config_values.get("username"):
        raise UserError("Kaggle did not sign you in; set KAGGLE_API_TOKEN to a token from kaggle.com/settings.")
    return kaggle.api


def _call_client(call: Callable[[Any], Any]) -> Any:
    """Call the client, which has no timeout of its own and prints as it goes."""
    answer: Future = Future()

    def call_in_thread() -> None:
        try:
            answer.set_result(call(_client()))
        except Exception as error:
            answer.set_exception(error)

    try:
        with redirect_stdout(io.StringIO()):
            threading.Thread(target=call_in_thread, daemon=True).start()
            return answer.result(_TIMEOUT_SECONDS)
    except OSError as error:  # requests' errors, and the timeout
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status == 401:
            raise Refused("Kaggle rejects your credentials; make a new token at kaggle.com/settings.") from None
        if status is not None and status < 500 and status != 429:
            raise Refused(f"Kaggle says: {error}") from None
        raise Unavailable(f"Kaggle is not answering ({status or type(error).__name__}); try again later.") from None


def _address(kind: str, state: State) -> str:
    """The OWNER/NAME of one of this run's kernels or datasets."""
    owner = _call_client(lambda api: api.config_values["username"])
    return f"{owner}/regdial-{state['run']}-{kind}"


def _dataset_status(dataset: str) -> str | None:
    """A dataset's status; `None` for one that Kaggle does not know, as a new one is for a moment."""
    with suppress(Refused):
        return _call_client(lambda api: api.dataset_status(dataset))
    return None


class Kaggle(Platform):
    """One of Kaggle's three kinds of machine."""

    packed = True

    def __init__(self, name: str) -> None:
        machine = _MACHINES[name]
        self.name = name
        self._kind = name.removeprefix("kaggle-")
        self._accelerator = machine.accelerator
        self.device = machine.device
        self.weekly_hours = machine.weekly_hours
        self.limit_seconds = machine.session_hours * 3600 - 600  # a push's timeout must be below the cap
        if self._kind == "cpu":
            self.jobs = ("prepare", "export")
        if self._kind == "tpu":
            self.caution = "The TPU path has run on torch_xla's CPU device only, never on a TPU. It uses one chip."

    def _read_quota(self) -> Quota | None:
        view = _call_client(lambda api: api.quota_view())
        counts = getattr(view, f"{self._kind}_quota", None)
        if counts is None or view.quota_refresh_time is None:
            return None
        times = (counts.time_used, counts.time_reserved, counts.total_time_allowed)
        used, reserved, allowed = (time.total_seconds() / 3600 if time else 0.0 for time in times)
        return Quota(used, reserved, allowed, view.quota_refresh_time.replace(tzinfo=UTC).timestamp())

    def quota(self) -> Quota | None:
        with suppress(Unavailable):
            return self._read_quota() if self._accelerator else None
        return None

    def check(self) -> None:
        token_to_copy()
        quota = self._read_quota()
        if quota and not quota.allowed:
            raise UserError(f"your account has no {self.name} hours; verify your phone at kaggle.com/settings.")

    def set_up(self, relay: Relay, state: State) -> None:
        """A push carries no secrets, so the Hub token goes in a private dataset. The CPU platform makes it for all."""
        if self._accelerator:
            return
        dataset = _address("token", state)
        with tempfile.TemporaryDirectory() as folder:
            about = {"id": dataset, "title": dataset.split("/")[1], "licenses": [{"name": "other"}]}
            write_text(Path(folder, "dataset-metadata.json"), json.dumps(about))
            write_text(Path(folder, TOKEN_FILE), token_to_copy())
            if _dataset_status(dataset):
                reply = _call_client(
                    lambda api: api.dataset_create_version(folder, "token", True, delete_old_versions=True)
                )
            else:
                reply = _call_client(lambda api: api.dataset_create_new(folder, public=False, quiet=True))
        if reply.error:
            raise UserError(f"Kaggle would not make the dataset {dataset}: {reply.error}")
        notice(f"Your Hub token is now in the private Kaggle dataset {dataset}. Keep it private; delete it afterwards.")
        for _ in range(60):
            if _dataset_status(dataset) == "ready":
                return
            relay.sleep(3)
        raise UserError(f"Kaggle is still processing {dataset}; run the same command again in a few minutes.")

    def write_metadata(self, notebook: Path, state: State, kind: str) -> None:
        """Write the kernel-metadata.json with which the client pushes the notebook's folder."""
        kernel = _address(kind, state)
        metadata = {
            "id": kernel,
            "title": kernel.split("/")[1],
            "code_file": notebook.name,
            "language": "python",
            "kernel_type": "notebook",
            "is_private": True,
            "enable_internet": True,
            "enable_gpu": self._kind == "gpu",
            "enable_tpu": self._kind == "tpu",
            "machine_shape": self._accelerator,
            "dataset_sources": [_address("token", state)],
        }
        write_text(notebook.with_name(METADATA_FILE), json.dumps(metadata, indent=1))

    def launch(self, store: str, state: State, session: str, seconds: float) -> None:
        with tempfile.TemporaryDirectory() as folder:
            write_text(Path(folder, SESSION_NOTEBOOK), pack_session(store, self.name, session, seconds))
            self.write_metadata(Path(folder, SESSION_NOTEBOOK), state, self._kind)
            reply = _call_client(lambda api: api.kernels_push(folder, timeout=str(int(seconds) + 300)))
        if reply.error:  # a full queue or a spent quota comes as a success with only this text, which each tick shows
            raise Busy(reply.error)
        if not reply.version_number:
            raise Refused("Kaggle made no new version")
        if reply.invalid_dataset_sources:
            raise Refused("Kaggle cannot find the dataset with the Hub token; `regdial relay start` makes it again")

    def ended(self, state: State, session: str) -> str | None:
        try:
            kernel = _address(self._kind, state)
            reply = _call_client(lambda api: api.kernels_status(kernel))
        except UserError:
            return None
        except ValueError:
            return "Kaggle has no such kernel"
        if reply.status.name in ("QUEUED", "RUNNING", "CANCEL_REQUESTED"):
            return None
        return f"{reply.failure_message or reply.status.name}; see kaggle.com/code/{kernel}"
