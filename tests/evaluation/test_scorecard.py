import json
import math
import shutil
from dataclasses import replace

import nbformat
import numpy as np
import polars as pl
import pytest
import torch

from regdial import load
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.rulers import WordList
from regdial.display import figures
from regdial.errors import UserError
from regdial.evaluation import calibration as evaluation
from regdial.evaluation import quality, scorecard
from regdial.evaluation.cheat import stuff_keywords
from regdial.files import read_json, write_json
from regdial.places import notebook_path, shipped_folder


def test_the_smoke_model_follows_its_dials(smoke):
    result = read_json(smoke / "results/evaluation.json")
    assert result["likelihood"]["cost"]["shuffled"]["low"] > 0.1
    assert result["generation"]["rce_below"]["shuffled"]["mean"] > 0.05


def test_the_cheat_gets_the_register_right_and_is_exposed(smoke):
    rows = read_json(smoke / "results/scorecard.json")["held_out"]["rows"]
    assert rows["cheat"]["rce"]["all"]["mean"] < rows["plain"]["rce"]["all"]["mean"]
    assert {"repeats itself", "little variety"} <= set(rows["cheat"]["warnings"]) and not rows["real"]["warnings"]


def test_the_grid_is_every_setting_once_and_a_smaller_one_is_its_start(smoke):
    held_out = pl.read_parquet(smoke / "held_out.parquet")
    whole, part = (scorecard.even_grid(held_out, count) for count in (960, 50))
    assert len(set(whole.registers)) == 960 and whole.registers[:50] == part.registers
    assert whole.real and all(
        Annotator.shipped().measure(t).levels == whole.registers[i] for i, t in whole.real.items()
    )


def test_repetition_and_diversity_count_word_pairs():
    assert quality.repetition("bussin " * 40) == 1 and quality.repetition("a b c a b") == 1 / 4
    assert quality.diversity([["a b c"] * 10], 20)["mean"] == 0.1
    assert quality.diversity([[f"x{i} y{i} z{i}" for i in range(10)]], 20) == {"mean": 1, "low": 1, "high": 1}


def test_copying_finds_a_training_document_and_not_a_held_out_one(smoke, tmp_path, capsys):
    documents = pl.read_parquet(smoke / "annotated/*.parquet").filter(pl.col("tokens") > 20)
    texts, tokenizer = (
        [documents.filter(held_out=side)["text"].to_list() for side in (False, True)],
        load(smoke).tokenizer,
    )
    trained, unseen = (quality.find_copies([*side, ""], tokenizer, smoke / "shards") for side in texts)
    assert trained[:-1].all() and not trained[-1] and unseen.mean() < 0.3
    assert quality.find_copies(texts[0], tokenizer, tmp_path) is None and "left out" in capsys.readouterr().err


def test_the_judges_padded_batches_give_each_texts_own_loss(smoke):
    writer, texts = load(smoke), ["see you at the station", "", "ok", "the soup was very good, and cheap"]
    found = quality.open_judge(str(smoke / "export")).nats(texts)
    for text, (nats, tokens) in zip(texts, found, strict=True):
        ids = torch.tensor([[writer.tokenizer.end, *writer.tokenizer.encode(text)]])
        own = -writer.model.logits(ids)[0, :-1].log_softmax(-1).gather(1, ids[0, 1:, None]).sum().item()
        assert (nats, tokens) == pytest.approx((own, ids.shape[1] - 1), abs=1e-3)
    assert quality.perplexities(found)[0] == pytest.approx(math.exp(found[:, 0].sum() / found[:, 1].sum()))


def test_a_judge_that_cannot_be_had_is_left_out_with_a_notice(tmp_path, capsys):
    assert quality.open_judge(str(tmp_path)) is None and "Fluency is left out" in capsys.readouterr().err


def test_a_text_that_copies_is_counted_but_not_stored_and_dead_slang_is_counted(smoke):
    writer, held_out = load(smoke), pl.read_parquet(smoke / "held_out.parquet")
    recited = pl.read_parquet(smoke / "annotated/*.parquet").filter(~pl.col("held_out"), pl.col("tokens") > 20)["text"][
        0
    ]
    requests = scorecard.from_documents(evaluation.draw_requests(held_out, 2, 0))
    entry = scorecard.Entry([0, 1], [[recited, "amazeballs"]], [1.0])
    card = scorecard.score(writer, requests, {"plain": entry, "steered": entry}, smoke / "shards", None)
    assert card["samples"]["plain"] == [None, "amazeballs"]
    assert card["rows"]["plain"]["copying"]["mean"] == card["rows"]["plain"]["dead_slang"]["mean"] == 0.5


def test_two_runs_are_compared_under_the_first_ones_annotator(smoke, tmp_path):
    for name, annotator in {"fitted": Annotator.shipped(), "classic": Annotator.shipped(classic=True)}.items():
        shutil.copytree(smoke / "results", tmp_path / name / "results")
        annotator.save(tmp_path / name / "annotator")
        card = json.loads((tmp_path / name / "results/scorecard.json").read_bytes())
        card["grid"]["samples"] = {"asked": ["20000"], "plain": ["bussin"], "steered": ["bussin"]}
        (tmp_path / name / "results/scorecard.json").write_text(json.dumps(card), encoding="utf-8")
    for order, expected in (("fitted", "classic"), 0), (("classic", "fitted"), 0.2):
        _, errors = figures.compare([tmp_path / name for name in order])
        assert np.allclose([error["mean"] for error in errors["plain"].values()], expected)


def test_runs_with_other_dials_are_not_compared(tmp_path):
    card = read_json(shipped_folder() / "results/scorecard.json")
    card["grid"]["dials"] = ["formal", "emoji"]
    write_json(tmp_path / "results/scorecard.json", card)
    with pytest.raises(UserError, match=r"other dials \(formal, emoji\)"):
        figures.compare([shipped_folder(), tmp_path])


def test_the_cheat_and_the_grid_follow_the_annotators_dials():
    shipped, dials = Annotator.shipped(), (Dial("polite", 4, WordList(["please"])), Dial("emoji", 4))
    annotator, texts = Annotator(shipped.terms, shipped.weights, dials), ["please do", "fine"]
    grid = scorecard.even_grid(annotator.annotate(texts).with_columns(text=pl.Series(texts)), 60, dials)
    assert set(grid.registers) == set(reach.register_grid(dials)) and len(grid.units) == 16
    assert sorted(grid.real.values()) == sorted(texts)
    assert all(annotator.measure(stuff_keywords(annotator, one)).levels == one for one in grid.registers)


def test_two_processes_steer_the_texts_of_one_and_only_the_baseline_is_thinned(smoke, monkeypatch):
    monkeypatch.setattr(scorecard, "_TASK_REQUESTS", 2)
    writer, grid = load(smoke), scorecard.even_grid(pl.read_parquet(smoke / "held_out.parquet"), 3)
    requests = replace(grid, registers=grid.registers[:1] * 3).limit_side_measures(2)
    with scorecard.steering_pool(smoke / "model", 2) as pool:
        shared = scorecard.write(writer, requests, "steered", [0, 1], pool)
    assert shared.texts == scorecard.write(writer, requests, "steered", [0, 1]).texts
    assert len(shared.texts) == 2 and len(set(shared.all_texts)) == 6
    assert scorecard.write(writer, requests, "no prefix", [0, 1]).rows == [0, 2]


def instrument_checks(fault=lambda names: None):
    """Run notebook 07's asserts on the shipped results, after `fault` has changed what they read."""
    cells = nbformat.read(notebook_path("07_evaluation"), as_version=4).cells
    (source,) = (cell.source for cell in cells if cell.id == "check-instruments")
    annotator, texts = Annotator.shipped(), ["bussin", "The department postponed the inspection."]
    names = read_json(shipped_folder() / "results/evaluation.json") | {
        "annotator": annotator,
        "cards": read_json(shipped_folder() / "results/scorecard.json"),
        "requests": annotator.annotate(texts).with_columns(text=pl.Series(texts)),
    }
    fault(names)
    exec(source, names)


def copy_row(source, *targets, card="held_out"):
    def fault(names):
        names["cards"]["held_out"]["rows"].update(dict.fromkeys(targets, names["cards"][card]["rows"][source]))

    return fault


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda names: names.update(annotator=Annotator.shipped(classic=True)), "not the one that measured"),
        (lambda names: names["likelihood"]["cost"]["none"].update(mean=0), "never reaches the model"),
        (copy_row("real", "cheat"), "misses the cheat"),
        (copy_row("before", "plain", "steered", card="grid"), "no better than plain"),
    ],
)
def test_each_check_of_notebook_07_catches_its_fault(fault, message):
    instrument_checks()
    with pytest.raises(AssertionError, match=message):
        instrument_checks(fault)
