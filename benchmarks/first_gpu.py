"""The first ten minutes on a GPU: the machine's checks, the CUDA tests, and a short form of notebook 14's race.

    regdial run --only 04                                # on any machine
    python benchmarks/first_gpu.py outputs/quick         # on the GPU; writes outputs/quick/results/first_gpu.json

Each part has a process and a time limit of its own, and the file is written again after each, so a part that hangs or
crashes costs no other's result. The race needs transformers, and the tests need pytest and all of regdial's packages.
"""

import argparse
import json
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from regdial.files import write_json
from regdial.llama.config import Shape
from regdial.runs.folder import Run
from regdial.tokens.loader import Loader
from regdial.tokens.tokenizer import Tokenizer
from regdial.training import devices
from regdial.training.learner import Learner
from regdial.training.plan import make_plan
from regdial.training.warm_start import token_vectors

CUDA_TESTS = Path(__file__).parents[1] / "tests/training/test_devices.py"
CHECKS = ["-m", "regdial", "check", "--json"]
TESTS = ["-m", "pytest", "-q", "--tb=short", "--noconftest", str(CUDA_TESTS)]  # pyproject.toml adds tests/support
PEER_SECONDS = 60
MODEL = {"width": 256, "layers": 6, "ffn": 704, "scaled_rate": 0, "compile": "off"}
PEER = {"batch": 8, "learning_rate": 1.5e-3, "steps": 4067, "warmup_steps": 150, "decay_share": 936 / 4067}
OURS = {"batch": 16, "scaled_rate": 0.015, "decay_share": 0.6, "optimizer": "muon"}
OUR_SHARE = 0.34  # of the peer's time, over which our schedule is laid out


def short_race(run: Run) -> dict[str, Any]:
    from regdial.evaluation.race import Peer, race

    tokenizer = Tokenizer.load(run / "tokenizer.json")
    settings = replace(run.settings, **MODEL)
    shape = Shape.of(settings, tokenizer.size)
    device = devices.choose(settings)
    our_settings = replace(settings, **OURS)
    our_loader = Loader(run / "shards", tokenizer)

    def build_peer() -> Peer:
        return Peer(shape, device.torch, device.precision, "sdpa")

    def build_ours() -> Learner:
        learner = Learner(shape, our_settings, make_plan(shape, our_settings, device))
        learner.warm_start(token_vectors(our_loader, "ramp", shape, our_settings.seed))
        return learner

    build_peer()  # so that importing transformers and opening the device are not on its clock
    peer_curve = race(build_peer, Loader(run / "shards", tokenizer), replace(settings, **PEER), PEER_SECONDS)
    line = min(peer_curve, key=lambda point: point["loss"])
    our_curve = race(build_ours, our_loader, our_settings, OUR_SHARE * PEER_SECONDS, line["loss"], PEER_SECONDS)
    crossed = our_curve[-1]["loss"] <= line["loss"]
    return {
        "hardware": f"{device.name}, {device.precision}",
        "time_to_loss": line["seconds"] / our_curve[-1]["seconds"] if crossed else None,
        "peer": peer_curve,
        "ours": our_curve,
    }


def run_part(arguments: list[str], limit_seconds: int, log: Path) -> dict[str, Any]:
    """Run Python with these arguments. The exit code is None if it ran out of time."""
    started = time.monotonic()
    with log.open("wb") as output:
        try:
            done = subprocess.run([sys.executable, *arguments], stdout=output, stderr=output, timeout=limit_seconds)
            exit_code = done.returncode
        except subprocess.TimeoutExpired:
            exit_code = None
    lines = log.read_text(encoding="utf-8", errors="replace").splitlines()
    log.unlink()
    return {
        "exit_code": exit_code,
        "seconds": round(time.monotonic() - started),
        "results": [json.loads(line) for line in lines if line.startswith('{"')],
        "output": [line for line in lines if not line.startswith('{"')][-100:],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a run whose notebook 04 is done")
    parser.add_argument("--race-only", action="store_true", help=argparse.SUPPRESS)  # the race's own process
    args = parser.parse_args()
    if not (args.folder / "shards/manifest.json").is_file():
        parser.error(f"{args.folder} has no shards; prepare them with `regdial run --only 04`.")
    if args.race_only:
        print(json.dumps(short_race(Run.open(out=args.folder))))
        return 0

    parts = {  # the arguments of each, and its limit in seconds
        "checks": (CHECKS, 300),
        "tests": (TESTS, 120),
        "race": ([__file__, str(args.folder), "--race-only"], 170),
    }
    result_file = args.folder / "results/first_gpu.json"
    results = {}
    for name, (arguments, limit_seconds) in parts.items():
        results[name] = run_part(arguments, limit_seconds, args.folder / f".{name}.log")
        write_json(result_file, results)
        verdict = "passed" if results[name]["exit_code"] == 0 else "FAILED"
        print(f"{name}: {verdict} in {results[name]['seconds']} s", flush=True)
    print(f"The results are in {result_file}.")
    return 0 if all(part["exit_code"] == 0 for part in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
