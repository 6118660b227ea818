"""What a packed notebook calls on the machine it lands on. This module needs only the standard library to import."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib import invalidate_caches, metadata
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import UserError

if TYPE_CHECKING:
    from .state import Relay

TOKEN_FILE = "regdial-hub-token.txt"
_HOME = Path(__file__).parents[2]
_KEPT = ("torch", "torch_xla", "huggingface_hub", "transformers", "numpy")


def _version(name: str) -> str | None:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return None


def _lacking(line: str) -> bool:
    """Absent, or too old and not one of those that stay as the image has them."""
    from packaging.requirements import Requirement  # comes with the kernel

    wanted = Requirement(line)
    version, kept = _version(wanted.name), wanted.name.replace("-", "_") in _KEPT
    return version is None or not (kept or wanted.specifier.contains(version, prereleases=True))


def _install_missing(requirements: Sequence[str]) -> None:
    if missing := [line for line in requirements if _lacking(line)]:
        with tempfile.TemporaryDirectory() as scratch:
            pins = Path(scratch, "constraints.txt")
            pins.write_text(
                "".join(f"{name}=={_version(name)}\n" for name in _KEPT if _version(name)), encoding="utf-8"
            )
            subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "-c", pins, *missing], check=True)
        invalidate_caches()


def _find_token() -> str:
    with suppress(Exception):  # secrets reach a notebook run by hand, but usually not a pushed one
        from kaggle_secrets import UserSecretsClient

        return UserSecretsClient().get_secret("HF_TOKEN")
    for file in (*Path().glob(TOKEN_FILE), *Path("../input").rglob(TOKEN_FILE)):  # Colab's upload, Kaggle's mounts
        return file.read_text(encoding="utf-8").strip()
    with suppress(Exception):
        from google.colab import userdata

        return userdata.get("HF_TOKEN")
    return ""


def arrive(store: str, requirements: Sequence[str]) -> Relay:
    """Install what the image lacks, find the Hub token, and complete the unpacked package from the store."""
    _install_missing(requirements)
    if not os.environ.get("HF_TOKEN") and (token := _find_token()):
        os.environ["HF_TOKEN"] = token
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(_HOME), os.environ.get("PYTHONPATH"))))

    from .bundles import receive
    from .state import Relay
    from .stores import open_store

    relay = Relay(open_store(store))
    receive(relay, relay.read()["assets"]["data"], _HOME)
    return relay


def run_session(relay: Relay, platform: str, session: str, seconds: float, began: float) -> None:
    """Run `regdial relay work` as a child of this kernel, with what is left of `seconds` since `began`."""
    command = [sys.executable, "-P", "-m", "regdial", "relay", "work", f"--store={relay.store.name}"]
    command += [f"--platform={platform}", f"--session={session}"]
    if seconds:
        command.append(f"--seconds={max(1, seconds - (time.monotonic() - began))}")
    line = ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8") as child:
        for line in child.stdout or ():
            print(line, end="", flush=True)
    if child.returncode:
        raise UserError(f"the session failed with exit code {child.returncode}: {line}")


def copy_run(relay: Relay, stage: str) -> str:
    """Copy the stored run to `./run`, with all that notebook `stage` reads, and return that folder."""
    from ..run.folder import STAGES
    from ..run.series import run_series
    from .bundles import restore

    run = restore(relay, relay.read(), Path("run"), shards="shards" in STAGES[stage].reads)
    for path in STAGES[stage].reads:
        while first := run.lacks(path):
            run_series(run, [first])
    return str(run.folder)
