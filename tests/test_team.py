"""Two real gloo processes under torchrun."""

import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import tiny
import torch
from safetensors.torch import load_file
from test_training import Steps, weights

from helpers.training import checkpoints
from helpers.training.loop import train

pytestmark = pytest.mark.slow
# Five windows over two ranks, two at a time: the ranks take unequal numbers of passes and of targets.
SETTINGS = {"batch": 5, "micro_batch": 2}


def torchrun(*legs):
    """Each leg is a folder and the number of steps to take in it."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc_per_node=2", __file__]
    return [*command, *(f"{run.folder}={steps}" for run, steps in legs)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    names = ("one", "two", "two_resumed", "two_then_one", "one_then_two")
    runs = {name: tiny.prepared_run(tmp_path_factory.mktemp(name), **SETTINGS) for name in names}
    train(runs["one"])
    train(runs["one_then_two"], Steps(8))
    subprocess.run(torchrun((runs["two"], 99), (runs["two_resumed"], 7), (runs["two_then_one"], 8)), check=True)
    subprocess.run(torchrun((runs["two_resumed"], 99), (runs["one_then_two"], 99)), check=True)
    train(runs["two_then_one"])
    return runs


def test_two_ranks_resume_bit_exactly(runs):
    assert runs["two"].result("training")["plan"]["hardware"].startswith("2 x")
    assert weights(runs["two_resumed"]) == weights(runs["two"])


@pytest.mark.parametrize("name", ["two", "two_then_one", "one_then_two"])
def test_any_mix_of_one_and_two_ranks_ends_where_one_process_does(runs, name):
    ours, alone = runs[name].result("training"), runs["one"].result("training")
    assert ours["epochs"] == alone["epochs"]
    for row, expected in zip(ours["history"], alone["history"], strict=True):
        assert row["train"] == pytest.approx(expected["train"], abs=1e-4)  # fp32 sums in another order
        assert row["validation"] == pytest.approx(expected["validation"], abs=1e-4)
    finals = (load_file(runs[key] / "model/model.safetensors") for key in (name, "one"))
    torch.testing.assert_close(*finals, rtol=0, atol=1e-4)


def test_one_dead_rank_ends_them_all_and_leaves_a_whole_checkpoint(tmp_path):
    run = tiny.prepared_run(tmp_path, steps=10**6, **SETTINGS)
    launcher = psutil.Popen(torchrun((run, 10**6)), stderr=subprocess.DEVNULL)
    try:
        while not checkpoints.listed(run / "checkpoints"):
            assert launcher.poll() is None
            time.sleep(0.1)
        ranks = {child.environ().get("RANK"): child for child in launcher.children()}
        ranks["1"].kill()
        assert launcher.wait(timeout=120) != 0
        assert not ranks["0"].is_running()
    finally:
        if launcher.poll() is None:
            launcher.kill()
    assert checkpoints.damage(checkpoints.listed(run / "checkpoints")[0]) is None


if __name__ == "__main__":
    from helpers.run.folder import Run
    from helpers.training import team

    torch.distributed.broadcast_object_list = None  # it pickles, so any use must fail
    with team.joined() as leading:
        for leg in sys.argv[1:] if leading else []:
            folder, steps = leg.rsplit("=", 1)
            train(Run.open(out=Path(folder)), Steps(int(steps)))
