"""The lease, the tick and the ledger on a folder, with a clock that the test moves."""

import json
import re
import zipfile

import pytest
import yaml
from relay_parts import Clock, begin, holder, publish

from regdial.cli import main
from regdial.errors import UserError
from regdial.files import files_under, sha256
from regdial.places import notebook_path
from regdial.relay import actions
from regdial.relay.address import open_store
from regdial.relay.bundles import Damaged, receive
from regdial.relay.launching import Platform, Refused
from regdial.relay.lease import Lease, LeaseRefused
from regdial.relay.ledger import Quota, queued_sessions, reconcile, summary
from regdial.relay.page import status_page
from regdial.relay.state import current_step
from regdial.relay.stores import FolderStore
from regdial.relay.tick import tick


class Cloud(Platform):
    name, weekly_hours = "cloud", 30.0

    def __init__(self):
        self.launched, self.refusal = [], None

    def launch(self, store, state, session, seconds):
        if self.refusal:
            raise Refused(self.refusal)
        self.launched.append(seconds)

    def ended(self, state, session):
        return None


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def relay(clock, tmp_path):
    relay = clock.relay(FolderStore(tmp_path / "store"))
    begin(relay)
    return relay


def test_a_lease_is_refused_while_it_is_renewed_and_fenced_once_it_is_taken(relay, clock):
    first = holder(relay)
    for _ in range(4):
        clock.sleep(600)
        first.renew()
        with pytest.raises(LeaseRefused, match="holds the lease"):
            holder(relay)
    clock.sleep(1801)
    publish(holder(relay), 5)
    for act in (first.renew, lambda: publish(first, 9), lambda: first.release("done")):
        with pytest.raises(LeaseRefused, match="passed on"):
            act()
    assert (current_step(relay.read()), relay.read()["sessions"][0]["outcome"]) == (5, "lost")


def test_stored_bytes_and_the_state_stay_bounded_over_40_checkpoints(relay, tmp_path):
    (theirs := tmp_path / "store/relay/0ther/step.zip").parent.mkdir(parents=True)
    theirs.write_bytes(b"theirs")
    lease, peak = holder(relay), 0
    for step in range(1, 41):
        publish(lease, step, plateau=step == 10, size=50_000)
        peak = max(peak, sum(file.stat().st_size for file in files_under(tmp_path / "store")))
    assert 150_000 < peak < 165_000  # three checkpoints and the state
    assert theirs.read_bytes() == b"theirs"


def test_pruning_stays_in_the_runs_own_folder_whatever_the_state_says(relay, tmp_path):
    (tmp_path / "store/notes.zip").write_bytes(b"mine")
    (tmp_path / "store/relay/abc123").mkdir(parents=True)
    paths = ("notes.zip", "relay/abc123/../../notes.zip")
    relay.prune(relay.read() | {"retired": [{"path": path, "sha256": "", "bytes": 4} for path in paths]})
    assert (tmp_path / "store/notes.zip").exists()


def test_a_bundle_that_is_altered_or_reaches_outside_its_folder_is_refused(relay, tmp_path):
    blob = publish(holder(relay), 1)["checkpoints"][0]["blob"]
    with zipfile.ZipFile(file := tmp_path / "store" / blob["path"], "w") as archive:
        archive.writestr("../outside", "x")
    for address in (blob, blob | {"sha256": sha256(file)}):
        with pytest.raises(Damaged):
            receive(relay, address, tmp_path / "inside")
    assert not (tmp_path / "outside").exists()


def test_three_sessions_that_end_on_one_step_halt_the_run_until_it_is_started_again(relay, clock):
    cloud = Cloud()
    for step in (4, 4, 8, 8, 8):
        assert tick(relay, [cloud]).message.startswith("Dispatched")
        publish(holder(relay, "cloud", queued_sessions(relay.read())[0]["id"]), step)
        clock.sleep(1801)  # killed: the tick closes its line
    assert "at step 8" in tick(relay, [cloud]).state["halted"] and len(cloud.launched) == 5
    assert summary(relay.read(), clock.now)["state"] == "halted"
    with pytest.raises(UserError, match="relay start"):
        holder(relay)
    actions.resume(relay, {"lease_seconds": "60"})
    assert tick(relay, [cloud]).message.startswith("Dispatched")


def test_the_ledger_rations_a_platform_that_reports_no_quota(relay, clock):
    cloud = Cloud()
    for step in range(1, 4):
        tick(relay, [cloud])
        lease = holder(relay, "cloud", queued_sessions(relay.read())[0]["id"])
        clock.sleep(cloud.launched[-1])
        publish(lease, step)
        lease.release("out of time")
    assert [seconds / 3600 for seconds in cloud.launched] == [12, 12, 6]
    assert "used up" in tick(relay, [cloud]).message
    clock.sleep(7 * 24 * 3600)
    assert tick(relay, [cloud]).message.startswith("Dispatched")


def test_a_platforms_own_count_overrules_the_ledger_and_a_cap_binds_both(relay, clock):
    lease = holder(relay, "cloud")
    clock.sleep(2 * 3600)
    state, quota = lease.release("done"), Quota(used=11, reserved=4, allowed=30, refresh=clock.now + 3600)
    assert reconcile(state, "cloud", 99, quota, clock.now) == (2, 9, 15)
    assert reconcile(state | {"platforms": {"cloud": 5}}, "cloud", 99, quota, clock.now) == (2, 9, 3)


def test_an_idle_tick_commits_nothing(relay):
    holder(relay)
    head = relay.store.read().head
    tick(relay, [Cloud()])
    assert relay.store.read().head == head


def test_the_page_shows_the_run_and_keeps_outside_text_as_text(relay, clock):
    lease, cloud = holder(relay), Cloud()
    for step in (20, 60):
        publish(lease, step)
    lease.release("failed: <img src=x>")
    cloud.refusal = "<script>alert(1)</script>"
    page = status_page("<b>store", tick(relay, [cloud]), clock.now)
    assert not re.search("<script|<img|<b>", page) and "&lt;script&gt;" in page and "&lt;img" in page
    assert all(
        part in page for part in ("<div ><svg", "690,180", "61,440", "<td>30.00</td>", "<td>0.05</td>")
    )  # 180 s are left


def test_a_dispatch_run_twice_gives_one_holder(relay):
    tick(relay, [Cloud()])
    twins = [Lease(relay, 1800, "cloud", queued_sessions(relay.read())[0]["id"]) for _ in range(2)]
    twins[0].claim(["train"])
    with pytest.raises(LeaseRefused):
        twins[1].claim(["train"])


@pytest.mark.parametrize("name", ["store", "./a/b", "./here/store", "a/b/c"])
def test_these_names_are_folders(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    assert open_store(name).name == str((tmp_path / name).resolve())


@pytest.mark.parametrize(
    "command, says",
    [
        ("status --store nowhere", "holds no run"),
        ("work --store nowhere", "holds no run"),
        ("status --store damaged", "damaged"),
        ("status --store later", "upgrade regdial"),
        ("start --store later/RUN_STATE.json/", "is a file"),
        ("start --store new --platform kaggle", "choose from"),
        ("start --store new --platform kaggle-gpu", "cannot reach a folder"),
        ("start --store new --platform local=lots", "hours a week"),
        ("start --store new --prepare kaggle", "--prepare here"),
        ("start --store new --branch", "no run to branch"),
        ("start --store store --profile quick", "another --store"),
        ("start --store store --set width=128", "another --store"),
        ("start --store store --set steps=500", "--branch"),
        ("start --store store --set stpes=500", "'steps'"),
        ("start --store store --branch", "no plateau"),
        ("fetch --store store", "no model yet"),
        ("fetch --store store --ending 3", "0 earlier endings"),
        ("pack --store store", "cannot reach a folder"),
        ("pack 99 --store store --platform local", "no notebook 99"),
        ("tick --store store --watch -5", "--watch"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(relay, tmp_path, monkeypatch, capsys, command, says):
    monkeypatch.chdir(tmp_path)
    for name, text in (("damaged", '{"format": 1'), ("later", json.dumps(relay.read() | {"format": 99}))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "RUN_STATE.json").write_text(text, encoding="utf-8")
    before = relay.store.read()
    assert main(["relay", *command.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert says in line and relay.store.read() == before


def test_the_scheduled_tick_is_off_until_a_store_is_named_and_installs_no_torch():
    workflow = notebook_path("any").parents[1] / ".github/workflows/relay.yml"
    job = yaml.safe_load(workflow.read_bytes())["jobs"]["tick"]
    commands = "\n".join(step.get("run", "") for step in job["steps"])
    assert "vars.REGDIAL_STORE" in job["if"] and "relay tick" in commands
    assert "--no-deps" in commands and "torch" not in commands and "${{" not in commands
