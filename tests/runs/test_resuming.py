"""A run remembers what it was asked, notices edits and new versions, and never trains again unasked.

The runner's notebooks are replaced by a few lines that write each stage's files from what it reads.
"""

from dataclasses import replace
from pathlib import Path

import pytest

from regdial.errors import UserError
from regdial.files import content_digest, digest, read_json, remove, write_json, write_text
from regdial.runs.folder import Run
from regdial.series import alone
from regdial.series import runner as series
from regdial.settings.tracks import STAGES

PREPARATION = ["01", "02", "03", "04"]
START = "--profile smoke --data chat.txt --out R"


def execute(name, folder, parameters):
    run = Run.open(out=folder)
    stage = name[:2]
    run.begin(stage)
    for path in STAGES[stage].writes:
        file = run / path if "." in path else run / path / "part"
        write_text(file, digest([run.stamps.key(stage), STAGES[stage].version]))
    if stage == "06":
        write_json(run / "results/training.json", {"key": run.stamps.key("06")})
    run.finish(stage)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setattr(series, "execute", execute)
    monkeypatch.setattr("os.fsync", lambda handle: None)
    monkeypatch.chdir(tmp_path)
    for name in ("chat.txt", "more.txt", "terms.txt", "talks.txt", "polite.json"):
        Path(name).write_text(name, encoding="utf-8")


@pytest.fixture
def ran(command):
    """The stages that `regdial run` ran, given these options."""

    def call(options, cwd=None):
        done = command("run", *options.split(), cwd=cwd)
        assert done.returncode == 0, done.stderr
        return [line[:2] for line in done.stdout.splitlines() if line.endswith(": running")]

    return call


@pytest.fixture
def refusal(command):
    """The message with which a command stops, having changed nothing."""

    def call(words):
        before = content_digest(Path())
        done = command(*words.split())
        assert done.returncode == 2 and content_digest(Path()) == before, done.stderr
        return done.stderr.splitlines()[-1]

    return call


@pytest.fixture
def upgrade(monkeypatch):
    return lambda: monkeypatch.setitem(STAGES, "01", replace(STAGES["01"], version=STAGES["01"].version + 1))


def edit(name):
    Path(name).write_text("edited", encoding="utf-8")


def test_a_run_remembers_all_it_was_asked_from_any_working_directory(ran):
    files = "terms=terms.txt chats=talks.txt dials=slang,polite.json"
    ran(f"{START} --column body --speaker Nora --format csv --set seed=4 {files} --only 01")
    before = read_json(Path("R/run.json"))
    Path("elsewhere").mkdir()
    assert ran("--out ../R --only 01 --set steps=100", cwd="elsewhere") == ["01"]
    assert ran("--out ../R", cwd="elsewhere")[0] == "02"
    assert read_json(Path("R/run.json")) == before | {"overrides": before["overrides"] | {"steps": 100}}


def test_a_notebooks_settings_add_to_the_earlier_ones_and_an_empty_value_clears_one():
    Run.open("smoke", "R", overrides={"speaker": "Nora", "base": "owner/name", "terms": "terms.txt"})
    run = Run.open(out="R", overrides={"steps": 7})
    assert (run.settings.speaker, run.base, run.terms.name) == ("Nora", "owner/name", "terms.txt")
    run = Run.open(out="R", overrides={"speaker": "", "base": "", "terms": ""})
    assert (run.settings.speaker, run.base, run.terms, run.settings.steps) == ("", "", None, 7)


def test_a_new_profile_brings_its_own_base_and_a_new_rate_is_not_overruled_by_an_earlier_one():
    Run.open("quick", "R", overrides={"scaled_rate": 0.03})
    assert Run.open(out="R", overrides={"learning_rate": 0.001}).settings.peak_rate == 0.001
    assert Run.open("chat-smoke", "R").base == "reference"
    assert Run.open("smoke", "R").base == ""


def test_a_run_resumes_on_its_data_until_other_data_is_named(ran, refusal):
    ran(f"{START} --only 02")
    assert ran("--out R")[0] == "03"
    assert ran("--out R") == []
    assert "reads your own data" in refusal("run --out R --set sources=nltk")
    assert ran("--out R --data more.txt")[0] == "01"


@pytest.mark.parametrize(("file", "first"), [("chat.txt", 0), ("terms.txt", 1), ("polite.json", 2), ("talks.txt", 3)])
def test_an_edit_upstream_of_only_is_made_again_before_training_and_refused_after(ran, refusal, file, first):
    ran(f"{START} --set terms=terms.txt chats=talks.txt dials=polite.json --only 04")
    edit(file)
    assert ran("--out R --only 06") == [*PREPARATION[first:], "06"]
    Path(file).write_text("edited again", encoding="utf-8")
    for options in ("", "--only 07", "--only 06 --set workers=2"):
        said = refusal(f"run --out R {options}")
        assert f"{file} has changed" in said and f"--out R --only {PREPARATION[first]}`" in said
    assert ran(f"--out R --only {PREPARATION[first]}") == [PREPARATION[first]]
    assert "06" in ran("--out R")


def test_a_notebook_and_the_train_command_notice_an_edit_too(ran):
    ran(f"{START} --only 04")
    edit("chat.txt")
    with pytest.raises(UserError, match="out of date; run notebook 01_corpus"):
        Run.open(out="R").begin("06")
    Path("chat.txt").write_text("edited again", encoding="utf-8")
    run = Run.open(out="R")
    alone.catch_up(run, "06")
    assert run.done("04") and run.request["data"][0]["digest"] == content_digest(Path("chat.txt"))


def test_a_prepared_run_trains_without_its_data_but_not_with_a_part_of_it_gone(ran, refusal):
    ran("--profile smoke --data chat.txt more.txt --out R --only 04")
    Path("more.txt").unlink()
    assert "more.txt is gone" in refusal("run --out R --only 06")
    Path("chat.txt").unlink()
    assert ran("--out R --only 06") == ["06"]
    assert "chat.txt does not exist" in refusal("run --out R --only 01")


def test_a_new_version_of_a_stage_is_made_again_in_an_untrained_run(ran, upgrade):
    ran(f"{START} --only 04")
    upgrade()
    assert ran("--out R --only 06") == [*PREPARATION, "06"]


@pytest.mark.parametrize("finished", [True, False])
def test_a_new_version_leaves_training_alone_until_asked(ran, command, upgrade, finished):
    ran(f"{START} --only {'06' if finished else '04'}")
    if not finished:
        write_json(Path("R/checkpoints/step_00000005/state.json"), {"key": Run.open(out="R").stamps.key("06")})
    upgrade()
    assert ran("--out R --only 04") == ["04"]
    done = command("run", "--out", "R")
    assert "01_corpus: up to date" in done.stdout and "`regdial run --out R --only 01`" in done.stderr
    assert ran("--out R --only 01") == ["01"]
    assert "06" in ran("--out R")


@pytest.mark.parametrize("change", ["steps=9", "seed=9"])
def test_a_new_training_never_reads_the_old_versions_corpus(ran, upgrade, change):
    ran(f"{START} --only 06")
    upgrade()
    assert ran(f"--out R --only 06 --set {change}") == [*PREPARATION, "06"]


def test_a_lost_corpus_of_an_old_version_does_not_start_a_new_training(ran, refusal, upgrade):
    ran(START)
    upgrade()
    remove(Path("R/corpus"))
    assert "would make it differently" in refusal("run --out R")


def test_a_relays_copy_goes_on_with_the_text_it_began_with(ran, upgrade):
    ran(f"{START} --only 03")
    Run.open(out="R").stamps.seal()
    upgrade()
    edit("chat.txt")
    assert ran("--out R --only 04") == ["04"]


def test_a_relay_takes_neither_unnamed_data_nor_an_old_corpus(ran, refusal, upgrade):
    ran("--profile smoke --data chat.txt --only 06")
    assert "your own data" in refusal("relay start --profile smoke --store ./store")
    upgrade()
    assert "another release" in refusal("relay start --out outputs/smoke --store ./store")


def test_results_and_cards_name_neither_the_speaker_nor_the_export():
    Path("chat.txt").rename("Chat with Nora.txt")
    run = Run.open("smoke", "R", ["Chat with Nora.txt"], overrides={"speaker": "Nora Quill"})
    run.save_result("any", {})
    assert run.command == "regdial run --profile smoke --data FILES --set speaker=NAME"
    assert "Nora" not in str(run.result("any"))
