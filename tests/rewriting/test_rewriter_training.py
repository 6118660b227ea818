import json
import shutil
from collections import Counter
from random import Random

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from regdial.cli import main
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.files import sha256
from regdial.llama.finding import find_llama
from regdial.llama.folder import load_model
from regdial.llama.lora import Lora
from regdial.rewriting import examples
from regdial.rewriting.loading import find_adapter
from regdial.rewriting.prompts import Prompts
from regdial.rewriting.sets import TIDY_SETS, TRAINING_SETS, ParallelSet, read_sets, split
from regdial.runs.folder import Run
from regdial.settings import PROFILES
from regdial.tokens.loader import NO_TARGET
from regdial.tracks import prepare, train, tuning
from regdial.training import distributed, loop

BASE, FEW = find_llama("reference"), TIDY_SETS / "everyday.jsonl"
PROMPTS = Prompts(BASE)


@pytest.fixture(scope="module")
def sets():
    return read_sets([TRAINING_SETS], Annotator.shipped())


def test_the_shipped_sets_have_every_task_and_are_held_out_by_topic(sets):
    tasks = Counter("reply" if one.turns else "audience" if one.habits else "rewrite" for one in sets)
    assert tasks["rewrite"] + tasks["audience"] >= 10_000 and tasks["audience"] >= 1000 and tasks["reply"] >= 2000
    training, held_out = split(sets, 0.03)
    assert held_out and not {one.topic for one in training} & {one.topic for one in held_out}


def test_a_branch_is_computed_as_if_it_stood_alone_after_its_trunk(sets):
    base = load_model(BASE)
    some = [
        next(one for one in sets if test(one)) for test in (lambda s: s.hasty, lambda s: s.turns, lambda s: s.habits)
    ]
    trees = list(examples.examples_of(some, PROMPTS, Random(0)))
    assert max(len(tree.branches) for tree in trees) > 1
    expected = 0
    for trunk, branches in trees:
        for number, branch in enumerate(branches):
            trunk_targets = [NO_TARGET] * len(trunk.ids) if number else trunk.targets
            logits = base.logits(torch.tensor([trunk.ids + branch.ids]))[0]
            expected += torch.nn.functional.cross_entropy(
                logits, torch.tensor(trunk_targets + branch.targets), reduction="sum"
            )
    _, entropy = Lora(base, 4, 0, first_layer=2)(examples.pack(trees, 256, PROMPTS.end))
    assert entropy.item() == pytest.approx(expected.item(), rel=1e-4)


def test_a_hasty_version_is_read_and_never_written_and_the_prompt_is_the_one_that_rewrites():
    levels = [Annotator.shipped().measure("I will go.").levels]
    one = ParallelSet("t", ["I will go."], hasty="il go", grave=True, levels=levels)
    trunk, (branch,) = examples.rewrite_example(one, PROMPTS, Random(0))
    assert trunk.ids + branch.ids == PROMPTS.rewrite("il go", levels[0]) + PROMPTS.text("I will go.")
    learned = [target for target in trunk.targets + branch.targets if target != NO_TARGET]
    assert learned == [PROMPTS.grave, *PROMPTS.text("I will go."), PROMPTS.end]


def test_the_cheaper_products_give_nearly_the_same_gradient(sets):
    batch, gradients = examples.SetLoader(sets[-4:], PROMPTS, 128, 0).take(examples.STAGE, 1), []
    for dtype in (torch.float32, torch.bfloat16):
        model = Lora(load_model(BASE), 4, 0)
        model.hold_frozen_in(dtype)
        with torch.autocast("cpu", enabled=dtype != torch.float32):
            model(batch)[0].backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


def test_a_later_epoch_takes_other_sources_and_the_cursor_is_the_whole_position(sets):
    first, second = (examples.SetLoader(sets[-20:], PROMPTS, 256, 0) for _ in range(2))
    count = first.windows[examples.STAGE]
    epochs = [first.take(examples.STAGE, count).inputs for _ in range(2)]
    second.cursor[examples.STAGE] = count
    assert np.array_equal(second.take(examples.STAGE, count).inputs, epochs[1]) and not np.array_equal(*epochs)


@pytest.mark.parametrize(
    "line",
    [
        "not json",
        '["alone"]',
        '{"versions": [1, 2]}',
        '{"turns": ["a", "b"], "versions": ["c"]}',
        '{"versions": ["a", "b"], "presets": ["posh", "formal"]}',
        '{"versions": ["a", "b"], "habits": {"case": "lower"}}',
    ],
)
def test_a_bad_set_is_named_by_its_line(tmp_path, line):
    (file := tmp_path / "sets.jsonl").write_text(f'\ufeff["Hello.", "heyyy"]\r\n\r\n{line}\r\n', "utf-8")
    with pytest.raises(UserError, match="sets.jsonl line 3"):
        read_sets([file], Annotator.shipped())


def test_a_stopped_run_ends_on_the_same_adapter(tmp_path):
    class Stop(loop.Control):
        answers = iter([False, False, True])

        def should_stop(self):
            return next(self.answers)

    runs = [Run.open("rewrite-smoke", tmp_path / name, str(FEW), overrides={"steps": 4}) for name in "ab"]
    for run in runs:
        prepare(run)
    assert train(runs[0], Stop()).step == 2
    assert all(train(run).finished for run in runs)
    assert len({sha256(find_adapter(run.folder) / "adapter.safetensors") for run in runs}) == 1


def test_notebook_15_trains_an_adapter_that_the_command_loads(tmp_path, capsys):
    assert main(["run", "--profile", "rewrite-smoke", "--data", str(FEW), "--out", str(tmp_path)]) == 0
    capsys.readouterr()
    assert main(["rewrite", "see u at 8", "--to", "formal", "--model", str(tmp_path), "--json"]) == 0
    assert "8" in json.loads(capsys.readouterr().out)["text"]


def test_a_new_run_has_todays_profile_and_can_go_on_only_from_an_adapter_of_its_base(tmp_path):
    assert Run.open("rewrite", tmp_path / "new").settings == PROFILES["rewrite"]
    run = Run.open("rewrite-smoke", tmp_path / "toy", str(FEW), overrides={"from_release": True})
    prepare(run)
    with pytest.raises(UserError, match="needs the base HuggingFaceTB"):
        train(run)


def test_from_release_goes_on_from_the_shipped_adapter(toy_adapter, tmp_path, monkeypatch):
    shipped = shutil.copytree(toy_adapter / "model", tmp_path / "rewriter")
    monkeypatch.setattr(tuning, "shipped_folder", lambda: tmp_path)
    overrides = {"from_release": True, "base": "reference-0.1.0", "steps": 2, "learning_rate": 1e-8}
    run = Run.open("rewrite-smoke", tmp_path / "run", str(FEW), overrides=overrides)
    prepare(run)
    train(run)
    ours, theirs = (load_file(folder / "adapter.safetensors") for folder in (run / "model", shipped))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


@pytest.mark.long
def test_two_ranks_train_the_adapter_that_one_does(tmp_path):
    overrides = {"steps": 3, "device": "cpu", "precision": "fp32", "optimizer": "adamw", "context": 96}
    alone, shared = (Run.open("rewrite-smoke", tmp_path / name, str(FEW), overrides=overrides) for name in "ab")
    prepare(alone)
    prepare(shared)
    train(alone)
    distributed.launch(2, ["train", str(shared.folder)])
    assert shared.result("training")["plan"]["hardware"].startswith("2 x")
    one, two = (run.result("training")["history"][-1]["validation"] for run in (alone, shared))
    assert two == pytest.approx(one, abs=1e-3)  # the gradients are summed in another order
