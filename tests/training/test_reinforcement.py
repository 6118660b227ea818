"""The last phase of training, in which the model learns from the annotator."""

import numpy as np
import polars as pl
import pytest
import tiny
import torch
import torch.nn.functional as F
from test_training import Steps, weights

from regdial import load
from regdial.decoding.sampling import UNGUARDED
from regdial.dials import reach
from regdial.dials.annotator import Annotator
from regdial.dials.dial import Dial
from regdial.dials.register import Register
from regdial.dials.rulers import WordList
from regdial.files import read_json, sha256, write_json
from regdial.llama.loss import Z_LOSS
from regdial.runs.folder import Run
from regdial.settings import PROFILES
from regdial.settings.tracks import LLAMA
from regdial.tokens import mixture
from regdial.tokens.shards import write_shards
from regdial.tokens.tokenizer import Tokenizer
from regdial.tracks import train
from regdial.training import rewards
from regdial.training.reinforcement import SAMPLE_WEIGHT, score_samples, with_samples, write_samples
from regdial.training.rewards import SAMPLES, Sample

PHASE = {"reinforce_steps": 5, "reinforce_requests": 3}


def test_every_profile_from_scratch_has_the_phase_and_no_other_has():
    for name, settings in PROFILES.items():
        assert (settings.total_steps > settings.steps) == (settings.track is LLAMA), name


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_stops_before_and_within_the_phase_leave_the_weights_bit_identical(tmp_path, precision):
    settings = PHASE | tiny.BEST_DEVICE | {"precision": precision}
    straight, relayed = (tiny.prepared_run(tmp_path / name, **settings) for name in ("straight", "relayed"))
    train(straight)
    for count in (20, 1, 2):
        assert not train(relayed, Steps(count)).finished
    progress = train(relayed)
    assert (progress.step, progress.reinforce_start, len(progress.sample_errors)) == (25, 20, 5)
    assert weights(relayed) == weights(straight)
    assert progress.sample_errors == straight.result("training")["sample_errors"]


def test_the_model_from_before_the_phase_is_kept_and_is_that_of_a_run_without_it(tmp_path):
    with_phase, without = tiny.prepared_run(tmp_path / "with", **PHASE), tiny.prepared_run(tmp_path / "without")
    train(with_phase)
    train(without)
    assert sha256(with_phase / "model/before/model.safetensors") == weights(without) != weights(with_phase)
    assert not (without / "model/before").exists()


def test_a_decay_that_is_called_early_is_still_followed_by_the_whole_phase(tmp_path):
    run = tiny.prepared_run(tmp_path, **PHASE)
    train(run, Steps(7))
    progress = train(run, Steps(decay=True))
    assert (progress.reinforce_start, progress.step) == (10, 15)


def test_a_folder_from_before_the_phase_existed_has_none_and_keeps_its_profile(tmp_path):
    assert Run.open("reference", tmp_path).settings.reinforce_steps
    write_json(tmp_path / "run.json", read_json(tmp_path / "run.json") | {"recipe": 2})
    settings = Run.open(out=tmp_path, overrides={"heads": 6}).settings
    assert (settings.reinforce_steps, settings.width, settings.sources) == (0, 192, "reference")


def test_a_model_learns_a_users_own_dial_that_its_training_text_mislabels(tmp_path):
    """The prefixes of the text are random, so only the annotator can teach the dial."""
    soup = Dial("soup", 2, WordList(["soup"], (1.0,)))
    shipped = Annotator.shipped()
    annotator = Annotator(shipped.terms, shipped.weights, [soup])
    phase = {"reinforce_steps": 50, "reinforce_requests": 8, "reinforce_rate": 1, "learning_rate": 0.01}
    run = Run.open("smoke", tmp_path, overrides=tiny.SETTINGS | phase)
    frame = tiny.documents(400).with_columns(soup=pl.Series(np.random.RandomState(0).randint(2, size=400)))
    frame.write_parquet(run / "part.parquet")
    tokenizer = Tokenizer.train(frame["text"], 330, annotator.levels)
    tokenizer.save(run / "tokenizer.json")
    annotator.save(run / "annotator")
    repeats = mixture.level_repeats(mixture.level_support(frame.lazy(), annotator.levels), 1)
    write_shards([run / "part.parquet"], frame.filter("held_out"), repeats, tokenizer, run.settings, run / "shards", {})
    train(run)

    requests = [Register.of({"soup": level}) for level in (0, 1)] * 60

    def error(folder):
        texts = load(folder).write_all([("", request) for request in requests], UNGUARDED, 0, steering=None)
        return np.mean(list(map(reach.distance, requests, annotator.registers(annotator.annotate(texts)))))

    assert error(run / "model") < 0.7 * error(run / "model/before")


def some_samples(model):
    requests = [Register(slang=2, formal=0), Register(), Register(1, 1, 1, 1, 1)] * 4
    return write_samples(model, tiny.tokenizer(), requests, np.random.default_rng(0))


def test_a_samples_probability_as_it_is_written_is_the_one_that_is_scored_later():
    model = tiny.model(vocab_size=tiny.tokenizer().size)
    model.embedding.data[tiny.tokenizer().end] *= 4  # so that texts end at several lengths
    samples = some_samples(model)
    assert len({len(sample.ids) for sample in samples}) > 2
    assert [sample.log_probability for sample in samples] == pytest.approx(score_samples(model, samples), abs=1e-3)


def test_a_step_has_the_gradient_of_the_text_plus_that_of_the_policy():
    model, batch = tiny.model(vocab_size=tiny.tokenizer().size), tiny.batch()
    samples = some_samples(model)
    advantages = np.random.default_rng(0).normal(size=len(samples))
    loss, _ = model(with_samples(batch, samples, advantages, tiny.tokenizer().pad))
    ours = torch.autograd.grad(loss, list(model.parameters()))

    expected, _ = model(batch)
    scale = SAMPLE_WEIGHT * batch.target_count / sum(len(sample.ids) for sample in samples)
    for sample, advantage in zip(samples, advantages, strict=True):
        logits = model.logits(torch.tensor([sample.prefix + sample.ids[:-1]]))[0, -len(sample.ids) :]
        expected = expected + scale * advantage * F.cross_entropy(logits, torch.tensor(sample.ids), reduction="sum")
        expected = expected + Z_LOSS * logits.logsumexp(-1).square().sum()
    torch.testing.assert_close(ours, torch.autograd.grad(expected, list(model.parameters())), rtol=1e-3, atol=1e-2)


def advantages_of(texts, misses, drifts=(0,) * SAMPLES):
    samples = [Sample(Register(), [], [0] * len(text.split()), text, 0.0) for text in texts]
    return rewards.advantages(samples, np.array(misses), np.array(drifts, float))


def test_a_miss_a_repeat_and_a_drift_each_put_a_sample_behind_the_others():
    texts = ["a b c d"] * SAMPLES
    assert advantages_of(texts, [0, 0, 1, 0, 0, 0]).argmin() == 2
    assert advantages_of([*texts[1:], "a b a b"], [0] * SAMPLES).argmin() == 5
    assert advantages_of(texts, [0] * SAMPLES, [0, 3, 0, 0, 0, 0]).argmin() == 1
    assert not advantages_of(texts, [2] * SAMPLES).any()


def test_nothing_is_gained_by_writing_less():
    texts = [" ".join("abcdef"[:length]) for length in range(1, 7)]
    assert advantages_of(texts, range(6)) == pytest.approx(0)


def test_requests_cover_every_level_and_keep_the_free_dials_of_the_text():
    tokenizer, annotator = tiny.tokenizer(), Annotator.shipped()
    in_text = [Register(slang=2, formal=0), Register()]
    ids = [id_ for register in in_text for id_ in (*tokenizer.prefix(register), 100)]
    usual = rewards.registers_in(tiny.Batch.of(np.array([ids]), tokenizer), tokenizer)
    assert usual == in_text
    requests = rewards.draw_requests(usual, annotator, 200, np.random.default_rng(0))
    assert len({pair for request in requests for pair in request.items()}) == sum(annotator.levels.values())
    assert {len(list(request.items())) for request in requests} == {1, 2, 3, 5}
