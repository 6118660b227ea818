"""Rows read per second of CPU time in each format, and the size of the lists that need no Hub."""

import csv
import gzip
import json
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import polars as pl

from regdial.corpus.sources import parts
from regdial.errors import UserError, notice
from regdial.files import write_json
from regdial.reading.readers import read
from regdial.runs.folder import Run, software

ROWS = 200_000


def write_formats(folder: Path) -> None:
    sample = [row.text for part in parts(Run.open("smoke", folder / "run")) for row in part.rows()]
    records = [{"id": n, "text": text} for n, text in enumerate(islice(cycle(sample), ROWS))]
    lines = "".join(json.dumps(record) + "\n" for record in records).encode()
    (folder / "rows.txt").write_text("\n".join(record["text"] for record in records), encoding="utf-8")
    (folder / "rows.jsonl").write_bytes(lines)
    (folder / "rows.jsonl.gz").write_bytes(gzip.compress(lines))
    (folder / "rows.json").write_text(json.dumps(records), encoding="utf-8")
    pl.DataFrame(records).write_parquet(folder / "rows.parquet")
    with (folder / "rows.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "text"), *(record.values() for record in records)])


def measure_rate(path: Path) -> int:
    start = time.process_time()
    count = sum(row.problem is None for row in read(path))
    assert count == ROWS, f"{path.name} gave {count} rows"
    return round(count / (time.process_time() - start))


def measure_sizes(run: Run) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    for part in parts(run):
        lengths = [len(row.text) for row in part.rows()]
        total = found.setdefault(part.source.name, {"documents": 0, "characters": 0})
        total["documents"] += len(lengths)
        total["characters"] += sum(lengths)
    return found


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_formats(folder)
        result: dict = {
            "rows_per_cpu_second": {path.name: measure_rate(path) for path in sorted(folder.glob("rows.*"))}
        }
        for profile in ("smoke", "quick", "reference"):
            try:
                result[profile] = measure_sizes(Run.open(profile, folder / profile))
            except UserError as error:
                notice(f"{profile} is left out: {error}")
    for title, figures in result.items():
        print(title, *(f"  {name:<24}{value}" for name, value in figures.items()), sep="\n")
    write_json(Path("outputs/reference/results/readers.json"), result | software())


if __name__ == "__main__":
    main()
