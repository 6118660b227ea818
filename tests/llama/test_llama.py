import math

import numpy as np
import pytest
import tiny
import torch
import torch.nn.functional as F

from regdial.evaluation.race import transformers_twin
from regdial.llama import attention, checks, loss, rows
from regdial.llama.model import Llama, Shape
from regdial.settings import PROFILES
from regdial.tokens.loader import Batch
from regdial.tokens.shards import pack

PUBLISHED = {"125m": 125_851_392, "400m": 396_418_176, "1b": 1_255_245_824}


@pytest.mark.parametrize("profile", [name for name, one in PROFILES.items() if not (one.base or one.dialogue)])
def test_the_parameter_count_equals_the_formula(profile):
    shape = Shape.of(PROFILES[profile])
    assert checks.count_parameters(shape) == shape.parameters == PUBLISHED.get(profile, shape.parameters)


def test_an_untrained_model_guesses_evenly():
    shape = Shape.of(PROFILES["quick"])
    assert checks.untrained_loss(Llama(shape)) == pytest.approx(math.log(shape.vocab_size), abs=0.1)


def test_a_token_moves_only_later_logits_of_its_own_document():
    lengths = [5, 1, 18, 9]
    document = np.repeat(range(4), lengths)
    allowed = np.tril(document[:, None] == document[None, :])
    np.testing.assert_array_equal(checks.influence(tiny.model(), lengths) > 0, allowed)


def test_rope_and_head_grouping_agree_with_other_implementations():
    shape = Shape.of(PROFILES["125m"])
    assert checks.rope_gap(shape) < 1e-3  # fp32 angles of up to 1,024 radians
    assert checks.grouping_gap(shape) < 1e-5


def test_the_model_learns_the_next_symbol_and_the_check_sees_a_double_shift():
    sound, faulty = checks.learn_cycle(), checks.learn_cycle(shift_twice=True)
    assert (sound["accuracy"], faulty["accuracy"]) == (1, 0)
    assert faulty["losses"][-1] < 0.1  # the fault hides under a healthy curve


def documents_that_begin_alike():
    """Some are equal throughout, one is the start of another, and some meet again after they have parted."""
    words = tiny.tokenizer()
    random = np.random.RandomState(0)
    texts = [[words.end, *random.randint(40, 42, random.randint(1, 9))] for _ in range(40)]
    texts += 2 * [[words.end, *range(40, 70)]]
    return Batch.of(np.array(list(pack(texts, 64, words.end, words.pad))), words)


def test_tokens_share_a_row_only_while_their_documents_are_equal():
    ids = np.array([[0, 5, 6, 7, 0, 5], [0, 8, 6, 0, 5, 6]])
    shared = rows.shared_rows(ids, ids == 0)
    assert shared.row_of.reshape(2, -1).tolist() == [[0, 1, 2, 3, 0, 1], [0, 4, 5, 0, 1, 2]]
    assert shared.token_of[:6].tolist() == [0, 1, 2, 3, 7, 8]


def test_the_blocks_see_a_shared_beginning_once():
    model = tiny.model()
    batch = documents_that_begin_alike()
    seen = []
    model.blocks[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape[:2].numel()))
    model(batch)
    assert seen[0] < 0.7 * batch.inputs.size


@pytest.mark.parametrize("make_batch", [tiny.batch, documents_that_begin_alike])
@pytest.mark.parametrize(("tied", "recompute"), [(True, False), (False, True)])
def test_loss_and_every_gradient_equal_those_of_transformers(tied, recompute, make_batch, monkeypatch):
    monkeypatch.setattr(loss, "slice_rows", lambda *_: 64)
    model, batch = tiny.model(tied=tied), make_batch()
    model.recompute, twin = recompute, transformers_twin(model)
    ours, entropy = model(batch)
    (0.5 * ours).backward()

    mask = attention.document_mask(torch.from_numpy(batch.starts))
    scored = torch.from_numpy(batch.targets >= 0)
    logits = twin(torch.from_numpy(batch.inputs), attention_mask=mask).logits[scored]
    plain = F.cross_entropy(logits, torch.from_numpy(batch.targets)[scored], reduction="sum")
    theirs = plain + 1e-4 * logits.logsumexp(-1).square().sum()
    (0.5 * theirs).backward()

    torch.testing.assert_close((ours, entropy), (theirs, plain))
    for weight in model.parameters():
        weight.data = weight.grad
    for weight, expected in zip(transformers_twin(model).parameters(), twin.parameters(), strict=True):
        torch.testing.assert_close(weight, expected.grad, rtol=1e-4, atol=1e-4)  # fp32 sums in another order


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.06)])
def test_packed_attention_equals_the_dense_mask(dtype, tolerance):
    starts = tiny.batch([3, 40, 17, 64, 30, 1, *[9] * 16]).starts
    qkv = torch.randn(*starts.shape, 8, 8, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()
    results = []
    for attend in (attention.packed(starts, qkv.device), attention.masked(torch.from_numpy(starts))):
        attended = attend(qkv, 4)
        results.append((attended, *torch.autograd.grad(attended.sin().sum(), qkv)))
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def test_training_builds_neither_all_the_logits_nor_a_window_sized_mask():
    model, batch = tiny.model(vocab_size=30_000, context=1024), tiny.batch([20] * 51, context=1024)
    with torch.profiler.profile(record_shapes=True) as profile:
        model(batch)[0].backward()
    shapes = {tuple(s) for event in profile.events() for s in event.input_shapes if s and isinstance(s[0], int)}
    assert (256, 30_000) in shapes
    assert max(map(math.prod, shapes)) == 256 * 30_000
    assert not any(shape[-2:] == (1024, 1024) for shape in shapes)
