import json
import shutil
import time

import nbformat
import pytest
import tiny
import torch

from regdial.evaluation.race import Peer, race
from regdial.evaluation.timing import peak_bytes
from regdial.llama.model import Shape
from regdial.places import notebook_path
from regdial.series.kernel import execute
from regdial.settings import settings_for
from regdial.tokens.loader import Loader
from regdial.training.learner import Learner
from regdial.training.plan import Plan


def test_the_peer_and_our_adamw_learn_the_same():
    settings = settings_for("smoke", tiny.SETTINGS | {"context": 64, "optimizer": "adamw"})
    shape, batch = Shape.of(settings), tiny.batch()
    both = Learner(shape, settings, Plan("", "fp32", 2, False)), Peer(shape, torch.device("cpu"), "fp32", "sdpa")
    ours, theirs = ([one.train_step(batch, 3e-3)[0] for _ in range(10)] + [one.evaluate(batch)] for one in both)
    assert ours == pytest.approx(theirs, abs=2e-3)  # only we have a z-loss
    assert ours[-1] < ours[0] - 0.5


def test_peak_memory_counts_what_is_alive_at_once():
    def two_then_one():
        pair = [torch.empty(1000, dtype=torch.uint8) for _ in range(2)]
        pair.clear()
        torch.empty(1500, dtype=torch.uint8)

    assert peak_bytes(two_then_one, torch.device("cpu")) == 2000


def test_a_race_charges_for_building_but_not_for_validating(tmp_path, monkeypatch):
    class Runner:
        now, steps, rates = 0.0, 0, []

        def __init__(self):
            Runner.now += 30

        def train_step(self, batch, rate):
            Runner.now, self.steps = Runner.now + 1, self.steps + 1
            self.rates.append(rate)

        def evaluate(self, batch):
            Runner.now += 1000
            return 200 - self.steps

    monkeypatch.setattr(time, "perf_counter", lambda: Runner.now)
    run = tiny.prepared_run(tmp_path)
    loader = Loader(run / "shards", tiny.tokenizer())
    assert race(Runner, loader, run.settings, 100)[-1] == {"seconds": 100, "tokens": 70 * 6 * 32, "loss": 130}
    peak = run.settings.learning_rate
    assert max(Runner.rates) == peak and Runner.rates[-1] < 0.2 * peak  # the schedule follows the clock
    assert 119 <= race(Runner, loader, run.settings, 100, target=111, give_up=300)[-1]["seconds"] <= 121


@pytest.mark.long
def test_the_speed_notebook_writes_a_row_for_each_measurement(smoke, tmp_path):
    folder = shutil.copytree(smoke, tmp_path / "run")
    small = {"PROFILE": "smoke", "OUT": ".", "LARGE": "smoke", "ROUNDS": 3, "COMPILE": False, "SEEDS": [0]}
    small |= {"BASE": "reference", "MODEL": {"width": 64}, "GRU": {"width": 32, "batch": 8, "context": 8}}
    # The peer learns nothing. A short schedule has our loss checked often, before a fast machine overfits the corpus.
    easy = {"RACE_SECONDS": 10, "OUR_SHARE": 0.1, "PEER": {"learning_rate": 1e-8}}
    execute("14_speed", folder, small | easy)
    rows = {row["name"]: row for row in json.loads((folder / "results/speed.json").read_bytes())}
    assert {"step", "step_smoke", "memory_smoke", "generate", "time_to_loss"} <= set(rows)
    assert all(set(row) == {"name", "ours", "peer", "ratio", "hardware"} for row in rows.values())
    assert (rows["step"]["ratio"] > 1) == (rows["step"]["ours"] > rows["step"]["peer"])
    assert rows["memory_smoke"]["ours"] < rows["memory_smoke"]["peer"] and rows["memory_smoke"]["ratio"] > 1
    assert rows["generate"]["ratio"] == min(rows[f"generate_batch_{count}"]["ratio"] for count in (1, 8))
    (raced,) = json.loads((folder / "results/speed_details.json").read_bytes())["races"]
    ours, line = raced["ours"][-1], raced["line"]
    assert rows["time_to_loss"]["ratio"] == line["seconds"] / ours["seconds"]


def test_the_speed_notebook_refuses_a_race_that_stopped_short_of_the_line():
    cells = nbformat.read(notebook_path("14_speed"), as_version=4).cells
    (check,) = (cell.source for cell in cells if cell.source.startswith("crossed ="))
    with pytest.raises(AssertionError, match="never reached"):
        exec(check, {"races": [{"ours": [{"loss": 6.0}, {"loss": 5.1}], "line": {"loss": 5.0}}]})
