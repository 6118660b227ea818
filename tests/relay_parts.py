"""Small real parts for the relay's tests."""

import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from helpers.files import sha256
from helpers.relay.bundles import bundled
from helpers.relay.lease import Lease
from helpers.relay.state import Relay, new_state

ONE_THREAD = {"OMP_NUM_THREADS": "1"}  # the number of threads changes the rounding


class Clock:
    def __init__(self, now=1_800_000_000.0):
        self.now, self.slept = now, []

    def sleep(self, seconds):
        self.now += seconds
        self.slept.append(seconds)

    def relay(self, store):
        return Relay(store, lambda: self.now, self.sleep)


def begin(relay, platforms=("local",), **overrides):
    """A run that is ready to train, without its files."""
    first = new_state("abc123", {"profile": "smoke", "data": [], "column": "", "overrides": overrides, "terms": None})
    first.update(stages=["01", "02", "03", "04"], platforms=dict.fromkeys(platforms))
    relay.store.create()
    return relay.update(lambda state: None, first=first)


def holder(relay, platform="local", session=""):
    lease = Lease(relay, 1800, platform, session)
    lease.claim(["train"])
    return lease


def publish(lease, step, plateau=False, size=2000):
    """Publish a checkpoint whose bytes depend on its step alone, as a bit-exact run's do."""
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder, "weights.safetensors")
        weights.write_bytes((b"%08d" % step) * (size // 8))
        facts = {"step": step, "tokens_seen": 1024 * step, "total_steps": 240, "tokens_per_second": 1024.0}
        facts |= {"decay_start": None, "rollbacks": 0, "loss": 5 / step, "weights_sha256": sha256(weights)}
        with bundled("abc123", f"step_{step}", Path(folder), [weights], lease.relay.nonce()) as (blob, zipped):
            return lease.publish({"blob": blob, **facts}, zipped, plateau)


def _python(*args):
    subprocess.run([sys.executable, *map(str, args)], env=os.environ | ONE_THREAD, check=True, capture_output=True)


@cache
def _prepared(root):
    _python("-m", "helpers", "run", "--profile", "smoke", "--out", root / "relay-prepared", "--only", "04")
    return root / "relay-prepared"


def prepared(tmp_path_factory):
    """A copy of the smoke run with notebooks 01 to 04 done."""
    return shutil.copytree(
        _prepared(tmp_path_factory.getbasetemp()), tmp_path_factory.mktemp("run"), dirs_exist_ok=True
    )


@cache
def _straight(root):
    folder = shutil.copytree(_prepared(root), root / "relay-straight")
    imports = "import sys; from helpers.training.loop import train; from helpers.run.folder import Run"
    _python("-c", f"{imports}; train(Run.open(out=sys.argv[1]))", folder)
    return sha256(max(folder.glob("checkpoints/step_*")) / "weights.safetensors")


def straight_weights(tmp_path_factory):
    """The SHA-256 of the smoke run's last weights, trained in one go with no relay."""
    return _straight(tmp_path_factory.getbasetemp())
