"""Small real parts for the relay's tests."""

import multiprocessing.util
import sys
import tarfile
import tempfile
from pathlib import Path

from regdial.cli import main
from regdial.files import sha256
from regdial.relay.bundles import temporary_bundle
from regdial.relay.lease import Lease
from regdial.relay.state import Relay, new_state
from regdial.runs.folder import Run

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
        with temporary_bundle("abc123", f"step_{step}", Path(folder), [weights], lease.relay.nonce()) as (blob, zipped):
            return lease.publish({"blob": blob, **facts}, zipped, plateau)


def released(name, folder, model="llama"):
    """Unpack one of the tiny folders that b66a563 stored, such as `stopped` or `finished`."""
    with tarfile.open(Path(__file__).parents[1] / f"released/stored/b66a563/{model}.tar.xz") as archive:
        archive.extractall(folder, [one for one in archive if one.name.startswith(f"{model}/{name}/")], filter="data")
    return folder / model / name


def prepared(folder, **overrides):
    """A tiny run with notebooks 01 to 04 done. The stored one spares us running them."""
    run = Run.open(out=released("stopped", folder))
    run.stamps.seal()  # or other settings would have today's release prepare the text again
    return Run.open(out=run.folder, overrides={"compile": "off"} | overrides)


def _command(words, scratch):
    import torch

    torch.set_num_threads(1)
    tempfile.tempdir = scratch
    sys.exit(main(words))


multiprocessing.util.get_temp_dir()  # for the fork server's socket; a test's own folder would make its path too long


def forked(*words):
    """Start a command in a process that can be killed. All are forked from one that has loaded torch."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["regdial.training.loop", "torch._dynamo"])
    process = context.Process(target=_command, args=(list(map(str, words)), tempfile.tempdir), daemon=True)
    process.start()
    return process


def last_weights(folder):
    return sha256(max(folder.glob("checkpoints/step_*")) / "weights.safetensors")
