"""`regdial check`. The functions at the end stand in for checks, and run in the real child processes."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from regdial.checkup import runner as checkup
from regdial.checkup.result import CheckResult
from regdial.checkup.runner import Check
from regdial.errors import UserError
from regdial.settings import PROFILES


@pytest.fixture
def table(monkeypatch, tmp_path):
    """Put this file's functions of the given names in place of the checks."""
    monkeypatch.setenv("CHECKUP_PID_FILE", str(tmp_path / "pid"))
    monkeypatch.setattr(checkup, "CHILD_COMMAND", [sys.executable, __file__])
    return lambda *names: monkeypatch.setattr(checkup, "CHECKS", {name: Check(1, vital=True) for name in names})


def test_a_crash_or_an_error_is_reported_and_the_rest_go_on(table, command):
    table("crashing", "raising", "sound")
    done = command("check", "--json", "--set", "precision=fp16")
    assert done.returncode == 1
    crashed, raised, passed = map(json.loads, done.stdout.splitlines())
    assert crashed["status"] == "failed" and "code 11" in crashed["says"] and "bad kernel" in crashed["says"]
    assert raised == {"check": "raising", "status": "failed", "says": "RuntimeError: no such kernel"}
    assert passed == {"check": "sound", "status": "ok", "says": "It works.", "precision": "fp16"}


def test_every_check_has_code_and_the_parent_process_loads_no_torch():
    from regdial.checkup import child

    assert list(child.FUNCTIONS) == list(checkup.CHECKS)
    code = "import sys, regdial.cli.check; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_session_logs_the_traceback_of_a_check_that_it_fails(table, capsys):
    table("raising")
    with pytest.raises(UserError, match="the raising check.*no such kernel"):
        checkup.require_vital_checks(PROFILES["quick"])
    log = capsys.readouterr().err
    assert "in raising" in log and "and a page of details" in log


def test_a_hang_is_reported_and_leaves_no_process(table, tmp_path, monkeypatch):
    def until_it_hangs(self, timeout=None, wait=subprocess.Popen.wait):
        while timeout and not (tmp_path / "pid").exists():
            assert self.poll() is None
            time.sleep(0.05)
        return wait(self, timeout and 0.01)

    table("hanging")
    monkeypatch.setattr(subprocess.Popen, "wait", until_it_hangs)
    ((_, finding),) = checkup.run_checks(PROFILES["quick"], seconds=30)
    assert finding.status == "failed" and "30 s" in finding.says
    pid = int((tmp_path / "pid").read_text(encoding="ascii"))
    for _ in range(600):
        if not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
            return
        time.sleep(0.05)
    pytest.fail("the check's own child lives on")


def test_checks_that_all_hang_end_within_five_minutes(monkeypatch):
    now = [0.0]

    def hang(check, settings, seconds):
        now[0] += seconds
        return CheckResult("failed", "")

    monkeypatch.setattr(checkup.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(checkup, "run_in_child", hang)
    assert [name for name, _ in checkup.run_checks(PROFILES["quick"])] == list(checkup.CHECKS) and 250 < now[0] < 300


def test_the_real_command_tries_several_ranks(command):
    done = command("check", "--only", "ranks", "--set", "device=cpu", "--json")
    found = json.loads(done.stdout)
    assert (done.returncode, found["status"], found["ranks"]) == (0, "ok", 2), found


def test_a_wrong_kernel_fails_its_check(monkeypatch):
    from regdial.checkup import probes
    from regdial.llama import attention

    monkeypatch.setattr(attention, "packed", lambda starts, device: attention.causal)  # blind to document borders
    assert probes.attention(PROFILES["quick"], 60).status == "failed"


@pytest.mark.kaggle_image
@pytest.mark.parametrize("product", ["normed_product", "gated_product"])
def test_a_backward_pass_that_is_wrong_in_low_precision_fails_the_precision_check(monkeypatch, product):
    import torch

    from regdial.checkup import probes
    from regdial.llama import model

    right = getattr(model, product)

    def wrong(x, *others):
        if torch.is_autocast_enabled("cpu"):
            x = 2 * x.detach() - x  # the same value, and the opposite gradient
        return right(x, *others)

    settings = replace(PROFILES["30m"], device="cpu", precision="bf16")
    assert probes.precision(settings, 60).status == "ok"
    monkeypatch.setattr(model, product, wrong)
    found = probes.precision(settings, 60)
    assert found.status == "failed" and "gradient" in found.says


def test_the_forecast_times_what_it_can_scales_the_rest_and_names_what_does_not_fit(monkeypatch):
    from regdial.checkup import forecast
    from regdial.checkup import gru_forecast as dialogue
    from regdial.training import plan

    monkeypatch.setattr(plan, "memory_free", lambda device: 8 * 10**9)
    rows = forecast.speed(replace(PROFILES["quick"], device="cpu", precision="fp32"), seconds=0).facts["profiles"]
    assert list(rows) == ["smoke", "quick", "reference", "30m", "125m", "400m", "1b"]
    assert rows["smoke"]["timed"] and not rows["125m"]["timed"] and "needs about" in rows["1b"]["refused"]
    assert rows["125m"]["hours"] * 3600 * rows["125m"]["tokens_per_second"] == pytest.approx(29_755 * 256 * 1024)
    rows = dialogue.speed(PROFILES["quick"], seconds=0).facts["profiles"]
    assert rows["dialogue-smoke"]["timed"] and rows["dialogue"]["hours"] > rows["dialogue-smoke"]["hours"] > 0


def test_a_whole_step_is_worked_out_from_steps_of_a_few_passes(monkeypatch):
    from regdial.checkup import forecast

    now = [0.0]
    learner = SimpleNamespace(
        train_step=lambda passes, rate: now.append(now[-1] + 2 * passes + 5)
    )  # the update takes 5 s
    monkeypatch.setattr(forecast.time, "perf_counter", lambda: now[-1])
    trial = forecast.Trial(1, 1, 1, lambda: learner, lambda passes: passes)
    assert [forecast.step_seconds(trial, passes) for passes in (1, 2, 64)] == [7, 9, 133]


def crashing(settings, seconds):
    print("bad kernel", flush=True)
    os._exit(11)


def raising(settings, seconds):
    raise RuntimeError("no such kernel\nand a page of details")


def sound(settings, seconds):
    return CheckResult("ok", "It works.", {"precision": settings.precision})


def hanging(settings, seconds):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    file = Path(os.environ["CHECKUP_PID_FILE"])
    file.with_suffix(".new").write_text(str(child.pid), encoding="ascii")
    file.with_suffix(".new").rename(file)
    child.wait()


if __name__ == "__main__":
    from regdial.checkup import child as check_process

    check_process.FUNCTIONS.update({check.__name__: check for check in (crashing, raising, sound, hanging)})
    check_process.run_requested_check(Path(sys.argv[1]))
