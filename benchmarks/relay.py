"""The relay's figures: the simulation, waiting on a slow store, stored bytes, the tick's time and the packed size.

The simulation runs the real lease and tick on a store in memory. Any store call may bring a kill, a pause of up to four
leases, or an error, even after taking effect. Clocks are off by up to 1.2 leases, and ticks and sessions are doubled. A
schedule fails if a stale holder publishes, progress or a needed file is lost, a foreign file is touched, two sessions
queue, or the run never finishes.
"""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from statistics import median
from unittest.mock import patch

from regdial.files import write_json
from regdial.places import notebook_path
from regdial.relay import actions
from regdial.relay.packing import pack_notebook
from regdial.relay.platforms import open_platform
from regdial.relay.session import work
from regdial.relay.state import Relay
from regdial.relay.stores import FolderStore
from regdial.runs.folder import Run, software
from regdial.training import loop

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests/support"))

from fake_services import REPO, FakeHub, FakeKaggle, call, client_environment  # noqa: E402
from relay_simulation import Unfenced, simulate  # noqa: E402

SCHEDULES = 10_000
MUTANT_SCHEDULES = 300
UPLOAD_SECONDS = 8
CHECKPOINT_BYTES = 100_000
ON_THE_HUB = f"""
import sys
sys.path.append({str(ROOT / "tests/support")!r})
from relay_parts import Relay, begin, holder, publish
from regdial.relay.platforms import open_platform
from regdial.relay.address import open_store

relay = Relay(open_store({REPO!r}))
open_platform("kaggle-cpu").set_up(relay, begin(relay, ["kaggle-gpu"]))
lease = holder(relay)
for step in range(1, 201):
    publish(lease, step, plateau=step == 50, size={CHECKPOINT_BYTES})
lease.release("out of time")
"""


def simulation() -> dict:
    """Run the seeded schedules, and count how many of them catch a lease without its fence."""
    seen = Counter()
    caught = Counter()
    began = time.process_time()
    for seed in range(SCHEDULES):
        seen.update(simulate(seed))
    seconds = time.process_time() - began
    for seed in range(MUTANT_SCHEDULES):
        try:
            simulate(seed, Unfenced)
        except AssertionError as error:
            caught[str(error)] += 1
    faults = {kind: sum(n for name, n in seen.items() if str(name).startswith(kind)) for kind in ("kill", "error")}
    faults |= {kind: seen[kind] for kind in ("error: landed commit", "pause", "skew", "duplicate")}
    return {"passed": SCHEDULES, "cpu_seconds": seconds, **faults, f"unfenced, of {MUTANT_SCHEDULES}": dict(caught)}


def slow_store(folder: Path) -> dict:
    """The training thread's time in saves, local writing included, while an upload outlasts the interval."""
    relay = Relay(FolderStore(folder / "store"))
    waits = []
    save = loop._Training.save
    relay.store.create()
    actions.start(relay, Run.open("smoke", folder / "run", overrides={"steps": 1000, "compile": "off"}))
    upload = relay.store.upload

    def slow_upload(path: str, file: Path) -> None:
        if "step_" in path:
            time.sleep(UPLOAD_SECONDS)
        upload(path, file)

    def timed_save(*args: object) -> None:
        began = time.perf_counter()
        save(*args)
        waits.append(time.perf_counter() - began)

    with patch.object(relay.store, "upload", slow_upload), patch.object(loop._Training, "save", timed_save):
        work(relay, open_platform("local"))
    stepping = actions.fetch(relay, folder / "fetched").result("training")["seconds"]
    return {
        "checkpoints": len(waits),
        "seconds": stepping,
        "waiting_percent": 100 * sum(waits) / (stepping + sum(waits)),
    }


def on_the_fakes(folder: Path) -> dict:
    """The most that the Hub stores over 200 checkpoints, and the time of a tick that dispatches."""
    with closing(FakeHub()) as hub, closing(FakeKaggle(folder)) as kaggle:
        env = client_environment(folder, hub, kaggle)
        sizes = []
        answer = hub.answer

        def answer_and_weigh(*request: object) -> object:
            reply = answer(*request)
            sizes.append(hub.stored_bytes)
            return reply

        hub.answer = answer_and_weigh
        call(env, "-c", ON_THE_HUB)
        idle = hub.tree
        seconds = []
        for _ in range(5):
            hub.commit(idle)
            began = time.perf_counter()
            assert "Dispatched" in call(env, "-m", "regdial", "relay", "tick", "--store", REPO, cwd=folder).stdout
            seconds.append(time.perf_counter() - began)
    return {
        "most_checkpoints_stored_of_200": max(sizes) / CHECKPOINT_BYTES,
        "dispatching_tick_seconds": median(seconds),
    }


if __name__ == "__main__":
    os.environ["REGDIAL_HEADLESS"] = "1"
    notebooks = notebook_path("any").parent.glob("*.ipynb")
    with tempfile.TemporaryDirectory() as scratch:
        result = {
            "largest_packed_bytes": max(len(pack_notebook(REPO, file.name)[1]) for file in notebooks),
            "fakes": on_the_fakes(Path(scratch)),
            "slow_store": slow_store(Path(scratch)),
            "simulation": simulation(),
        }
    print(json.dumps(result, indent=1))
    made_by = {"command": "python benchmarks/relay.py", **software()}
    write_json(ROOT / "outputs/reference/results/relay_checks.json", result | {"made_by": made_by})
