"""The real Hub and Kaggle clients against the fakes.

Both read their address when imported, so test_relay_services.py runs this file in a process of its own, once for each
version of the Hub client.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import pytest
from fake_services import REPO, TOKEN, FakeHub, FakeKaggle, client_environment
from relay_parts import Clock, begin, holder, publish

from regdial.cli import main
from regdial.errors import UserError
from regdial.relay.address import open_store
from regdial.relay.bundles import receive, send
from regdial.relay.lease import Lease, LeaseRefused
from regdial.relay.ledger import queued_sessions
from regdial.relay.platforms import open_platform
from regdial.relay.state import current_step
from regdial.relay.stores import StoreFull, Unavailable
from regdial.relay.tick import tick

assert "Redirect" in repr(sys.meta_path), "run this file through test_relay_services.py"
assert not {"huggingface_hub", "kaggle"} & sys.modules.keys()
SCRATCH = tempfile.TemporaryDirectory()
HUB, KAGGLE = FakeHub(), FakeKaggle(None)
ENVIRONMENT = client_environment(Path(SCRATCH.name), HUB, KAGGLE)
os.environ.clear()
os.environ.update(ENVIRONMENT)


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    HUB.reset()
    KAGGLE.reset()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)  # the client's own back-off
    return Clock(time.time())


@pytest.fixture
def relay(clock):
    relay = clock.relay(open_store(REPO))
    begin(relay, ("kaggle-gpu", "kaggle-tpu", "kaggle-cpu"))
    return relay


@pytest.fixture
def ticks(relay):
    open_platform("kaggle-cpu").set_up(relay, relay.read())
    return lambda: tick(relay, [open_platform(name) for name in relay.read()["platforms"]])


@pytest.fixture
def xet(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    HUB.xet = True


def stored_step(relay, folder):
    receive(relay, relay.read()["checkpoints"][0]["blob"], folder)
    return int((folder / "weights.safetensors").read_bytes()[:8])


def test_an_unchanged_write_skips_the_parent_check_so_every_update_differs(relay):
    stale = relay.store.read()
    HUB.commit(dict(HUB.tree))
    relay.store.commit(stale.head, stale.text, [], [])  # the trap: success, with a stale parent
    relay.update(lambda state: None)
    assert relay.store.read().text != stale.text
    with pytest.raises(Unavailable, match="412"):
        relay.store.commit(stale.head, stale.text, [], [])


def test_a_failed_read_never_gives_back_an_old_state(relay):
    relay.read()
    relay.update(lambda state: state.update(decay=True))
    HUB.fail("HEAD .*RUN_STATE", 503, times=1000)
    with pytest.raises(Unavailable):
        relay.read()


@pytest.mark.parametrize("status", [409, 412, 429, 500, 503])
@pytest.mark.parametrize("lands", [False, True])
def test_a_commit_that_reports_failure_takes_effect_exactly_once(relay, clock, status, lands):
    HUB.fail("POST .*/commit/", status, lands=lands)
    relay.update(lambda state: state["losses"].append((1, 1.0)))
    assert HUB.state["losses"] == [[1, 1.0]]
    assert status != 429 or clock.slept == [1]  # as the RateLimit header asked


def test_a_heartbeat_during_an_upload_costs_neither_the_commit_nor_a_second_upload(relay, monkeypatch, tmp_path):
    lease, upload = holder(relay), relay.store.upload
    monkeypatch.setattr(relay.store, "upload", lambda *args: (upload(*args), lease.renew(), HUB.fail("/commit/", 412)))
    before = HUB.requests.count("PUT /upload")
    publish(lease, 7)
    assert (stored_step(relay, tmp_path), HUB.requests.count("PUT /upload")) == (7, before + 1)


def test_a_holder_replaced_during_its_upload_publishes_nothing(relay, clock, monkeypatch, tmp_path):
    stale, successor, upload = holder(relay), clock.relay(open_store(REPO)), relay.store.upload

    def replaced(*args):
        upload(*args)
        clock.sleep(1801)
        publish(holder(successor), 7)

    monkeypatch.setattr(relay.store, "upload", replaced)
    with pytest.raises(LeaseRefused):
        publish(stale, 9)
    assert stored_step(successor, tmp_path) == 7
    assert len(HUB.objects) == 1  # the stale upload was announced, so it has been purged


def test_a_late_purge_spares_the_same_weights_published_again(relay, tmp_path):
    lease = holder(relay)
    paused = [publish(lease, step) for step in (1, 2, 3)][-1]  # has retired step 1
    publish(lease, 1)
    relay.prune(paused)
    assert stored_step(relay, tmp_path) == 1


def test_storage_and_history_stay_bounded(relay):
    lease = holder(relay)
    lease.squash_commits = 12
    for step in range(1, 21):
        publish(lease, step, plateau=step == 5)
        assert len(HUB.objects) <= 3 and HUB.history <= 15
    assert [c["step"] for c in (*HUB.state["checkpoints"], HUB.state["plateau"])] == [20, 19, 5]


def test_other_files_and_branches_keep_their_bytes_and_their_history(relay):
    HUB.objects["f" * 64] = b"theirs"
    HUB.commit(HUB.tree | {"relay/0ther/step.zip": "f" * 64})
    lease = holder(relay)
    lease.squash_commits = 1
    kept = publish(lease, 1)["checkpoints"][0]["blob"]["sha256"]
    HUB.commit(HUB.tree, branch="keep-this")
    for step in (2, 3, 4, 5):
        publish(lease, step)
    assert {"f" * 64, kept} < HUB.objects.keys() and len(HUB.objects) == 4
    assert "relay/0ther/step.zip" in HUB.tree and HUB.history > 10


@pytest.mark.parametrize("trouble, cure", [("full", "Free some at"), ("outage", "Try again later")])
def test_full_storage_or_an_outage_loses_nothing_and_says_what_to_do(relay, tmp_path, trouble, cure):
    lease = holder(relay)
    publish(lease, 1)
    HUB.capacity = HUB.stored_bytes if trouble == "full" else HUB.capacity
    HUB.fail(".", 503, times=1000 * (trouble == "outage"))
    with pytest.raises(StoreFull if trouble == "full" else Unavailable, match=cure):
        publish(lease, 2)
    HUB.faults, HUB.capacity = [], 10**9
    assert stored_step(relay, tmp_path) == 1
    assert current_step(publish(lease, 2)) == 2


def test_a_refused_upload_means_full_storage_whatever_its_words(relay):
    lease = holder(relay)
    HUB.fail("objects/batch", 400, times=2)
    with pytest.raises(StoreFull, match="injected"):
        publish(lease, 1)


@pytest.mark.parametrize("route", ["xet-write-token", "POST /cas/"])
@pytest.mark.parametrize("status, meaning", [(400, StoreFull), (403, StoreFull), (503, Unavailable)])
def test_a_refused_xet_upload_is_told_from_an_outage(xet, relay, route, status, meaning):
    lease = holder(relay)
    HUB.fail(route, status, times=1000)
    with pytest.raises(meaning):
        publish(lease, 1)


def test_a_xet_upload_into_full_storage_prunes_and_goes_through(xet, relay):
    lease = holder(relay)
    HUB.fail("lfs-files", 503, times=1000)
    for step in (1, 2, 3):
        publish(lease, step)
    HUB.faults = []
    HUB.capacity = HUB.stored_bytes
    assert len(HUB.objects) == 3
    assert current_step(publish(lease, 4)) == 4 and len(HUB.objects) == 2


@pytest.mark.parametrize("listing", ["names", "nothing", "404"])
def test_storage_stays_bounded_in_a_xet_v2_repo_whatever_it_lists(xet, relay, listing):
    HUB.v2 = listing
    lease = holder(relay)
    for step in range(1, 7):
        publish(lease, step, plateau=step == 2)
    assert HUB.objects.keys() == {entry for path, entry in HUB.tree.items() if path.endswith(".zip")}
    assert len(HUB.objects) == 3


def test_a_shared_xet_v2_repo_keeps_its_history_and_what_a_branch_uses(xet, relay, capsys):
    HUB.v2 = "names"
    HUB.commit(HUB.tree | {"notes.txt": b"theirs"})
    lease = holder(relay)
    kept = publish(lease, 1)["checkpoints"][0]["blob"]["path"]
    kept = HUB.tree[kept]
    HUB.commit(HUB.tree, branch="keep-this")
    for step in (2, 3, 4, 5):
        publish(lease, step)
    assert kept in HUB.objects and len(HUB.objects) == 3 and HUB.history > 10
    assert "Move the other files" in capsys.readouterr().err


def test_a_store_name_means_the_hub_beside_a_folder_of_the_owners_name(relay, capsys):
    Path("someone").mkdir()
    assert main(["relay", "finish", "--store", REPO]) == 0
    assert HUB.state["decay"] and not list(Path("someone").iterdir())
    Path(REPO).mkdir()
    assert main(["relay", "status", "--store", REPO]) == 2
    assert f"write hf:{REPO} for the Hub, or ./{REPO} for the folder" in capsys.readouterr().err
    assert main(["relay", "status", "--store", f"hf:{REPO}"]) == 0


def test_a_stage_of_many_files_goes_up_and_leaves_in_commits_that_the_hub_takes(relay, tmp_path):
    def files(folder, count):
        return {f"{folder}/{n}": send(relay, "abc123", folder, tmp_path, [], f"{folder} {n}") for n in range(count)}

    relay.update(lambda state: state.update(stages=["01", "02"]))
    (lease := Lease(relay, 1800, "kaggle-cpu")).claim(["prepare"])
    lease.hand_in(["03"], files("annotated", 105))
    shards, commit = files("shards", 105), relay.store.commit

    def watched(*args):
        commit(*args)
        assert (
            ("04" in HUB.state["stages"]) == ("shards/0" in HUB.state["files"]) == ("shards/104" in HUB.state["files"])
        )

    relay.store.commit = watched
    assert lease.hand_in(["04"], shards)["files"] == shards
    assert HUB.objects.keys() == {blob["sha256"] for blob in shards.values()} and len(HUB.tree) == 107


def test_refused_data_leaves_no_repo(tmp_path, monkeypatch, capsys):
    def refuse(run, stages):
        raise UserError("the corpus is too small")

    monkeypatch.setattr("regdial.series.runner.run_series", refuse)
    assert main(["relay", "start", "--store", REPO, "--profile", "smoke", "--platform", "local"]) == 2
    assert "too small" in capsys.readouterr().err and not HUB.exists


def test_a_repo_that_is_public_or_drops_files_is_refused(relay):
    HUB.private = False
    with pytest.raises(UserError, match="is public"):
        relay.store.create()
    HUB.commit(HUB.tree | {".gitignore": b"RUN_STATE.json"})
    with pytest.raises(UserError, match="gitignore"):
        relay.update(lambda state: None)


@pytest.mark.parametrize("token, says", [("hf_wrong", "HF_TOKEN holds a token that may write"), ("", "set HF_TOKEN")])
def test_a_bad_hub_token_gets_one_line(monkeypatch, capsys, token, says):
    monkeypatch.setenv("HF_TOKEN", token)
    assert main(["relay", "start", "--store", REPO, "--profile", "smoke"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert says in line and "hf_wrong" not in line


def test_the_token_goes_to_a_private_dataset_and_never_into_the_notebook(relay, ticks, capsys):
    open_platform("kaggle-cpu").set_up(relay, relay.read())  # a second time makes a new version
    assert "Hub token is now in the private Kaggle dataset" in capsys.readouterr().err
    ticks()
    (push,), ((name, dataset),) = KAGGLE.pushes, KAGGLE.datasets.items()
    assert dataset["private"] and list(dataset["files"].values()) == [TOKEN.encode()]
    assert push["isPrivate"] and push["enableInternet"] and push["datasetDataSources"] == [name]
    assert (push["machineShape"], push["enableGpu"]) == ("NvidiaTeslaT4", True)
    assert TOKEN not in json.dumps(push) + json.dumps(HUB.state)


@pytest.mark.parametrize("platform", ["kaggle-gpu", "colab", "lightning"])
@pytest.mark.parametrize("token", [TOKEN, "hf_oauth_dummy"])
def test_a_token_from_hf_auth_login_is_copied_nowhere(monkeypatch, capsys, platform, token):
    monkeypatch.delenv("HF_TOKEN")
    monkeypatch.setattr("fake_services.TOKEN", token)
    monkeypatch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(Path("token").resolve()))
    Path("token").write_text(token, encoding="utf-8")
    assert main(["relay", "start", "--store", REPO, "--profile", "30m", "--platform", platform]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "set HF_TOKEN" in line and token not in line
    assert not HUB.exists and not KAGGLE.blobs


def test_a_browser_login_in_hf_token_would_expire_on_kaggle_and_is_refused(monkeypatch, capsys):
    monkeypatch.setenv("HF_TOKEN", "hf_oauth_dummy")
    monkeypatch.setattr("fake_services.TOKEN", "hf_oauth_dummy")
    assert main(["relay", "start", "--store", REPO, "--profile", "30m"]) == 2
    assert "expires within 30 days" in capsys.readouterr().err and not KAGGLE.blobs


def test_nothing_more_is_dispatched_while_a_session_is_queued_or_at_work(relay, ticks, clock):
    for _ in range(3):
        ticks()
        clock.sleep(4 * 3600)
    holder(relay, "kaggle-gpu", queued_sessions(relay.read())[0]["id"])
    assert "at work" in ticks().message
    assert len(KAGGLE.pushes) == len(relay.read()["sessions"]) == 1


def test_a_refused_push_is_no_dispatch_and_a_full_queue_is_no_stall(relay, ticks):
    KAGGLE.refusal = "Maximum batch GPU session count of 2 reached."
    for _ in range(4):
        assert KAGGLE.refusal in ticks().message
    KAGGLE.refusal = ""
    assert ticks().message.startswith("Dispatched")


def test_reserved_hours_count_and_the_next_platform_takes_over(relay, ticks):
    KAGGLE.quota["gpuQuota"] |= {"timeUsed": "72000s", "timeReserved": "35000s"}
    KAGGLE.quota["tpuQuota"] |= {"timeUsed": "64800s"}
    report = ticks()
    assert report.accounts["kaggle-gpu"] == (0, 20, pytest.approx(1000 / 3600))
    (push,) = KAGGLE.pushes
    assert (push["machineShape"], push["sessionTimeoutSeconds"]) == ("TpuV5E8", 7200 + 300)
    assert "dockerImage" not in push and "kaggle" not in json.loads(push["text"])["metadata"]


def test_three_sessions_that_die_before_claiming_halt_the_run_with_kaggles_reason(relay, ticks, clock):
    for _ in range(3):
        assert ticks().message.startswith("Dispatched")
        KAGGLE.status[KAGGLE.pushes[-1]["slug"]] = {"status": "ERROR", "failureMessage": "no such device"}
        clock.sleep(601)
    assert "no such device" in ticks().state["halted"]
    assert [push["machineShape"] for push in KAGGLE.pushes] == ["NvidiaTeslaT4", "TpuV5E8", "NvidiaTeslaT4"]


def test_a_kaggle_outage_gives_up_no_session_and_sends_no_second(relay, ticks, clock):
    ticks()
    KAGGLE.down = True
    clock.sleep(3600)
    report = ticks()
    assert "queued" in report.message and report.accounts["kaggle-gpu"] == (0, None, 30)


def test_a_push_in_doubt_blocks_the_next_until_kaggle_denies_it(relay, ticks, clock):
    KAGGLE.down = True
    assert "in doubt" in ticks().message
    KAGGLE.down = False
    assert "queued" in ticks().message
    clock.sleep(601)
    assert "no such kernel" in ticks().state["sessions"][0]["outcome"] and len(KAGGLE.pushes) == 1


@pytest.mark.parametrize("lack, says", [("quota", "verify your phone"), ("storage", "free some")])
def test_start_checks_before_it_spends_anything(capsys, lack, says):
    if lack == "quota":
        KAGGLE.quota["gpuQuota"] = {"timeUsed": "0s"}
    else:
        open_store(REPO).create()  # the Hub's client 1.x can see only what this repo uses
        HUB.capacity = 5 * 10**9
    assert main(["relay", "start", "--store", REPO, "--profile", "125m"]) == 2
    assert says in capsys.readouterr().err
    assert HUB.exists == (lack == "storage") and "RUN_STATE.json" not in HUB.tree and not KAGGLE.datasets
    assert main(["relay", "start", "--store", REPO, "--profile", "125m", "--storage", "1000"]) == 2 * (lack == "quota")


def test_start_prints_hours_and_weeks(capsys):
    assert main(["relay", "start", "--store", REPO, "--profile", "125m"]) == 0
    said = capsys.readouterr().err
    assert "156.3 hours" in said and "5.2 weeks" in said  # 7.88B tokens at 14,000 a second, 30 hours a week
    assert main(["relay", "start", "--store", REPO]) == 0
    assert (HUB.state["request"]["profile"], HUB.state["prepare_here"]) == ("125m", False)
