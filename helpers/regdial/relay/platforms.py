"""Every place where sessions run, by name. Kaggle has a module of its own; the others are here."""

import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from regdial.errors import UserError, notice
from regdial.files import write_text
from regdial.relay.kaggle import Kaggle
from regdial.relay.launching import Busy, Platform, Refused, token_to_copy
from regdial.relay.packing import SESSION_NOTEBOOK, TOKEN_FILE, pack_session
from regdial.relay.state import State
from regdial.relay.stores import Unavailable

PLATFORMS = ("kaggle-gpu", "kaggle-tpu", "kaggle-cpu", "lightning", "colab", "local")
_NEEDS_WATCH = "its sessions end with the tick that starts them; use `regdial relay tick --watch`"


class _Local(Platform):
    """This machine, on which a session is a child process of the tick."""

    name = "local"
    jobs = ("prepare", "train")
    device = "auto"
    limit_seconds = math.inf
    grace_seconds = 60.0

    def __init__(self, watching: bool) -> None:
        self._watching = watching
        self._children: dict[str, subprocess.Popen] = {}

    def obstacle(self) -> str | None:
        return None if self._watching else f"{_NEEDS_WATCH}, or `regdial relay work`"

    def launch(self, store: str, state: State, session: str, seconds: float) -> None:
        for child in self._children.values():
            child.poll()  # reap the earlier ones
        command = [sys.executable, "-P", "-m", "regdial", "relay", "work", f"--store={store}", f"--session={session}"]
        self._children[session] = subprocess.Popen([*command, f"--seconds={seconds}"])

    def ended(self, state: State, session: str) -> str | None:
        if session not in self._children:
            return "the tick that started it is gone"
        code = self._children[session].poll()
        return None if code is None else f"exit code {code}"


class _Colab(Platform):
    """Driven through the `colab` command, which stays attached for the whole session."""

    name = "colab"
    limit_seconds = 4 * 3600.0
    weekly_hours = 8.0
    packed = True
    caution = (
        "Colab's free tier bars remote control and distributed workers, and no tier allows extra accounts; "
        "use it only on a plan whose terms allow this. The Hub token is copied to each Colab machine."
    )

    def __init__(self, watching: bool) -> None:
        self._watching = watching
        self._threads: dict[str, threading.Thread] = {}

    def check(self) -> None:
        token_to_copy()
        if not shutil.which("colab"):
            raise Refused("the `colab` command is missing; install google-colab-cli and log in once.")

    def obstacle(self) -> str | None:
        return None if self._watching else _NEEDS_WATCH

    def _call(self, verb: str, session: str, *args: str, timeout: float = 600) -> bool:
        """Run one `colab` command, and return whether it succeeded in time."""
        command = ["colab", "--auth=adc", verb, "-s", f"regdial-{session}", *args]
        try:
            return subprocess.run(command, stdin=subprocess.DEVNULL, timeout=timeout).returncode == 0
        except subprocess.TimeoutExpired:
            return False

    def _attend(self, store: str, session: str, seconds: float) -> None:
        """Give the new machine the token, run the session on it, and stop it whatever happens."""
        try:
            with tempfile.TemporaryDirectory() as scratch:
                token = Path(scratch, TOKEN_FILE)
                notebook = Path(scratch, SESSION_NOTEBOOK)
                write_text(token, token_to_copy())  # as a file: `--env` would put it in the client's history
                write_text(notebook, pack_session(store, self.name, session, seconds))
                if self._call("upload", session, str(token), f"/content/{TOKEN_FILE}"):
                    limit = seconds + 600  # the default is 30 s
                    self._call("exec", session, "-f", str(notebook), "--timeout", f"{limit:.0f}", timeout=limit)
        finally:
            if not self._call("stop", session):
                notice(f"Stop the Colab machine by hand: colab stop -s regdial-{session}")

    def launch(self, store: str, state: State, session: str, seconds: float) -> None:
        self.check()
        if not self._call("new", session, "--gpu", "T4"):
            raise Busy("Colab gave no T4")
        self._threads[session] = threading.Thread(target=self._attend, args=(store, session, seconds))
        self._threads[session].start()

    def ended(self, state: State, session: str) -> str | None:
        running = session in self._threads and self._threads[session].is_alive()
        return None if running else "`colab exec` ended"  # its exit code says nothing of the cells


class _Lightning(Platform):
    """A job takes only a shell command, so it fetches the packed session from the store."""

    name = "lightning"
    limit_seconds = 4 * 3600.0
    weekly_hours = 6.0
    packed = True
    caution = "Lightning jobs spend credits, and get the Hub token in their environment."
    _IMAGE = "pytorch/pytorch:2.8.0-cuda12.6-cudnn9-runtime"
    _FETCH = (
        "import hashlib, sys, zipfile, huggingface_hub as hub; file = hub.hf_hub_download(*sys.argv[1:3]); "
        "assert hashlib.sha256(open(file, 'rb').read()).hexdigest() == sys.argv[3]; zipfile.ZipFile(file).extractall()"
    )

    def _sdk(self) -> Any:
        needed = ("LIGHTNING_USER_ID", "LIGHTNING_API_KEY", "LIGHTNING_TEAMSPACE")
        if not all(map(os.environ.get, needed)):  # without them the client opens a browser and waits
            raise Refused(f"Lightning needs {', '.join(needed)} (as OWNER/NAME); set them.")
        os.environ.setdefault("LIGHTNING_DISABLE_VERSION_CHECK", "1")
        try:
            import lightning_sdk
        except ImportError:
            raise Refused("the Lightning client is missing; run `pip install lightning-sdk`.") from None
        return lightning_sdk

    def check(self) -> None:
        token_to_copy()
        self._sdk()

    def launch(self, store: str, state: State, session: str, seconds: float) -> None:
        sdk = self._sdk()
        packed = state["assets"][SESSION_NOTEBOOK]
        token = token_to_copy()
        parameters = ["-r", "PLATFORM", self.name, "-r", "SESSION", session, "-p", "SECONDS", f"{seconds:.0f}"]
        install = ["python", "-m", "pip", "install", "--quiet", "huggingface_hub", "papermill", "ipykernel"]
        fetch = ["python", "-c", self._FETCH, store.removeprefix("hf:"), packed["path"], packed["sha256"]]
        papermill = ["python", "-m", "papermill", "--log-output", *parameters, SESSION_NOTEBOOK, "executed.ipynb"]
        time_limit = ["timeout", f"{seconds + 600:.0f}"]  # the job's own max_runtime is a reservation, not a limit
        steps = (install, fetch, time_limit + papermill)
        try:
            sdk.Job.run(
                name=f"regdial-{session}",
                machine=sdk.Machine.T4,
                image=self._IMAGE,
                command=" && ".join(map(shlex.join, steps)),
                teamspace=os.environ["LIGHTNING_TEAMSPACE"],
                env={"HF_TOKEN": token},
            )
        except Exception as error:  # its text may quote the request, token and all
            raise Unavailable(f"Lightning raised {type(error).__name__}; check the teamspace's credits.") from None

    def ended(self, state: State, session: str) -> str | None:
        sdk = self._sdk()
        try:
            status = sdk.Job(f"regdial-{session}", teamspace=os.environ["LIGHTNING_TEAMSPACE"]).status.name
        except ValueError:
            return "Lightning has no such job; check the teamspace and its credits"
        except Exception as error:
            notice(f"Lightning raised {type(error).__name__} when asked about a job; the next tick asks again.")
            return None
        return status if status in ("Stopped", "Completed", "Failed") else None


def open_platform(name: str, watching: bool = False) -> Platform:
    """The platform called `name`. `watching` says that this process stays, so that sessions may run attached to it."""
    if name not in PLATFORMS:
        raise UserError(f"'{name}' is not a platform; choose from {', '.join(PLATFORMS)}.")
    if name.startswith("kaggle-"):
        return Kaggle(name)
    if name == "lightning":
        return _Lightning()
    if name == "colab":
        return _Colab(watching)
    return _Local(watching)
