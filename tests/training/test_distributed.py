"""Real gloo processes under torchrun."""

import os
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

from regdial.errors import UserError
from regdial.tracks import train
from regdial.training import checkpoints

pytestmark = pytest.mark.long  # `regdial check --only ranks`, in tests/checkup, is the short test of several ranks

ENV = os.environ | {"PYTHONPATH": str(Path(tiny.__file__).parent)}  # the ranks run this file, which imports `tiny`

# Five windows over two ranks, two at a time: the ranks take unequal numbers of passes and of targets.
SETTINGS = {"batch": 5, "micro_batch": 2}
FSDP = {"fsdp": "on"}
LIKE_1B = {"scaled_rate": 0.003, "tied": False, "recompute": True, "precision": "fp16", "micro_batch": 1}
ADAMW = {"optimizer": "adamw"}
REINFORCED = {"reinforce_steps": 3, "reinforce_requests": 2}
# Each run: its settings, the run in one process that it must match, and its legs in order, as (ranks, steps).
RUNS = {
    "one": ({}, None, []),
    "two": ({}, "one", [(2, 99)]),
    "two_resumed": ({}, "one", [(2, 7), (2, 99)]),
    "one_two_three_one": ({}, "one", [(1, 4), (2, 5), (3, 6)]),
    "fsdp_one_two_three_one": (FSDP, "one", [(1, 4), (2, 5), (3, 6)]),
    "adamw": (ADAMW, None, []),
    "fsdp_adamw": (ADAMW | FSDP, "adamw", [(2, 8), (3, 99)]),
    "reinforced": (REINFORCED, None, []),
    "two_reinforced": (REINFORCED, "reinforced", [(2, 21), (3, 99)]),
    "fsdp_reinforced": (REINFORCED | FSDP, "reinforced", [(2, 21), (2, 99)]),
    "like_1b": (LIKE_1B, None, []),
    "fsdp_like_1b": (LIKE_1B | FSDP, "like_1b", [(2, 99)]),
    "fsdp_like_1b_resumed": (LIKE_1B | FSDP, "like_1b", [(2, 7), (2, 99)]),
}


def torchrun(*legs, ranks=2):
    """Each leg is a folder and the number of steps to take in it. After the last, one rank raises."""
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", f"--nproc_per_node={ranks}", __file__]
    return [*command, *(f"{run.folder}={steps}" for run, steps in legs)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = {name: tiny.prepared_run(tmp_path_factory.mktemp(name), **SETTINGS | RUNS[name][0]) for name in RUNS}

    def legs(ranks):
        return [(runs[name], steps) for name in RUNS for count, steps in RUNS[name][2] if count == ranks]

    for run, steps in legs(1):
        train(run, Steps(steps))
    ended = [
        subprocess.run(torchrun(*legs(n), ranks=n), env=ENV, capture_output=True, text=True, timeout=600)
        for n in (2, 3)
    ]
    for done in ended:
        assert "all legs done" in done.stdout, done.stderr
    for run in runs.values():
        if not (run / "model").exists():
            train(run)
    return runs | {"ended": ended}


@pytest.mark.parametrize(("name", "fsdp"), [("two", False), ("fsdp_like_1b", True)])
def test_two_ranks_resume_bit_exactly(runs, name, fsdp):
    plan = runs[name].result("training")["plan"]
    assert plan["hardware"].startswith("2 x") and plan["fsdp"] == fsdp
    assert weights(runs[f"{name}_resumed"]) == weights(runs[name])


@pytest.mark.parametrize("name", [name for name in RUNS if RUNS[name][1]])
def test_any_mix_of_ranks_ends_where_one_process_does(runs, name):
    pair = runs[name], runs[RUNS[name][1]]
    ours, alone = (run.result("training") for run in pair)
    tolerance = 3e-3 if ours["plan"]["precision"] == "fp16" else 1e-4  # sums in another order, and then rounded
    assert (ours["epochs"], ours["skipped_steps"]) == (alone["epochs"], alone["skipped_steps"])
    for row, expected in zip(ours["history"], alone["history"], strict=True):
        assert row["train"] == pytest.approx(expected["train"], abs=tolerance)
        assert row["validation"] == pytest.approx(expected["validation"], abs=tolerance)
    torch.testing.assert_close(*(load_file(run / "model/model.safetensors") for run in pair), rtol=0, atol=tolerance)


def test_a_checkpoint_of_fsdp_holds_what_one_of_a_single_process_does(runs):
    ours, alone = (checkpoints.load(runs[name] / "checkpoints/plateau") for name in ("fsdp_like_1b", "like_1b"))
    del ours.optimizer["random"], alone.optimizer["random"]
    torch.testing.assert_close((ours.weights, ours.optimizer), (alone.weights, alone.optimizer), rtol=0.05, atol=3e-3)
    assert ours.state["scaler"] == alone.state["scaler"]


def test_a_rank_that_raises_while_the_others_wait_in_a_collective_ends_them_all(runs):
    for done, error in zip(runs["ended"], ("MemoryError: on rank 1", "UserError: on rank 0"), strict=True):
        assert done.returncode and error in done.stderr and "closed the group" not in done.stdout


def test_one_dead_rank_ends_them_all_and_leaves_a_whole_checkpoint(tmp_path):
    run = tiny.prepared_run(tmp_path, steps=10**6, **SETTINGS)
    launcher = psutil.Popen(torchrun((run, 10**6)), env=ENV, stderr=subprocess.DEVNULL)
    try:
        while not checkpoints.list_checkpoints(run / "checkpoints"):
            assert launcher.poll() is None
            time.sleep(0.1)
        ranks = {child.environ().get("RANK"): child for child in launcher.children()}
        ranks["1"].kill()
        assert launcher.wait(timeout=120) != 0
        assert not ranks["0"].is_running()
    finally:
        if launcher.poll() is None:
            launcher.kill()
    assert checkpoints.find_damage(checkpoints.list_checkpoints(run / "checkpoints")[0]) is None


if __name__ == "__main__":
    from regdial.runs.folder import Run
    from regdial.tracks.llama import LlamaTrack
    from regdial.training import distributed
    from regdial.training.learner import Learner

    assess = Learner.evaluate

    def failing(learner, batch):
        """On an empty batch one rank raises, rank 1 of two or rank 0 of three, and the rest wait for its loss."""
        if not len(batch) and (distributed.world_size(), os.environ["RANK"]) in ((2, "1"), (3, "0")):
            raise MemoryError("on rank 1") if distributed.world_size() == 2 else UserError("on rank 0")
        return assess(learner, batch)

    Learner.evaluate = failing
    torch.distributed.broadcast_object_list = None  # it pickles, so any use must fail
    torch.distributed.destroy_process_group = lambda: print("closed the group", flush=True)  # NCCL would hang here
    with distributed.process_group() as leading:
        for leg in sys.argv[1:]:
            folder, steps = leg.rsplit("=", 1)
            train(Run.open(out=Path(folder)), Steps(int(steps)))
        print("all legs done", flush=True)
        track = LlamaTrack(Run.open(out=Path(folder)))
        track.learner(track.plan()).evaluate(track.validation["ramp"][:0])
