"""The names of a run's speakers and members are hidden, whatever holds the messages."""

import json
import tarfile
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from exports import zipped
from fake_datasets import parquet
from source_parts import loopback_hub, texts, write

from regdial.corpus import conversations, roster, sources
from regdial.errors import UserError
from regdial.gru import alphabet, shards
from regdial.reading import names
from regdial.runs.folder import Run
from regdial.tokens import exchanges

MEMBERS = [
    {"id": "U1", "name": "nq", "real_name": "Nora Quill", "profile": {"display_name": ""}},
    {"id": "U2", "name": "tv", "real_name": "Tobias Vance", "profile": {"display_name": ""}},
]
ASKS = "author,text\nTobias Vance,ask Nora Quill about it\n"
ANSWERS = "author,text\nNora Quill,Tobias knows best\n"
HIDDEN = ["ask <|user|> about it", "<|user|> knows best"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def served(tmp_path, monkeypatch):
    with loopback_hub(tmp_path, monkeypatch) as served:
        yield served


def slack_files(*days):
    """An export in which the second member speaks first, and only `users.json` has names."""
    files = {"users.json": json.dumps(MEMBERS)}
    number = 0
    for day, said in enumerate(days, 1):
        records = []
        for text in said:
            number += 1
            records.append({"type": "message", "user": f"U{1 + number % 2}", "text": text, "ts": f"{number}"})
        files[f"general/2024-03-{day:02}.json"] = json.dumps(records)
    return files


def unpacked(files):
    for name, content in files.items():
        write(Path("export", name), content)
    return ["export"]


def as_zip(files):
    return [write(Path("export.zip"), zipped(files))]


def as_tar(files):
    """With the list of members last."""
    unpacked(files)
    with tarfile.open("export.tgz", "w:gz") as archive:
        for name in sorted(files):
            archive.add(f"export/{name}", name)
    return ["export.tgz"]


def one_by_one(files):
    unpacked(files)
    return [f"export/{name}" for name in files]


@pytest.mark.parametrize("holder", [unpacked, as_zip, as_tar, one_by_one])
def test_a_member_is_hidden_and_can_be_chosen_whatever_holds_the_export(holder):
    data = holder(slack_files(["ask Nora Quill about it"], ["Tobias knows best"]))
    run = Run.open("smoke", "run", data)
    sources.check(sources.sources_for(run))
    assert texts(run) == HIDDEN
    run = Run.open(out="run", overrides={"speaker": "nora quill"})
    sources.check(sources.sources_for(run))
    assert texts(run) == HIDDEN[1:]


def test_a_speaker_who_is_in_no_file_is_named_as_the_cause():
    run = Run.open("smoke", "run", [write(Path("a.csv"), ASKS)], overrides={"speaker": "Nora"})
    with pytest.raises(UserError, match="no message from 'Nora'.*'Tobias Vance'"):
        sources.check(sources.sources_for(run))


def test_a_speaker_of_one_file_is_hidden_in_the_others_and_a_new_one_outdates_their_parts():
    data = [write(Path("a.csv"), ASKS), write(Path("notes.txt"), "Tobias knows best\n")]
    before = sources.parts(Run.open("smoke", "run", data))[0].key
    run = Run.open("smoke", "run", [*data, write(Path("b.csv"), ANSWERS)])
    assert texts(run) == [*HIDDEN, HIDDEN[1]]
    assert sources.parts(run)[0].key != before


def test_a_name_is_hidden_however_long_before_its_owner_speaks(monkeypatch):
    monkeypatch.setattr(names, "LOOK_AHEAD", 2)
    monkeypatch.setattr(roster, "_PATIENCE", 2)
    data = write(Path("a.csv"), ASKS + "Tobias Vance,hello\n" * 9 + "Nora Quill,hi\n")
    assert texts(Run.open("smoke", "run", [data]))[0] == HIDDEN[0]


def test_a_hub_datasets_authors_are_hidden_in_every_shard_and_one_can_be_chosen(served):
    shards = {
        "a.parquet": parquet({"author": ["Tobias Vance"], "text": ["ask Nora Quill about it"]}),
        "b.parquet": parquet({"author": ["Nora Quill"], "text": ["Tobias knows best"]}),
    }
    served.publish("me/chat", shards)
    assert texts(Run.open("smoke", "run", ["hf:me/chat"])) == HIDDEN
    run = Run.open(out="run", overrides={"speaker": "Nora Quill"})
    sources.check(sources.sources_for(run))
    assert texts(run) == HIDDEN[1:]


def test_the_authors_of_a_listed_hub_source_are_hidden(served, monkeypatch):
    served.publish("me/chat", {"a.csv": (ASKS + ANSWERS.partition("\n")[2]).encode()})
    entry = sources.read_table("sources")["reddit"] | {"datasets": ["hf:me/chat"], "column": "text"}
    monkeypatch.setattr(sources, "read_table", lambda name: {"reddit": entry})
    assert texts(Run.open("30m", "run")) == HIDDEN


def long_talk():
    lines = conversations.SAMPLE.read_text(encoding="utf-8").splitlines()
    return [f"{line.partition(': ')[2]} So says Nora Quill." for line in lines if ": " in line][:200]


@pytest.mark.parametrize("holder", [unpacked, as_zip])
def test_the_gru_and_reply_tuning_learn_no_members_name(holder):
    (export,) = holder(slack_files(long_talk()))
    shards.prepare(Run.open("dialogue-smoke", "gru", [export]))
    learned = "".join(alphabet.SYMBOLS[id] for record in shards.read_records(Path("gru/shards")) for id in record.ids)
    replies = " ".join(exchanges.read(Run.open("smoke", "llama", overrides={"chats": export}))["text"])
    assert "So says" in learned and "So says someone" in replies
    assert "Quill" not in learned + replies and "Nora" not in replies


def test_a_speaker_of_one_log_is_hidden_in_another():
    data = [
        write(Path("a.txt"), "Tobias: ask Nora Quill\nIda: I will\n"),
        write(Path("b.txt"), "Nora Quill: hi\nIda: yo\n"),
    ]
    run = Run.open("dialogue-smoke", "run", data)
    found = conversations.read(conversations.Selection(run.data, "dialogue", ""), run, Counter())
    assert found.people.hide(found.by_source["log 1"][0][0].text, "someone") == "ask someone"


def test_a_fitted_dial_quotes_no_speaker_of_either_file(command):
    things = "page title map list link photo table date summary menu chart logo".split()
    low = [f"Nora Quill, just fix the {thing}." for thing in things] + [f"Fix the {thing}." for thing in things]
    high = [f"Thanks Tobias, could you please check the {thing}?" for thing in things]
    pl.DataFrame({"author": "Tobias Vance", "text": low}).write_csv("low.csv")
    pl.DataFrame({"author": "Nora Quill", "text": high}).write_csv("high.csv")
    done = command(*"dial fit polite --low low.csv --high high.csv".split())
    assert done.returncode == 0, done.stderr
    stored = Path("polite.json").read_text(encoding="utf-8").lower()
    assert "please" in stored and not any(word in stored for word in ("nora", "quill", "tobias", "user"))
