"""The environment of `make kaggle-image`, and the fewest packages that a prepared run trains with."""

import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
from installs import modules_outside

from regdial.runs.folder import Run

ROOT = Path(__file__).parents[2]
IMAGE = ROOT / ".venv-kaggle/bin/python"
TRAIN_WITHOUT = """
import sys

for module in sys.argv[2:]:
    sys.modules.setdefault(module, None)  # so that importing it fails

from regdial.cli import main

sys.exit(main(["train", sys.argv[1]]))
"""


@pytest.mark.parametrize(("steps", "also"), [(0, []), (1, ["polars", "emoji", "ftfy"])])
def test_a_prepared_run_trains_with_only_the_packages_that_the_manual_names(smoke, tmp_path, steps, also):
    run = Run.open(out=shutil.copytree(smoke, tmp_path / "run"), overrides={"steps": 20, "reinforce_steps": steps})
    for trained in ("model", "checkpoints"):
        shutil.rmtree(run / trained)
    absent = modules_outside(["torch", "numpy", "safetensors", "tokenizers", *also])
    assert {"pooch", "psutil", "transformers"} <= set(absent)
    done = subprocess.run([sys.executable, "-c", TRAIN_WITHOUT, run.folder, *absent], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (run / "model/model.safetensors").is_file()


if Path(sys.executable) == IMAGE:

    @pytest.mark.kaggle_image
    def test_installing_regdial_replaced_none_of_the_images_versions():
        lines = (ROOT / "kaggle-image.txt").read_text(encoding="utf-8").splitlines()
        pinned = dict(line.split("==") for line in lines if not line.startswith("#"))
        assert {name: metadata.version(name) for name in pinned} == pinned
        assert metadata.version("torch").startswith("2.10.")
        assert metadata.version("ftfy")  # which the image lacks
