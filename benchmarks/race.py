"""Notebook 14's race by itself: both sides compiled, in one sitting. It takes under nine minutes on two idle cores.

    regdial run --profile reference --only 04 --out outputs/race \\
        --set sources=reference documents=240000 held_out=0.02 vocab_size=8192 max_repeats=2 rewrite_share=1.2
    python benchmarks/race.py outputs/race --store

It prints one line of JSON. `--store` replaces the race in the shipped results, and redraws their figure.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from regdial.evaluation.race import ENTRIES, MODEL, race, race_rows
from regdial.files import read_json, write_json, write_text
from regdial.runs.folder import Run, software
from regdial.tokens.loader import Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices

REFERENCE = Path(__file__).parents[1] / "outputs/reference"


def store(result: dict[str, Any]) -> None:
    from regdial.display import figures  # a borrowed GPU may lack its packages

    details = read_json(REFERENCE / "results/speed_details.json")
    kept = [row for row in details["rows"] if not row["name"].startswith(("step_compiled", "time_to_loss"))]
    rows = kept + result["rows"]
    write_json(REFERENCE / "results/speed_details.json", details | result | {"rows": rows, "raced_by": software()})
    write_text(REFERENCE / "results/speed.json", json.dumps(rows, indent=1) + "\n")
    figures.draw(REFERENCE, "speed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a run whose notebook 04 is done")
    parser.add_argument("--store", action="store_true")
    args = parser.parse_args()
    run = Run.open(out=args.folder)
    tokenizer = Tokenizer.load(run / "tokenizer.json")
    device = devices.choose(run.settings)
    entries = ENTRIES[device.torch.type]
    raced = race(Loader(run / "shards", tokenizer), replace(run.settings, **MODEL), tokenizer.size, entries)
    result = {"rows": race_rows([raced], device.description), "races": [raced], "recipes": asdict(entries)}
    print(json.dumps(result))
    if not raced["crossed"]:
        print("We never reached the peer's loss; tune the entries with benchmarks/race_tuning.py.", file=sys.stderr)
        return 1
    if args.store:
        store(result)
    return 0


if __name__ == "__main__":
    sys.exit(main())
