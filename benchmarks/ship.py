"""Copy what a run has made into outputs/reference: its export as the shipped model, its results, figures and notebooks.

python benchmarks/ship.py outputs/reference-run
"""

import shutil
import sys
from pathlib import Path

from helpers.files import aside, files_under, write_text
from helpers.models.export import card_at

MOST_BYTES = 15_000_000

run, shipped = Path(sys.argv[1]), Path(__file__).parents[1] / "outputs/reference"
if (run / "export").is_dir():
    if (size := sum(file.stat().st_size for file in files_under(run / "export"))) > MOST_BYTES:
        sys.exit(f"The export has {size:,} bytes, and the shipped model may have {MOST_BYTES:,}.")
    with aside(shipped / "model") as scratch:
        shutil.copytree(run / "export", scratch)
        card = card_at((scratch / "README.md").read_text(encoding="utf-8"), "outputs/reference/model")
        write_text(scratch / "README.md", card)
for name in ("results", "figures", "notebooks"):
    shutil.copytree(run / name, shipped / name, dirs_exist_ok=True)
