"""The first minutes on a GPU: the machine's checks, the CUDA tests, the `125m` step and notebook 14's race.

    regdial run --only 04                                # on any machine
    python benchmarks/first_gpu.py outputs/quick         # on the GPU; writes outputs/quick/results/first_gpu.json

Each part has a process and a time limit of its own, and the file is written again after each, so a part that hangs or
crashes costs no other's result. The timings need transformers, and the tests pytest and all of regdial's packages.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from regdial.files import write_json

CUDA_TESTS = Path(__file__).parents[1] / "tests/training/test_devices.py"
LARGE_STEP = str(Path(__file__).with_name("large_step.py"))
RACE = str(Path(__file__).with_name("race.py"))
CHECKS = ["-m", "regdial", "check", "--json"]
TESTS = ["-m", "pytest", "-q", "--tb=short", "--noconftest", str(CUDA_TESTS)]  # pyproject.toml adds tests/support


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
    args = parser.parse_args()
    if not (args.folder / "shards/manifest.json").is_file():
        parser.error(f"{args.folder} has no shards; prepare them with `regdial run --only 04`.")

    parts = {  # the arguments of each, and its limit in seconds
        "checks": (CHECKS, 300),
        "tests": (TESTS, 120),
        "t4_step": ([LARGE_STEP, "t4"], 90),
        "compiled_step": ([LARGE_STEP, "compiled"], 210),
        "race": ([RACE, str(args.folder)], 180),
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
