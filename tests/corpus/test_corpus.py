"""The corpus as a whole: repeats, the split, resuming, workers, and `regdial clean`."""

import io
import json
import random
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import polars as pl
import psutil
import pytest
import wordfreq

from regdial.cli import main
from regdial.corpus import build as corpus
from regdial.corpus import duplicates, sieve
from regdial.corpus.routing import words_of
from regdial.errors import UserError
from regdial.files import content_digest
from regdial.runs.folder import Run
from regdial.runs.resuming import finished_parts

HINGLISH = "yaar ye movie bahut acchi thi"


def sentences(count, seed=0, length=14):
    rng = random.Random(seed)
    words = [word for word in wordfreq.top_n_list("en", 400) if word.isalpha() and len(word) > 2]
    return [" ".join(rng.sample(words, length)) for _ in range(count)]


def write(path, texts):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts), encoding="utf-8")
    return path


def build(out, data, **changed):
    return corpus.build(Run.open(out=out, data=str(data), overrides={"workers": 1, **changed}))


def stored(folder):
    return pl.read_parquet(folder / "*.parquet")


@pytest.fixture(scope="module")
def three_files(tmp_path_factory):
    """Files that repeat one another, the first several batches long, and the digest of a straight build."""
    home = tmp_path_factory.mktemp("three")
    write(home / "data/a.jsonl", sentences(21_000, length=9))
    write(home / "data/b.jsonl", [*sentences(300, 1), *sentences(100, length=9), HINGLISH])
    write(home / "data/c.jsonl", [*sentences(300, 2), *(f"{text} again" for text in sentences(100, 1, 14))])
    return home / "data", build(home / "run", home / "data"), content_digest(home / "run/corpus")


def test_short_texts_must_match_exactly_and_long_ones_nearly():
    long = "the night bus was late again so we all walked home through the rain"
    texts = ["so real", "no cap", "SO REAL 💀", "so real", long, f"@kim {long.upper()}!!", f"{long} lol", long]
    near = "near-duplicate"
    assert sieve.preview(texts)["dropped"].to_list() == [None, None, None, "duplicate", None, near, near, "duplicate"]


def test_one_changed_word_is_a_repeat_and_a_shared_opening_is_not():
    texts, others = sentences(300, length=30), sentences(300, 1, 20)
    changed = [" ".join([*text.split()[:9], "indeed", *text.split()[10:]]) for text in texts]
    opening = [" ".join([*text.split()[:10], other]) for text, other in zip(texts, others, strict=True)]
    dropped = sieve.preview(texts + changed + opening)["dropped"]
    assert dropped[:300].count() == dropped[600:].count() == 0
    assert dropped[300:600].count() >= 295  # MinHash misses one in 1,000 such pairs


def test_a_dropped_text_does_not_push_out_its_clean_twin():
    text = sentences(1, length=40)[0]
    assert sieve.preview([f"{text} porn", text])["dropped"].to_list() == ["sexual", None]


def test_the_hashes_behind_the_split_and_the_repeats_never_change():
    texts = pl.Series(["so real", "So real!", "one two three four five six seven eight"])
    assert duplicates.hash_fractions(texts, words_of(texts)).round(6).tolist() == [0.768724, 0.768724, 0.151724]
    assert duplicates.fingerprints(texts, words_of(texts))[2, [0, 1, 16]].tolist() == [
        2798809262645059789,
        15753522787763974827,
        14508698472281638322,
    ]


def test_ten_times_the_fingerprints_are_sorted_right_in_the_same_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "_IN_MEMORY", 20_000)
    rng, peaks = np.random.default_rng(0), []
    for count in (5, 50):
        folder = tmp_path / str(count)
        folder.mkdir()
        keys = rng.integers(1, 2**63, (count, 1000, 17), np.uint64)
        keys[:, 500:, 0] = 7  # half of all documents are copies of one
        keys[-1, 3, 5] = keys[0, 9, 5]
        for number, batch in enumerate(keys):
            np.save(folder / f"{number}.npy", batch)
        tracemalloc.start()
        duplicates.find_repeats([[folder / f"{number}.npy"] for number in range(count)], folder)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert duplicates.verdicts(folder, 0, 1000).to_list() == [None] * 501 + ["duplicate"] * 499
        last = duplicates.verdicts(folder, count - 1, 1000)
        assert last[3] == "near-duplicate" and last.count() == 501
    assert peaks[1] < 1.5 * peaks[0]


def test_every_row_is_accounted_for_and_nothing_crosses_the_split(tmp_path, capsys):
    texts = sentences(600)
    file = write(tmp_path / "chat.jsonl", [*texts, *(f"{text.title()}!" for text in texts), "sooooooo good", HINGLISH])
    with file.open("a", encoding="utf-8") as more:
        more.write('{"text": broken\n' + json.dumps({"text": "long " * 100}) + "\n")
    result = build(tmp_path / "run", file, held_out=0.3, max_chars=300)
    kept = stored(tmp_path / "run/corpus")
    assert kept.columns == ["text", "source", "stage", "language", "date", "held_out", "longest_run"]
    assert kept["text"].to_list() == [*texts, "soooo good"] and kept["longest_run"][-1] == 7
    assert 140 < result["held_out"] == kept["held_out"].sum() < 220
    assert result["read"] == 1204 == result["kept"] + sum(result["dropped"].values())
    assert result["dropped"] == {"near-duplicate": 600, "hinglish": 1, "broken JSON": 1, "too long": 1}
    assert result["sources"][0]["dropped"] == result["dropped"]
    assert "chat.jsonl line 1203: broken JSON" in capsys.readouterr().err
    assert not (tmp_path / "run/.corpus-work").exists()


@pytest.mark.parametrize("wanted", [False, True])
def test_hinglish_is_pooled_and_joins_the_corpus_only_when_asked(tmp_path, wanted):
    build(tmp_path / "run", write(tmp_path / "chat.jsonl", [*sentences(300), HINGLISH]), hinglish=wanted)
    assert stored(tmp_path / "run/corpus-hinglish")["text"].to_list() == [HINGLISH]
    assert (HINGLISH in stored(tmp_path / "run/corpus")["text"]) == wanted


def test_a_bot_by_its_author_is_dropped_and_no_author_is_stored(tmp_path):
    texts = sentences(300)
    pl.DataFrame({"author": ["AutoModerator"] + ["kim_k"] * 299, "text": texts}).write_csv(tmp_path / "chat.csv")
    assert build(tmp_path / "run", tmp_path / "chat.csv")["dropped"] == {"bot": 1}
    assert "kim_k" not in stored(tmp_path / "run/corpus").write_csv()


@pytest.mark.parametrize(("texts", "said"), [(["so real"] * 500, "1 of 500 .*duplicate 499"), (["@kim"], "0 of 1 ")])
def test_a_corpus_too_small_to_train_on_is_refused_with_the_reasons(tmp_path, texts, said):
    with pytest.raises(UserError, match=f"too small to train on: {said}"):
        build(tmp_path / "run", write(tmp_path / "chat.jsonl", texts))
    assert not list((tmp_path / "run").glob("*corpus*"))


def test_much_finished_work_outlives_a_refusal_and_the_user_is_told_where(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(corpus, "_WORTH_KEEPING", 1000)
    with pytest.raises(UserError, match="too small"):
        build(tmp_path / "run", write(tmp_path / "chat.jsonl", sentences(100)))
    assert str(tmp_path / "run/.corpus-work") in capsys.readouterr().err and finished_parts(tmp_path / "run")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_killed_job_leaves_no_workers_and_resumes_to_the_same_bytes(three_files, tmp_path):
    data, result, digest = three_files
    script = "import sys; from regdial.corpus.build import Run, build; build(Run.open(out=sys.argv[1]))"
    Run.open(out=tmp_path, data=str(data), overrides={"workers": 2})
    job = psutil.Popen([sys.executable, "-c", script, tmp_path], stderr=subprocess.DEVNULL)
    wait_for(lambda: any(tmp_path.glob(".corpus-work/*/[0-9].parquet")))
    workers = job.children()
    job.kill()
    job.wait()
    assert len(workers) >= 2 and not (tmp_path / "corpus").exists()

    def ended(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(ended, workers)))
    assert build(tmp_path, data, workers=2) == result
    assert content_digest(tmp_path / "corpus") == digest


def test_finished_work_is_reused_unless_its_file_or_the_settings_changed(tmp_path, monkeypatch):
    for number in range(3):
        write(tmp_path / f"data/{number}.jsonl", sentences(200 + number, number))
    sift, sifted = sieve.sift, []

    def stopping_at_the_third(rows, settings):
        if len(rows) == 202:
            raise KeyboardInterrupt
        sifted.append(len(rows))
        return sift(rows, settings)

    def attempt(**changed):
        sifted.clear()
        with pytest.raises(KeyboardInterrupt):
            build(tmp_path / "run", tmp_path / "data", **changed)
        return sifted

    monkeypatch.setattr(sieve, "sift", stopping_at_the_third)
    assert attempt() == [200, 201]
    assert attempt() == []
    write(tmp_path / "data/1.jsonl", sentences(201, 9))
    assert attempt() == [201]
    assert attempt(profanity=False) == [200, 201]


def test_a_dask_cluster_writes_the_same_bytes(three_files, tmp_path):
    from distributed import LocalCluster

    data, result, digest = three_files
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        assert build(tmp_path / "run", data, dask=cluster.scheduler_address) == result
        assert cluster.scheduler.n_tasks >= 4
    assert content_digest(tmp_path / "run/corpus") == digest


def test_clean_gives_a_json_line_per_document_in_order_without_torch(regdial, tmp_path):
    file = write(tmp_path / "chat.jsonl", ["hi @kim\nok 💀", "on se retrouve demain devant la gare", "hi @sam\nok 💀"])
    file.write_text(file.read_text(encoding="utf-8") + "{broken\n", encoding="utf-8")
    done = regdial("clean", file, "--json", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        {"text": "hi <|user|>\nok 💀", "language": "en", "dropped": None},
        {"text": "on se retrouve demain devant la gare", "language": "fr", "dropped": "language"},
        {"text": "hi <|user|>\nok 💀", "language": "en", "dropped": "duplicate"},
        {"text": "", "language": None, "dropped": "broken JSON"},
    ]
    assert "polars" in done.stderr and "torch" not in done.stderr and "chat.jsonl line 4" in done.stderr


def test_clean_reads_standard_input_and_keeps_escape_codes_off_the_terminal(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"ok \x1b[2Jlol\nso real\nso real\n"), "utf-8"))
    main(["clean", "-"])
    out, err = capsys.readouterr()
    assert [line.split()[:2] for line in out.splitlines()] == [["en", "kept"]] * 2 + [["en", "duplicate"]]
    assert "\x1b" not in out and "Kept 2 of 3" in err


def test_notebook_01_builds_the_same_corpus_with_workers_started_in_its_kernel(regdial, three_files, tmp_path):
    data, _, digest = three_files
    done = regdial("run", "--only", "01", "--data", data, "--out", tmp_path, "--set", "workers=2")
    assert done.returncode == 0, done.stderr
    assert content_digest(tmp_path / "corpus") == digest and (tmp_path / "figures/corpus.png").exists()
    assert sentences(1, length=9)[0] not in (tmp_path / "notebooks/01_corpus.ipynb").read_text(encoding="utf-8")
