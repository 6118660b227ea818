import json
from collections import Counter
from random import Random

import numpy as np
import pytest
import torch

from regdial.cli import main
from regdial.dials.annotator import Annotator
from regdial.errors import UserError
from regdial.evaluation.rewrites import held_out_cases
from regdial.files import sha256
from regdial.llama.finding import find_llama
from regdial.llama.folder import load_model
from regdial.llama.foreign import ForeignTokenizer
from regdial.rewriting import examples, track
from regdial.rewriting.loading import find_adapter
from regdial.rewriting.model import Branching
from regdial.runs.folder import Run
from regdial.tokens.loader import NO_TARGET
from regdial.tracks import train
from regdial.training import loop

BASE, FEW = find_llama("reference"), examples.SHIPPED_SETS / "everyday.jsonl"
TOKENIZER = ForeignTokenizer(BASE)


@pytest.fixture(scope="module")
def sets():
    return examples.read_sets([examples.SHIPPED_SETS], Annotator.shipped())


def test_the_shipped_sets_have_every_level_and_none_of_the_test_messages(sets):
    seen = Counter(pair for one in sets for register in one.levels for pair in register.items())
    assert len(sets) >= 5000 and len(seen) == sum(Annotator.shipped().levels.values())
    assert not {case.text for case in held_out_cases()} & {text for one in sets for text in one.versions}
    training, held_out = examples.split(sets, 0.03)
    assert held_out and not {one.topic for one in training} & {one.topic for one in held_out}


def test_a_branch_is_computed_as_if_it_stood_alone_after_its_source(sets):
    base = load_model(BASE)
    made = [examples.example(one, 0, TOKENIZER, 256, Random(0)) for one in sets[:3]]
    expected = 0
    for ids, targets in made:
        forks = [*(place for place, id_ in enumerate(ids) if place and id_ == TOKENIZER.end), len(ids)]
        assert len(forks) == 4
        for first, after in zip(forks, forks[1:], strict=False):
            logits = base.logits(torch.tensor([ids[: forks[0]] + ids[first:after]]))[0, forks[0] :]
            wanted = torch.tensor(targets[first:after])
            expected += torch.nn.functional.cross_entropy(logits, wanted, ignore_index=NO_TARGET, reduction="sum")
    _, entropy = Branching(base, TOKENIZER.end, 0)(examples.packed(made, 256, TOKENIZER.pad))
    assert entropy.item() == pytest.approx(expected.item(), rel=1e-4)


def test_the_cheaper_products_give_nearly_the_same_gradient(sets):
    batch, gradients = examples.PairLoader(sets[:4], TOKENIZER, 128, 0).take(examples.STAGE, 1), []
    for dtype in (torch.float32, torch.bfloat16):
        model = Branching(load_model(BASE), TOKENIZER.end, 0)
        model.hold_frozen_in(dtype)
        with torch.autocast("cpu", enabled=dtype != torch.float32):
            model(batch)[0].backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in model.parameters() if weight.requires_grad]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.98


def test_a_later_epoch_takes_other_sources_and_the_cursor_is_the_whole_position(sets):
    first, second = (examples.PairLoader(sets[:20], TOKENIZER, 256, 0) for _ in range(2))
    count = first.windows[examples.STAGE]
    epochs = [first.take(examples.STAGE, count).inputs for _ in range(2)]
    second.cursor[examples.STAGE] = count
    assert np.array_equal(second.take(examples.STAGE, count).inputs, epochs[1]) and not np.array_equal(*epochs)


@pytest.mark.parametrize("line", ["not json", '["alone"]', '{"versions": [1, 2]}'])
def test_a_bad_set_is_named_by_its_line(tmp_path, line):
    (file := tmp_path / "sets.jsonl").write_text(f'\ufeff["Hello.", "heyyy"]\r\n\r\n{line}\r\n', "utf-8")
    with pytest.raises(UserError, match="sets.jsonl line 3"):
        examples.read_sets([file], Annotator.shipped())


def test_a_stopped_run_ends_on_the_same_adapter(tmp_path):
    class Stop(loop.Control):
        answers = iter([False, False, True])

        def should_stop(self):
            return next(self.answers)

    runs = [Run.open("rewrite-smoke", tmp_path / name, str(FEW), overrides={"steps": 4}) for name in "ab"]
    for run in runs:
        track.prepare(run)
    assert train(runs[0], Stop()).step == 2
    assert all(train(run).finished for run in runs)
    assert len({sha256(find_adapter(run.folder) / "adapter.safetensors") for run in runs}) == 1


def test_notebook_15_trains_an_adapter_that_the_command_loads(tmp_path, capsys):
    assert main(["run", "--profile", "rewrite-smoke", "--data", str(FEW), "--out", str(tmp_path)]) == 0
    capsys.readouterr()
    assert main(["rewrite", "see u at 8", "--to", "formal", "--model", str(tmp_path), "--json"]) == 0
    assert "8" in json.loads(capsys.readouterr().out)["text"]
