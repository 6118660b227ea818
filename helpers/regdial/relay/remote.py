"""What a packed notebook calls on the machine it lands on."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

from regdial.errors import UserError
from regdial.files import read_json
from regdial.places import ATTACHED
from regdial.redaction import redact
from regdial.relay.address import open_store
from regdial.relay.bundles import is_occupied, receive, restore
from regdial.relay.packing import PACKAGE, TOKEN_FILE, data_digest
from regdial.relay.state import Relay
from regdial.settings.tracks import STAGES

_HOME = PACKAGE.parent  # into which the package was unpacked


def _find_token() -> str:
    """The Hub token from wherever this platform keeps it; empty if there is none."""
    with suppress(Exception):  # secrets reach a notebook run by hand, but usually not a pushed one
        from kaggle_secrets import UserSecretsClient

        return UserSecretsClient().get_secret("HF_TOKEN")
    if files := [*Path().glob(TOKEN_FILE), *ATTACHED.rglob(TOKEN_FILE)]:  # Colab's upload, Kaggle's mounts
        return files[0].read_text(encoding="utf-8").strip()
    with suppress(Exception):
        from google.colab import userdata

        return userdata.get("HF_TOKEN")
    return ""


def pass_on_to_children(home: str | Path) -> None:
    """Let child processes import the package that was unpacked in `home`."""
    folders = [str(home), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def connect(store: str, packed_data_digest: str) -> Relay:
    """Find the Hub token, open the store, and complete the unpacked package from it."""
    if token := os.environ.get("HF_TOKEN") or _find_token():
        os.environ["HF_TOKEN"] = token
    pass_on_to_children(_HOME)
    relay = Relay(open_store(store))
    receive(relay, relay.read()["assets"]["data"], _HOME)
    if data_digest() != packed_data_digest:
        raise UserError("this notebook was packed by another release than the store's; run `regdial relay pack` again.")
    return relay


def run_session(relay: Relay, platform: str, session: str, seconds: float, began: float) -> None:
    """Run `regdial relay work` as a child of this kernel, with what is left of `seconds` since `began`."""
    command = [sys.executable, "-P", "-m", "regdial", "relay", "work", f"--store={relay.store.name}"]
    command += [f"--platform={platform}", f"--session={session}"]
    if seconds:
        seconds_left = seconds - (time.monotonic() - began)
        command.append(f"--seconds={max(1, seconds_left)}")
    line = ""
    with Popen(command, stdout=PIPE, stderr=STDOUT, encoding="utf-8", errors="replace") as child:
        for line in map(redact, child.stdout or ()):
            print(line, end="", flush=True)
    if child.returncode:
        raise UserError(f"the session failed with exit code {child.returncode}: {line}")


def copy_run(relay: Relay, stage: str) -> str:
    """Copy the stored run to `./run`, with all that notebook `stage` reads, and return that folder."""
    from regdial.series.runner import run_stages_before

    state = relay.read()
    folder = Path("run")
    copied_before = (folder / "run.json").is_file() and read_json(folder / "run.json") == state["request"]
    if is_occupied(folder) and not copied_before:
        raise UserError(f"{folder.resolve()} holds other files; move it away, and run this cell again.")
    run = restore(relay, state, folder, shards="shards" in STAGES[stage].reads)
    if stage in run.stages:  # otherwise the notebook itself says that it has no part in this run
        run_stages_before(run, stage)
    return str(run.folder)
