"""Our kernels against torch, on a real Vulkan adapter."""

import itertools
import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from test_gru import StopAt, assert_resumes_exactly, last_checkpoint, prepared

from regdial.checkup import vulkan as checks
from regdial.errors import UserError
from regdial.files import read_json
from regdial.gru.alphabet import PAD
from regdial.gru.backends import gru_learner
from regdial.gru.folder import GruShape, first_weights
from regdial.gru.lanes import random_batch
from regdial.gru.talk import Talker
from regdial.gru.vulkan import commands, spirv
from regdial.gru.vulkan.commands import Dispatch
from regdial.gru.vulkan.device import Gpu, shared_device
from regdial.gru.vulkan.products import TILES, Matrix, product
from regdial.gru.vulkan.window import Network
from regdial.settings import PROFILES
from regdial.tracks import train

AWKWARD = replace(PROFILES["dialogue-smoke"], width=70, batch=6, context=13, dropout=False, device="cpu")
TURNS = [(True, False), (False, True), (False, False)]  # which factors are stored transposed


@pytest.fixture(autouse=True)
def device():
    try:
        return shared_device()
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture
def cooperative(device):
    if not device.best_tile:
        pytest.skip(f"{device.name} has no cooperative matrices")
    with device.cooperating(True):
        yield device


def both(settings):
    return [gru_learner(replace(settings, backend=backend)) for backend in ("torch", "vulkan")]


def assert_same_gradients(theirs, ours):
    own = ours.fetch(ours.gradients)
    for name, weight in theirs.model.named_parameters():  # against each one's own size, as many are below 1e-4
        assert np.abs(weight.grad.numpy() - own[name]).max() < 1e-4 * np.abs(own[name]).max(), name


def assert_close(theirs, ours):
    assert theirs.keys() == ours.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, err_msg=name)


def assert_multiplies(device, rows, depth, columns, half=False, turned=(True, False), size=1.0, **options):
    """Against NumPy, on the factors as the kernel should round them. Returns the kernel's name."""
    random, scale = np.random.RandomState(0), options.get("scale", 1)
    a, c = (size * random.randn(rows, count).astype(np.float32) for count in (depth, columns))
    b, result = random.randn(depth, columns).astype(np.float16 if half else np.float32), device.upload(c)
    matrices = (
        Matrix(device.upload(one.T if turn else one), *one.shape, one.dtype == np.float16, transposed=turn)
        for one, turn in zip((a, b), turned, strict=True)
    )
    device.run([command := product(device, *matrices, result, add=True, **options)])
    if command.kernel == "product_cooperative":
        a, b = (a * scale).astype(np.float16).astype(np.float32) / scale, b.astype(np.float16)
    np.testing.assert_allclose(device.read(result).reshape(c.shape), c + a @ b, atol=1e-4 * size)
    return command.kernel


@pytest.mark.parametrize("kernel", TILES)
@pytest.mark.parametrize("half", [False, True])
def test_a_product_is_numpys_at_any_size_and_strides(device, kernel, half):
    for sizes, turned in itertools.product([(1, 1, 1), (33, 17, 265), (7, 45, 3), (9, 12, 20)], TURNS):
        assert_multiplies(device, *sizes, half, turned, kernel=kernel)


def test_the_product_is_also_right_in_the_shapes_that_a_gpu_is_given(device, monkeypatch):
    monkeypatch.setattr(device, "software", False)
    for busy in (1, 100, 10_000):  # 16, 4 and 1 rows to a thread
        monkeypatch.setattr("regdial.gru.vulkan.products._BUSY", busy)
        assert_multiplies(device, 33, 20, 68, turned=TURNS[1])


def test_a_cooperative_product_pads_to_its_tiles_and_keeps_small_numbers(cooperative, monkeypatch):
    for sizes, turned in itertools.product([(9, 1, 1), (33, 77, 65), (16, 64, 128)], TURNS):
        assert assert_multiplies(cooperative, *sizes, False, turned, scale=1) == "product_cooperative"
    assert_multiplies(cooperative, 33, 77, 65, size=1e-9, scale=2**30)  # unscaled, these are 0 in fp16
    assert assert_multiplies(cooperative, 33, 17, 65) == "product"  # fp32 is never rounded
    monkeypatch.setattr("regdial.gru.vulkan.products._BUSY", 1)  # two tiles of rows to a workgroup
    assert_multiplies(cooperative, 41, 77, 65, half=True, scale=1)


def test_the_check_holds_the_plain_and_the_cooperative_step_to_torch(cooperative, monkeypatch):
    found = checks.check(AWKWARD, 60)
    assert found.status == "ok" and list(found.facts["gaps"]) == ["fp32", "fp16", "cooperative"], found
    monkeypatch.setattr("regdial.gru.vulkan.learner._HEADROOM", 1e-6)  # small gradients now vanish in fp16
    found = checks.check(AWKWARD, 60)
    assert found.status == "failed" and "REGDIAL_COOPERATIVE=0" in found.says


def test_every_product_of_an_fp16_step_is_cooperative(cooperative):
    learner = gru_learner(replace(checks.AWKWARD, backend="vulkan", precision="fp16"))
    kernels = {one.kernel for one in learner.window_commands if isinstance(one, Dispatch)}
    products = {"product", "step", "step_backward"}
    assert kernels >= {f"{name}_cooperative" for name in products} and not kernels & products


def test_a_device_without_cooperative_matrices_multiplies_fp16_plainly(monkeypatch):
    monkeypatch.setattr("regdial.gru.vulkan.adapter._COOPERATIVE", "VK_no_such_extension")
    monkeypatch.setenv("REGDIAL_COOPERATIVE", "1")
    assert assert_multiplies(plain := Gpu(), 33, 17, 65, half=True, scale=1) == "product" and not plain.tiles


def test_a_step_is_recorded_once_and_sends_back_four_numbers(device, monkeypatch):
    learner, batch = gru_learner(replace(AWKWARD, backend="vulkan")), random_batch(AWKWARD)
    learner.train_step(batch, 1e-3)
    before, recorded, record = (device.submissions, device.host_bytes), [], commands.record
    monkeypatch.setattr("regdial.gru.vulkan.device.record", lambda *args: (recorded.extend(args[-1]), record(*args)))
    learner.train_step(batch, 1e-3)
    sent = 2 * batch.inputs.size + 1 + 4  # ids and targets, the seed, and NAdam's scalars
    assert (device.submissions - before[0], device.host_bytes - before[1]) == (2, 4 * (sent + 4))
    assert recorded and not any(isinstance(one, Dispatch) for one in recorded)
    longer = gru_learner(replace(learner.settings, context=AWKWARD.context + 1))
    short, long = (commands.traffic(one.window_commands)["dispatches"] for one in (learner, longer))
    assert long - short == 2 * AWKWARD.layers


def test_buffers_larger_than_the_stage_arrive_whole_and_an_overrun_is_refused(device):
    values = np.arange(5_000_001, dtype=np.float32)
    small, large = device.upload(values[:3]), device.upload(values)
    assert (device.read(large) == values).all() and (device.read(small) == values[:3]).all()
    with pytest.raises(UserError, match="do not fit"):
        device.write(small, values[:4])


def test_every_kernel_ships_compiled():
    wanted = {f"{name}.{spirv.digest(source)}.spv" for name, source in spirv.sources().items()}
    assert {path.name for path in spirv.COMPILED.iterdir()} == wanted, "run `python -m regdial.gru.vulkan.spirv`"


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="needs glslang and SPIRV-Tools")
def test_the_shipped_kernels_are_valid_and_a_changed_one_is_compiled(device, monkeypatch):
    for path in spirv.COMPILED.iterdir():
        subprocess.run(["spirv-val", "--target-env", "vulkan1.2", path], check=True)
    monkeypatch.setitem(device.kernels, "mine", device.kernels["example"].replace("= sum", "= -sum"))
    buffers = [device.upload(np.float32([number])) for number in (2, 3, 0)]
    device.run([device.dispatch("mine", (1, 1), buffers, (1, 1))])
    assert device.read(buffers[2]) == -6
    with pytest.raises(UserError, match="does not compile.*'total'"):
        spirv.spirv(device.kernels["example"].replace("= sum", "= total"))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError, match="install glslang"):
        spirv.spirv(device.kernels["mine"])


def test_logits_and_states_are_torchs_over_ragged_lanes():
    shape, ids = GruShape(37), np.random.RandomState(0).randint(1, 108, (5, 71))
    ids[1, 40:] = ids[2] = PAD
    theirs, ours = (Talker.of(shape, first_weights(shape, 0), backend).lanes(5) for backend in ("torch", "vulkan"))
    for _ in range(2):
        assert_close(*({"logits": one.read(ids)[ids != PAD], "state": one.get_state()} for one in (theirs, ours)))


@pytest.mark.parametrize("changes", [{}, {"micro_batch": 2, "layers": 2}, {"carry": False}], ids=str)
def test_every_gradient_and_three_steps_are_torchs(device, changes):
    theirs, ours = both(replace(AWKWARD, **changes))
    for _ in range(3):
        for learner in (theirs, ours):
            learner.backward(random_batch(AWKWARD), 0)
        assert_same_gradients(theirs, ours)
        np.testing.assert_allclose(ours.update(1e-3)[0], theirs.update(1e-3)[0], rtol=1e-5)
        assert_close(theirs.weights(), ours.weights())
    if ours.settings.carry:
        assert_close(theirs.training_state(), ours.training_state())


def test_clipping_the_clamp_and_the_row_caps_act_as_torchs():
    theirs, ours = learners = both(replace(AWKWARD, layers=1, batch=1, context=2))
    for learner in learners:
        large = {"head": 1e7, "embedding": 9}
        learner.load_state(
            {name: one * large.get(name, 1) for name, one in learner.weights().items()}, learner.training_state()
        )
        learner.backward(random_batch(learner.settings), 0)
    assert_same_gradients(theirs, ours)
    for learner in learners:
        learner.update(1e-3)
    assert_close(theirs.weights() | theirs.training_state(), ours.weights() | ours.training_state())


def test_with_dropout_the_gradient_is_the_slope_of_the_loss(monkeypatch):
    monkeypatch.setattr("regdial.gru.recipe.SMOOTHING", 0.0)
    learner, batch = gru_learner(replace(AWKWARD, backend="vulkan", dropout=True, carry=False)), random_batch(AWKWARD)
    start, memory = learner.weights(), learner.training_state()
    learner.backward(batch, seed=5)
    slope = learner.fetch(learner.gradients)["embedding"]
    learner.update(0)

    def loss(shift, seed=5):
        learner.load_state(start | {"embedding": start["embedding"] + shift * slope}, memory)
        learner.backward(batch, seed)
        return learner.update(0)[0].nats / batch.inputs.size

    assert (loss(0.01) - loss(-0.01)) / 0.02 == pytest.approx(np.square(slope).sum(), rel=0.01)
    assert loss(0) == loss(0) != loss(0, seed=6)


def test_a_step_that_overflows_is_skipped():
    learner = gru_learner(replace(AWKWARD, backend="vulkan"))
    before = learner.weights()
    learner.device.write(learner.gradients["head"], np.array([np.nan], np.float32))
    assert learner.train_step(random_batch(AWKWARD), 1e-3)[1] and (learner.weights()["head"] == before["head"]).all()
    assert not learner.train_step(random_batch(AWKWARD), 1e-3)[1]


@pytest.mark.long
def test_one_step_runs_at_the_published_width():
    settings = replace(PROFILES["dialogue-76m"], batch=2, context=2, accumulation=1, dropout=False, device="cpu")
    theirs, ours = both(settings)
    losses = [learner.train_step(random_batch(settings), 1e-3) for learner in (theirs, ours)]
    assert losses[1] == pytest.approx(losses[0], abs=1e-4)
    assert_close(*({"moment": one.training_state()["cells.0.weight_hh_l0/exp_avg"]} for one in (theirs, ours)))
    assert Network(ours.device, ours.shape, {}, False).most_rows >= PROFILES["dialogue-76m"].context


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_resume_is_bit_exact(tmp_path, precision):
    assert_resumes_exactly(tmp_path, backend="vulkan", precision=precision, width=16, layers=2)


def test_a_run_moves_between_torch_and_vulkan(tmp_path):
    options = {"steps": 15, "dropout": False, "learning_rate": 1e-3}
    train(straight := prepared(tmp_path / "torch", **options))
    for backend in ("vulkan", "torch", "vulkan"):
        train(moved := prepared(tmp_path / "moved", backend=backend, **options), StopAt(5))
    assert_close(*({name: one.numpy() for name, one in last_checkpoint(run)[0].items()} for run in (straight, moved)))


def test_chat_and_score_on_vulkan_never_load_torch(command, tmp_path):
    (tmp_path / "talk.txt").write_text("A: Do you like dogs?\nB: Yes, I have two.\n", encoding="utf-8")
    script = (
        "import sys, regdial.cli as c; "
        "assert not c.main(['score', 'talk.txt', '--model', 'dialogue', '--backend', 'vulkan', '--json']); "
        "assert not c.main(['chat', '--backend', 'vulkan', '--seed', '0']); sys.exit('torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], input="hello\n", cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and all(line.startswith("talk.txt: ") for line in done.stderr.splitlines()), done.stderr
    scores, reply = done.stdout.splitlines()
    assert json.loads(scores) == pytest.approx(
        json.loads(command("score", tmp_path / "talk.txt", "--json").stdout), abs=1e-4
    )
    assert reply == command("chat", "--model", "dialogue", "--seed", 0, stdin="hello\n").stdout.strip()


def test_fp16_weights_that_change_the_loss_are_refused():
    weights = first_weights(shape := GruShape(16), 0)
    Talker.of(shape, weights, "vulkan", half=True)
    with pytest.raises(UserError, match="past the gate"):  # this head is below fp16's smallest number
        Talker.of(
            shape, weights | {"head": weights["head"] * 1e-8, "norms.2": weights["norms.2"] * 1e8}, "vulkan", True
        )


def test_no_adapter_and_too_large_a_model_say_what_to_do(regdial, device):
    done = regdial("chat", "--backend", "vulkan", stdin="", env={"VK_ICD_FILENAMES": "none", "VK_DRIVER_FILES": "none"})
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "mesa-vulkan-drivers" in done.stderr, done.stderr
    with pytest.raises(UserError, match="lower width"):
        device.zeros(device.most_bytes)
    with pytest.raises(UserError, match="lower context"):
        gru_learner(replace(AWKWARD, backend="vulkan", context=10_000))


@pytest.mark.long
def test_notebook_13_trains_200_steps_to_torchs_loss(command, tmp_path):
    done = command("run", "--only", "13", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    losses = read_json(tmp_path / "results/vulkan.json")["losses"]
    assert losses["vulkan"] == pytest.approx(losses["torch"], abs=0.005) and losses["vulkan"] < 3
