"""Preparation as part of the relay. `benchmarks/rehearsal.py` does the same from notebook 01 to the export."""

import json
import zipfile
from contextlib import closing

import polars as pl
import pytest
from fake_datasets import DatasetHub, parquet, point_clients_at
from relay_machines import begin, holds, machine, publish_sources, session
from relay_parts import Clock
from relay_parts import begin as begin_state

from regdial.corpus.build import build
from regdial.dials import labelling
from regdial.dials.annotator import Annotator
from regdial.files import content_digest, files_under, write_text
from regdial.relay import bundles
from regdial.relay.lease import Lease
from regdial.relay.ledger import stall_reason
from regdial.relay.stores import FolderStore
from regdial.runs.folder import Run


@pytest.mark.long
def test_the_30m_sources_survive_dropped_connections_a_kill_and_a_new_revision(tmp_path, monkeypatch):
    settings = {"documents": 600, "held_out": 0.1, "workers": 1, "checkpoint_seconds": 0}
    with closing(DatasetHub()) as hub:
        publish_sources(hub, settings["documents"], shards=1)
        point_clients_at(hub.url, tmp_path / "hf", monkeypatch.setattr)
        build(straight := Run.open("30m", tmp_path / "straight", overrides=settings))

        begin(hub, tmp_path / "user", json.dumps(straight.request), drop_every=60)
        session(hub, machine(tmp_path / "first", hub), killed_when=holds("work/01/"))
        assert hub.state["stages"] == []
        hub.publish("mookiezi/Discord-Dialogues", {"train.parquet": parquet({"text": ["a later revision"]})})
        log = session(hub, machine(tmp_path / "second", hub), killed_when=holds("corpus/"))
        assert "Resuming" in log and hub.dropped > 3
        assert sorted(hub.state["files"]) == ["corpus/0", "records/01"]
        (tmp_path / "corpus.zip").write_bytes(hub.objects[hub.state["files"]["corpus/0"]["sha256"]])
    with zipfile.ZipFile(tmp_path / "corpus.zip") as archive:
        archive.extractall(tmp_path / "relayed")
    assert content_digest(tmp_path / "relayed/corpus") == content_digest(straight / "corpus")


@pytest.fixture
def preparing(tmp_path):
    relay = Clock().relay(FolderStore(tmp_path / "store"))
    begin_state(relay)
    relay.update(lambda state: state.update(stages=[]))
    return relay


def claimed(relay):
    lease = Lease(relay, 1800, "kaggle-cpu")
    lease.claim(["prepare"])
    return lease


def keep(lease, stage, file):
    write_text(file, "a finished part")
    with bundles.temporary_bundle("abc123", "work", file.parent, [file], file.name) as (blob, zipped):
        return lease.store_parts(f"work/{stage}/{file.name}", blob, zipped)["files"][f"work/{stage}/{file.name}"]


def test_sessions_that_finish_parts_are_no_stall(preparing, tmp_path):
    for number in range(3):
        keep(lease := claimed(preparing), "01", tmp_path / str(number))
        assert not stall_reason(lease.release("out of time"))
    claimed(preparing).release("out of time")
    assert stall_reason(claimed(preparing).release("out of time"))


def test_the_session_of_04_downloads_only_what_it_reads(preparing, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bundles, "BUNDLE_BYTES", 10)
    run, lease = Run(tmp_path / "first", preparing.read()["request"]), claimed(preparing)
    for stage in ("01", "02", "03"):
        keep(lease, stage, tmp_path / f"part{stage}")
        for name in (f"{path}/{number}" for path in run.stages[stage].writes for number in range(4)):
            write_text(run / name, "12345")
        write_text(run / f"stamps/{stage}.json", "{}")
        lease.hand_in([stage], bundles.send_outputs(preparing, preparing.read(), run, [stage]))
    keep(lease, "04", tmp_path / "lot")
    (tmp_path / "store" / keep(lease, "04", tmp_path / "rotten")["path"]).write_bytes(b"rot")
    state = preparing.read()
    assert [name for name in state["files"] if name.startswith("annotated")] == ["annotated/0", "annotated/1"]
    state["files"]["corpus/as-release-0.1.0-left-it"] = {"path": "absent", "sha256": "", "bytes": 0}
    bundles.restore(preparing, state, tmp_path / "second")
    arrived = {path.name for path in (tmp_path / "second").iterdir()}
    assert (
        arrived == {".sealed", "annotated", "annotator", "lot", "stamps", "run.json"}
        and "made again" in capsys.readouterr().err
    )


def test_labelling_resumes_unless_the_annotator_changed(tmp_path, monkeypatch):
    run, label, labelled = Run.open("smoke", tmp_path), labelling._label, []
    (run / "corpus").mkdir()
    for name in "ab":
        pl.DataFrame({"text": [f"{name} is bussin fr 💀", "Kind regards."]}).write_parquet(
            run / f"corpus/{name}.parquet"
        )

    def killed_at_the_second(task):
        if task[0].stem == "b" and len(labelled) < 3:
            raise KeyboardInterrupt
        labelled.append(task[0].stem)
        label(task)

    monkeypatch.setattr(labelling, "_label", killed_at_the_second)
    for classic in (True, False):
        Annotator.shipped(classic).save(run / "annotator")
        with pytest.raises(KeyboardInterrupt):
            labelling.label_corpus(run)
    labelled.append("resumed")
    labelling.label_corpus(run)
    assert labelled == ["a", "a", "resumed", "b"] and not list(tmp_path.glob(".*-work"))
    stored = pl.read_parquet(files_under(run / "annotated"))
    assert len(stored) == 4 and stored.drop("text").equals(Annotator.shipped().annotate(stored["text"]))
