"""Whether one learning rate is best at three widths, under the scaled recipe and under plain Muon.

    regdial run --profile reference --only 04 --out outputs/rates \
        --set sources=reference optimizer=muon scaled_rate=0 \
        vocab_size=1024 documents=60000 rewrite_share=0 max_repeats=1
    python benchmarks/rate_transfer.py outputs/rates

Every trial reads the same windows once, and is scored on training windows that it has not reached. Finished trials are
kept in the result, so a stopped benchmark goes on.
"""

import argparse
from itertools import product
from pathlib import Path

from race_tuning import trial

from regdial.files import read_json, write_json
from regdial.runs.folder import Run, software

RESULT = Path("outputs/reference/results/rate_transfer.json")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--tokens", type=float, default=4e5)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--widths", type=int, nargs="+", default=[32, 96, 256])
    parser.add_argument("--scaled", type=float, nargs="*", default=[0.02, 0.04, 0.08], help="values of scaled_rate")
    parser.add_argument("--plain", type=float, nargs="*", default=[0.004, 0.008, 0.016, 0.032], help="learning_rate")
    parser.add_argument("--out", type=Path, default=RESULT)
    args = parser.parse_args()
    run = Run.open(out=args.folder)
    trials = read_json(args.out)["trials"] if args.out.exists() else []
    rates = [("scaled_rate", rate) for rate in args.scaled] + [("learning_rate", rate) for rate in args.plain]
    for width, (setting, rate) in product(args.widths, rates):
        asked = {"tokens": args.tokens, "layers": args.layers, "width": width, "setting": setting, "rate": rate}
        if not any(asked.items() <= done.items() for done in trials):
            shape = {"layers": args.layers, "width": width, "heads": width // 16, "kv_heads": width // 32}
            changes = shape | {"ffn": width * 11 // 4, "batch": 8, "warm_start": False, setting: rate}
            trials.append(asked | {"loss": trial(run, "ours", args.tokens, changes)})
            write_json(args.out, {"trials": trials, "made_by": software()})
            print(trials[-1], flush=True)
