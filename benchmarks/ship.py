"""Copy what a run has made into outputs/reference: results, figures, notebooks, and the model if its kind ships.

python benchmarks/ship.py outputs/reference-run
"""

import shutil
import sys
import tempfile
from pathlib import Path

from regdial.files import atomic_write, files_under, write_text
from regdial.gru.folder import RELEASED
from regdial.llama.publishing import set_card_location
from regdial.runs.folder import Run

SHIPPED = Path(__file__).parents[1] / "outputs/reference"


def ship_model(source: Path, name: str, most_bytes: int) -> None:
    size = sum(file.stat().st_size for file in files_under(source))
    if size > most_bytes:
        sys.exit(f"{source} has {size:,} bytes, and the shipped one may have {most_bytes:,}.")
    with atomic_write(SHIPPED / name) as scratch:
        shutil.copytree(source, scratch)
        card = set_card_location((scratch / "README.md").read_text(encoding="utf-8"), f"outputs/reference/{name}")
        write_text(scratch / "README.md", card)


run = Run.open(out=sys.argv[1])
prefixes = ("",)  # how the names of the files to copy begin
if run.track.name == "gru":
    prefixes = ("dialogue", "12_")
    with tempfile.TemporaryDirectory() as both:  # talks that were saved with the released model still need it
        shutil.copytree(SHIPPED / "dialogue" / RELEASED, Path(both, "dialogue", RELEASED))
        shutil.copytree(run / "model", Path(both, "dialogue"), dirs_exist_ok=True)
        ship_model(Path(both, "dialogue"), "dialogue", 12_000_000)
elif run.settings.rewriter:
    prefixes = ("15_",)
    with atomic_write(SHIPPED / "rewriter") as scratch:
        shutil.copytree(run / "model", scratch)
elif run.base:
    prefixes = ("pretrained", "replies", "11_")
elif (run / "export").is_dir():
    ship_model(run / "export", "model", 15_000_000)
for folder in ("results", "figures", "notebooks"):
    for file in files_under(run / folder):
        if file.name.startswith(prefixes):
            shutil.copyfile(file, SHIPPED / folder / file.name)
