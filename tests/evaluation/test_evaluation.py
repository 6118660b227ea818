import shutil
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import tiny
import torch
from scipy import stats

from regdial import Register
from regdial.decoding.writer import Writer
from regdial.dials.annotator import Annotator
from regdial.evaluation import calibration as evaluation
from regdial.evaluation import metrics
from regdial.places import shipped_folder


def test_the_intervals_are_scipys_percentile_bootstrap():
    def theirs(samples, statistic):
        options = {"n_resamples": 2000, "method": "percentile", "random_state": np.random.RandomState(0)}
        return pytest.approx(tuple(stats.bootstrap(samples, statistic, paired=True, **options).confidence_interval))

    tops, bottoms = np.random.RandomState(1).uniform(1, 9, size=(2, 40))
    mean, ratio = metrics.interval(tops), metrics.ratio(tops, bottoms)
    assert (mean["low"], mean["high"]) == theirs([tops], np.mean)
    assert (ratio["low"], ratio["high"]) == theirs([tops, bottoms], lambda top, bottom: top.sum() / bottom.sum())


def test_batched_losses_are_each_texts_own():
    writer, documents = Writer(tiny.model(), tiny.tokenizer(), Annotator.shipped()), tiny.documents(8)
    texts, registers = ["", *documents["text"]], [Register(), *evaluation.registers_of(documents)]
    for text, register, found in zip(texts, registers, evaluation.text_losses(writer, texts, registers), strict=True):
        lead = writer.tokenizer.prefix(register)
        ids = torch.tensor([*lead, *writer.tokenizer.encode(text), writer.tokenizer.end])
        own = torch.nn.functional.cross_entropy(
            writer.model.logits(ids[None, :-1])[0, len(lead) - 1 :], ids[len(lead) :]
        )
        assert found == pytest.approx(own.item(), abs=1e-4)


def test_repeating_two_documents_does_not_narrow_the_interval():
    documents = np.tile([3, 8], 20)
    found = metrics.interval(documents == 3, metrics.request_resamples(documents, strata=np.zeros(40)))
    assert found == {"mean": 0.5, "low": 0, "high": 1}


def test_the_shuffled_baseline_uses_only_other_documents_requests():
    asked = np.array([[0, 0, 0, 0, 0], [0, 0, 0, 0, 0], [4, 0, 0, 0, 2]])
    errors = metrics.shuffled_errors(asked, asked, documents=np.array([7, 7, 9]))
    assert errors.tolist() == [[4, 0, 0, 0, 2]] * 3


def test_the_floor_is_the_distance_to_the_nearest_reachable_level():
    asked = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 0, 0], [4, 3, 3, 2, 3]])
    assert metrics.floor_errors(asked, [20, 60, 1]).tolist() == [[0, 1, 0, 0, 0], [0] * 5, [2, 1, 2, 1, 0]]


def test_requests_are_even_over_slang_levels_and_a_thin_level_repeats_its_documents():
    held_out = tiny.documents(102).with_columns(slang=pl.Series([0] * 100 + [4] * 2))
    requests = evaluation.draw_requests(held_out, 41, seed=0)
    counts = requests.group_by("slang").agg(pl.len(), pl.col("document").n_unique()).sort("slang")
    assert counts.rows() == [(0, 21, 21), (4, 20, 2)]


def test_a_model_deaf_to_its_prefix_shows_no_advantage_and_a_perfect_one_no_error(monkeypatch):
    annotator = Annotator.shipped()
    texts = ["bussin ngl fr 💀", "The department postponed the inspection.", "sooo tired lol", "see you at six"] * 25
    held_out = pl.DataFrame({"text": texts}).hstack(annotator.annotate(texts))
    writer, requests = Writer(tiny.model(), tiny.tokenizer(), annotator), evaluation.draw_requests(held_out, 50, 0)

    monkeypatch.setattr(Writer, "write_all", lambda *_, **__: ["bussin " * 40] * 50)
    deaf = evaluation.score_generation(writer, requests, [0, 1])
    assert deaf["rce"]["all"]["low"] > 0.5 and deaf["rce_below"]["shuffled"]["low"] <= 0

    monkeypatch.setattr(Writer, "write_all", lambda *_, **__: requests["text"].to_list())
    perfect = evaluation.score_generation(writer, requests, [0, 1])
    assert perfect["rce"]["all"]["high"] == 0 < perfect["rce_below"]["shuffled"]["low"]
    assert evaluation.score_generation(writer, requests, [0, 1], texts=[["bussin " * 40] * 50] * 2) == deaf


def test_redrawing_loads_no_torch(tmp_path):
    (tmp_path / "results").mkdir()
    shutil.copy(shipped_folder() / "results/dials.json", tmp_path / "results")
    code = "import sys; from regdial.cli import main; main(['figures', sys.argv[1]]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert (tmp_path / "figures/prefix_effect.png").exists()
