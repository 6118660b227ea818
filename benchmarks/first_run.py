"""Time the default run in an empty folder, and watch its memory. Writes outputs/reference/results/first_run.json,
and copies the executed notebooks 01 to 09 to outputs/reference/notebooks.

python benchmarks/first_run.py
"""

import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from regdial.files import read_json, write_json
from regdial.runs.folder import software

REFERENCE = Path(__file__).parents[1] / "outputs/reference"

with tempfile.TemporaryDirectory() as folder:
    started = time.monotonic()
    peak = 0
    process = psutil.Popen([sys.executable, "-m", "regdial", "run"], cwd=folder)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.5)
    minutes = (time.monotonic() - started) / 60
    if process.returncode:
        sys.exit(process.returncode)
    shutil.copytree(Path(folder, "outputs/quick/notebooks"), REFERENCE / "notebooks", dirs_exist_ok=True)
    tests = read_json(Path(folder, "outputs/quick/results/evaluation.json"))
    card = read_json(Path(folder, "outputs/quick/results/scorecard.json"))

result = {
    "minutes": minutes,
    "gigabytes": peak / 1e9,
    "rce": tests["generation"]["rce"]["all"],
    "shuffled": tests["generation"]["shuffled"]["all"],
    "steered": card["held_out"]["rows"]["steered"]["rce"]["all"],
    "shuffled_prefix_nats": tests["likelihood"]["cost"]["shuffled"],
    "made_by": {"command": "python benchmarks/first_run.py", **software()},
}
write_json(REFERENCE / "results/first_run.json", result)
print(result)
