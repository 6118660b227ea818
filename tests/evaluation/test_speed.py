import json
import shutil
import time

import nbformat
import pytest
import tiny
import torch

from regdial.evaluation.race import Entries, Peer, race, race_rows, run_lap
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


def test_a_lap_charges_for_preparing_but_not_for_validating(tmp_path, monkeypatch):
    class Runner:
        now, rates = 0.0, []

        def __init__(self):
            self.steps = 0

        def prepare(self):
            Runner.now += 30

        def train_step(self, batch, rate):
            Runner.now += 1
            self.steps += 1
            self.rates.append(rate)

        def evaluate(self, batch):
            Runner.now += 1000
            return 200 - self.steps

    def last_point(**options):
        runner = Runner()
        return run_lap(runner, loader, run.settings, 100, prepare=runner.prepare, **options)[-1]

    monkeypatch.setattr(time, "perf_counter", lambda: Runner.now)
    run = tiny.prepared_run(tmp_path)
    loader = Loader(run / "shards", tiny.tokenizer())
    assert last_point() == {"seconds": 100, "tokens": 70 * 6 * 32, "loss": 130}
    peak = run.settings.learning_rate
    assert Runner.rates[0] < 0.2 * peak  # preparing does not use up the warmup
    assert max(Runner.rates) == peak and Runner.rates[-1] < 0.2 * peak  # the schedule follows the clock
    assert 119 <= last_point(target=111, give_up=300)["seconds"] <= 121


def test_a_race_compiles_both_sides_before_either_clock_starts(tmp_path, monkeypatch):
    compiled = []

    def slow_compiler(function, **_):
        compiled.append(function.__name__)
        time.sleep(0.1)
        return function

    monkeypatch.setattr(torch, "compile", slow_compiler)
    run = tiny.prepared_run(tmp_path, layers=1, warm_start=False)
    entries = Entries(peer={"batch": 2, "learning_rate": 1e-8}, ours={}, attention="sdpa", seconds=0.1, our_share=1)
    raced = race(Loader(run / "shards", tiny.tokenizer()), run.settings, tiny.tokenizer().size, entries)
    assert set(compiled) == {"project", "mix", "_mean_loss"}
    assert min(raced["compile_seconds"].values()) >= 0.1
    assert raced["peer"][0]["tokens"] > 0 and raced["crossed"]
    assert [row["name"] for row in race_rows([raced], "")] == ["step_compiled", "time_to_loss"]


@pytest.mark.parametrize(("needed", "shares", "crossed"), [(60, [0.5, 0.75], True), (200, [0.5, 0.75, 1.125], False)])
def test_a_schedule_that_ends_short_of_the_line_is_followed_by_a_longer_one(
    tmp_path, monkeypatch, needed, shares, crossed
):
    runners = []

    def lap(contestant, loader, settings, seconds, target=None, *_):
        runners.append(contestant)
        return [{"seconds": seconds, "loss": 2 if target and seconds < needed else 1}]

    monkeypatch.setattr("regdial.evaluation.race.run_lap", lap)
    run = tiny.prepared_run(tmp_path, layers=1, compile="off")
    entries = Entries(peer={"batch": 2}, ours={}, attention="sdpa", seconds=100, our_share=0.5)
    raced = race(Loader(run / "shards", tiny.tokenizer()), run.settings, tiny.tokenizer().size, entries)
    assert (raced["our_shares"], raced["crossed"]) == (shares, crossed)
    assert raced["ours"][-1]["seconds"] == 100 * shares[-1]
    assert len(set(map(id, runners))) == 1 + len(shares)  # each lap begins with an untrained model


@pytest.mark.long
def test_the_speed_notebook_writes_a_row_for_each_measurement(smoke, tmp_path):
    folder = shutil.copytree(smoke, tmp_path / "run")
    small = {"PROFILE": "smoke", "OUT": ".", "LARGE": "smoke", "ROUNDS": 3, "COMPILE": False, "SEEDS": [0]}
    small |= {"BASE": "reference", "MODEL": {"width": 64}, "GRU": {"width": 32, "batch": 8, "context": 8}}
    # The peer learns nothing. A short schedule has our loss checked often, before a fast machine overfits the corpus.
    easy = {"RACE_SECONDS": 5, "OUR_SHARE": 0.4, "PEER": {"learning_rate": 1e-8}}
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
    (check,) = (cell.source for cell in cells if "never reached" in cell.source)
    with pytest.raises(AssertionError, match="never reached"):
        exec(check, {"races": [{"crossed": True}, {"crossed": False}]})
