"""Notebook 14's race by itself: both sides compiled, in one sitting. It takes about eight minutes on two idle cores.

    regdial run --profile reference --only 04
    python benchmarks/race.py outputs/reference-run

It prints one line of JSON.
"""

import argparse
import json
import sys
from dataclasses import asdict, replace
from pathlib import Path

from regdial.evaluation.race import ENTRIES, MODEL, race, race_rows
from regdial.runs.folder import Run
from regdial.tokens.loader import Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a run whose notebook 04 is done")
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
    return 0


if __name__ == "__main__":
    sys.exit(main())
