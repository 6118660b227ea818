"""Rehearse a relayed `30m` run from notebook 01 to the export, and compare its weights with an undisturbed run's.

The source list, the model and every client are the real ones. The Hub is a loopback stand-in that serves each source in
its own format, filled with splices of the package's sample. Shards are made tiny, so that they take two commits.
"""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from fake_datasets import DatasetHub
from fake_services import REPO, call
from relay_machines import begin, holds, machine, publish_sources, session

from regdial.files import sha256, write_json, write_text
from regdial.runs.folder import Run, software

SMALLER = {"documents": 8000, "held_out": 0.02, "steps": 4, "warmup_steps": 1, "batch": 1, "compile": "off"}
SMALLER |= {"requests": 10, "sweep_samples": 2, "grid": 2, "judge": "", "workers": 2}
KILLS = {
    "among 01's parts": holds("work/01/"),
    "after 02": lambda state: "02" in state["stages"],
    "among 04's lots": holds("work/04/"),
    "between the commits of the shards": holds("sent/shards/"),
}


def new_machine(folder: Path, hub: DatasetHub) -> dict[str, str]:
    env = machine(folder, hub)
    start = "import regdial.tokens.shards; regdial.tokens.shards.SHARD_TOKENS = 1500"
    write_text(folder / "home/.ipython/profile_default/startup/tiny_shards.py", start)
    return env


def main(home: Path, hub: DatasetHub) -> None:
    publish_sources(hub, SMALLER["documents"], shards=2)
    straight = Run.open("30m", home / "straight", overrides=SMALLER)
    call(new_machine(home / "own", hub), "-m", "regdial", "run", "--out", straight.folder, "--only", "06")

    relayed = Run.draft("30m", home / "unused", overrides=SMALLER | {"checkpoint_seconds": 0, "lease_seconds": 60})
    begin(hub, home / "user", json.dumps(relayed.request), drop_every=40)
    for number, (moment, killed_when) in enumerate(KILLS.items()):
        print(session(hub, new_machine(home / f"killed{number}", hub), killed_when=killed_when), f"Killed {moment}.")
    print(session(hub, new_machine(home / "trainer", hub)))
    print(session(hub, new_machine(home / "exporter", hub), "kaggle-cpu"))
    call(new_machine(home / "home", hub), "-m", "regdial", "relay", "fetch", "--store", REPO, "--out", home / "fetched")

    weights = [sha256(home / name / "model/model.safetensors") for name in ("straight", "fetched")]
    result = {"same_weights": len(set(weights)) == 1, "exported": Run.open(out=home / "fetched").done("08")}
    result |= {"kills": list(KILLS), "requests": len(hub.requests), "dropped": hub.dropped, "settings": SMALLER}
    result["shards"] = sum(name.endswith(".bin") for name in hub.state["files"])
    print(json.dumps(result, indent=1))
    write_json(Path("outputs/reference/results/rehearsal.json"), result | {"made_by": software()})
    sys.exit(not (result["same_weights"] and result["exported"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, closing(DatasetHub()) as loopback:
        main(Path(scratch), loopback)
