import gzip
import hashlib
import io
import json
import pickle
import socket
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from fake_datasets import hub_list, parquet, reddit
from source_parts import loopback_hub, texts, write

from regdial.corpus.build import build
from regdial.corpus.packaged_data import read_table
from regdial.corpus.sources import check, parts, sources_for
from regdial.dials.annotator import Annotator
from regdial.dials.register import LEVELS
from regdial.errors import UserError
from regdial.reading import downloads, hub
from regdial.reading.columns import UnclearColumn
from regdial.reading.corpora import PARSERS
from regdial.reading.downloads import pinned_file
from regdial.reading.streams import open_binary
from regdial.runs.folder import Run


@pytest.fixture
def server():
    """A loopback server for the bytes in `.files`, which lists what it was asked for."""
    state = SimpleNamespace(files={}, asked=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            self.send_response(404 if (found := state.files.get(self.path)) is None else 200)
            self.end_headers()
            self.wfile.write(found or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        yield state
        httpd.shutdown()


def test_the_sample_covers_every_level_of_every_dial_and_every_stage(tmp_path):
    run = Run.open("smoke", tmp_path)
    sample = texts(run)
    assert len(set(sample)) == len(sample) > 700
    assert {source.stage for source in sources_for(run)} == {"general", "ramp", "anneal"}
    levels = Annotator.shipped().annotate(sample)
    for dial, total in LEVELS.items():
        assert min(Counter(levels[dial])[level] for level in range(total)) >= 10, dial


def test_a_limit_is_shared_by_size_and_adds_up_exactly(tmp_path):
    data = [write(tmp_path / f"{name}.txt", f"{name}\n" * lines) for name, lines in (("a", 300), ("b", 100))]
    run = Run.open("smoke", tmp_path / "run", data, overrides={"documents": 41})
    assert Counter(texts(run)) == {"a": 31, "b": 10}


def test_a_key_changes_only_with_its_own_content_or_share(tmp_path):
    def keys(**overrides):
        return [part.key for part in parts(Run.open("smoke", tmp_path / "run", [str(tmp_path / "d")], "", overrides))]

    write(tmp_path / "d/a.txt", "one\ntwo\n")
    write(tmp_path / "d/b.txt", "three\nfour\n")
    before = keys()
    write(tmp_path / "d/b.txt", "three\nfive\n")
    assert [old == new for old, new in zip(before, keys(), strict=True)] == [True, False]
    assert before[0] not in keys(documents=2) + keys(max_chars=100)


@pytest.mark.parametrize(
    "content, column, message",
    [("id,body\n1,hi\n", "text", "z.csv has no column 'text'"), ("a,b\n1,2\n", "", "z.csv has no clear text column")],
)
def test_check_finds_a_wrong_column_in_the_last_file(tmp_path, content, column, message):
    write(tmp_path / "d/a.csv", "text\nhello\n")
    write(tmp_path / "d/z.csv", content)
    with pytest.raises(UnclearColumn, match=message) as raised:
        check(sources_for(Run.open("smoke", tmp_path / "run", [str(tmp_path / "d")], column)))
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


TWEET = {"text": "RT @a: so go…", "retweeted_status": {"text": "so good", "created_at": "Thu Apr 30 21:34:06 2015"}}
POSTS = (
    '<S><Post class="System">JOIN</Post><Post class="Greet">hi 10-19-20sUser7<terminals/></Post>'
    '<Post class="Statement">26/m</Post></S>'
)
NLTK_FILES = {
    "abc": {"rural.txt": "Rain delays harvest\nThe harvest was late this year.\n", "science.txt": ""},
    "state_union": {"1999-A.txt": "ADDRESS TO THE CONGRESS.\nTHE PRESIDENT: We have much work to do now. (Applause.)"},
    "inaugural": {"1949-B.txt": "", "2001-C.txt": "", "1789-D.txt": "This is too old to be taken in."},
    "webtext": {
        "overheard.txt": "Guy #1: Nice hat.\n",
        "firefox.txt": "Crash on café page\r\n".encode("cp1252"),
        "wine.txt": "Light and dry. Bare ***\n",
        "pirates.txt": "[a ship sinks]\nJACK: [sighs] Not again.\n",
        "grail.txt": "SCENE 1: [wind]\n",
        "singles.txt": "LADY seeks gent\n",
    },
    "nps_chat": {"10-19-20s_706posts.xml": POSTS},
    "twitter_samples": {"tweets.1.json": json.dumps(TWEET), "positive_tweets.json": "", "negative_tweets.json": ""},
}


def corpus_zip(corpus):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in NLTK_FILES[corpus].items():
            archive.writestr(f"{corpus}/{name}", content)
    return buffer.getvalue()


@pytest.mark.parametrize("packed", [False, True])
def test_nltk_corpora_lose_their_markup_zipped_or_not(tmp_path, monkeypatch, packed):
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    for corpus, files in NLTK_FILES.items():
        laid_out = {f"{corpus}/{name}": content for name, content in files.items()}
        for name, content in ({f"{corpus}.zip": corpus_zip(corpus)} if packed else laid_out).items():
            write(tmp_path / "corpora" / name, content)
    by_people = [part for part in parts(Run.open("quick", tmp_path / "run")) if part.source.tested]
    assert [(row.text, row.date) for part in by_people for row in part.rows()] == [
        ("The harvest was late this year.", "2006"),
        ("We have much work to do now.", "1999"),
        *((text, None) for text in ("Nice hat.", "Crash on café page", "Light and dry.", "Not again.")),
        ("hi @user", "2006-10-19"),
        ("so good", "2015-04-30"),
    ]


def test_prose_is_cut_into_whole_sentences_and_none_is_lost():
    sentences = [f"Mrs. Lee met Dr. Fox at the U.S. Capitol on day {n} of the talks." for n in range(7)]
    passages = [text for text, _ in PARSERS["news"](io.StringIO(" ".join(sentences)), "a.txt")]
    assert " ".join(passages) == " ".join(sentences)
    assert {passage.count("Mrs.") for passage in passages} == {1, 2, 3}


def test_a_corpus_that_cannot_be_had_gets_one_line(tmp_path, monkeypatch, server):
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    monkeypatch.setattr("nltk.downloader.Downloader.DEFAULT_URL", f"{server.url}/index.xml")
    with pytest.raises(UserError, match="no_such corpus is not installed and could not be.*conda install.*nltk_data"):
        downloads.nltk_corpus("no_such")


def test_a_missing_corpus_is_asked_of_the_downloader_with_a_timeout(tmp_path, monkeypatch):
    def download(_, corpus, home):  # the real one refuses loopback addresses
        assert socket.getdefaulttimeout()
        yield write(Path(home) / f"corpora/{corpus}.zip", corpus_zip(corpus))

    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    monkeypatch.setattr("nltk.data.path", [])
    monkeypatch.setattr("nltk.downloader.Downloader.incr_download", download)
    assert (downloads.nltk_corpus("abc") / "rural.txt").read_bytes() == NLTK_FILES["abc"]["rural.txt"].encode()
    assert socket.getdefaulttimeout() is None


@pytest.fixture
def origin(server, monkeypatch, tmp_path):
    pin = {"repo": "o/r", "commit": "c0", "bytes": 6, "sha256": hashlib.sha256(b"hello\n").hexdigest()}
    monkeypatch.setattr(downloads, "_pins", lambda: {"s/a.txt.gz": pin | {"path": "d/a b.txt"}, "s/made.gz": pin})
    monkeypatch.setattr(downloads, "_ORIGIN", server.url)
    monkeypatch.setenv("REGDIAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("REGDIAL_MIRROR", str(tmp_path / "mirror"))
    return server


def test_a_pinned_file_is_downloaded_once_and_again_if_damaged(origin):
    origin.files["/o/r/c0/d/a%20b.txt"] = b"hello\n"
    assert pinned_file("s/a.txt.gz").read_bytes() == b"hello\n"
    pinned_file("s/a.txt.gz").write_bytes(b"hel")
    assert len(origin.asked) == 1
    assert pinned_file("s/a.txt.gz").read_bytes() == b"hello\n"


@pytest.mark.parametrize("served, message", [(None, "could not be downloaded"), (b"jello\n", "wrong SHA-256")])
def test_a_failed_download_leaves_nothing(origin, tmp_path, served, message):
    origin.files["/o/r/c0/d/a%20b.txt"] = served
    with pytest.raises(UserError, match=message):
        pinned_file("s/a.txt.gz")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_cache_that_the_release_filled_spares_the_network(origin, tmp_path):
    kept = write(tmp_path / "cache/s/a.txt", "hello\n")
    assert pinned_file("s/a.txt.gz").samefile(kept) and origin.asked == []


def test_a_mirror_is_checked_and_spares_the_network(origin, tmp_path):
    with pytest.raises(downloads.Unavailable, match="no exact copy to download"):
        pinned_file("s/made.gz")
    write(tmp_path / "mirror/s/a.txt.gz", gzip.compress(b"hello\n"))
    with open_binary(pinned_file("s/a.txt.gz")) as file:
        assert file.read() == b"hello\n"
    write(tmp_path / "mirror/s/a.txt.gz", gzip.compress(b"jello\n"))
    with pytest.raises(UserError, match="does not match its SHA-256"):
        pinned_file("s/a.txt.gz")
    assert origin.asked == []


def test_the_reference_list_has_only_downloadable_files_and_nothing_barred(tmp_path):
    listed = sources_for(Run.open("reference", tmp_path))
    files = [name for source in listed for name in source._pieces.args[0].get("pinned", ())]
    assert files and all("path" in downloads._pins()[name] for name in files)
    barred = (
        "meld",
        "twitch",
        "dialogsum",
        "pavlick",
        "squinky",
        "opensub",
        "lexnorm",
        "umsab",
        "sentimix",
        "presidio",
    )
    assert not [name for name in files if name.startswith((*barred, "tweeteval/sentiment"))]
    assert not [source.name for source in listed if "commercial" in source.licence]


@pytest.fixture
def served(tmp_path, monkeypatch):
    with loopback_hub(tmp_path, monkeypatch) as served:
        yield served


def test_a_hub_dataset_streams_a_part_for_each_shard(served, tmp_path):
    chat = "<|im_start|>system\nBe kind<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\nyo<|im_end|>"
    served.publish("me/chat", reddit([text for text in ("a", chat, "[deleted]") for _ in range(3)], shards=2))
    run = Run.open("smoke", tmp_path / "run", ["hf:me/chat::gaming"])
    check(sources_for(run))
    assert texts(run) == ["a", "hi", "yo"]
    assert [next(part.rows()).date for part in parts(run)] == ["2020-09-13"] * 2
    with pytest.raises(UserError, match="hf:me/chat cannot be read.*gaming"):
        check(sources_for(Run.open("smoke", tmp_path / "run", ["hf:me/chat"])))
    with pytest.raises(UserError, match="write hf:OWNER/NAME"):
        check(sources_for(Run.open("smoke", tmp_path / "run", ["hf:chat"])))


def test_the_hub_list_is_read_in_its_own_formats_mixed_by_its_weights_and_checked_by_its_columns(served, tmp_path):
    run = Run.open("30m", tmp_path / "run", overrides={"documents": 200})
    listed = sources_for(run)
    for repo, files in hub_list({source.name: [f"{source.name}, café"] * 60 for source in listed}, shards=1).items():
        served.publish(repo, files)
    check(listed)
    assert Counter(texts(run)) == {f"{source.name}, café": 2 * source.weight for source in listed}
    served.publish("enryu43/twitter100m_tweets", {"train.parquet": parquet({"renamed": ["hello"]})})
    with pytest.raises(UserError, match="no column 'tweet'; mend its entry.*'renamed'"):
        check(sources_for(Run.open("30m", tmp_path / "later")))


@pytest.mark.parametrize(
    "files",
    [
        {"a.json": b'[{"text": "one"}, {"text": "two"}]'},
        {"a.csv": b"text,likes\none,3\n", "b.csv": b"text,likes\ntwo,many\n"},
    ],
)
def test_a_dataset_need_not_declare_its_types_or_keep_to_them(served, tmp_path, monkeypatch, files):
    monkeypatch.setattr(hub, "_MAX_PIECES", 1)
    served.publish("me/loose", files)
    assert texts(Run.open("smoke", tmp_path / "run", ["hf:me/loose"])) == ["one", "two"]


def test_any_one_request_may_be_dropped(served, tmp_path, monkeypatch):
    card = b"---\nconfigs:\n- config_name: default\n  data_files: ours/*\n---\n"  # without it, the other file is read
    files = {"README.md": card, "ours/a.parquet": parquet({"text": ["right"]}), "train.csv": b"text\nwrong"}
    for doomed in count():
        served.publish(f"me/try{doomed}", files | {"fresh": b"%d" % doomed})
        requests = count()
        served.drops = lambda requests=requests, doomed=doomed: next(requests) == doomed
        assert texts(Run.open("smoke", tmp_path / str(doomed), [f"hf:me/try{doomed}"])) == ["right"]
        if served.dropped == doomed:
            break
    assert doomed > 5


def test_a_stream_that_breaks_gives_each_row_once_or_one_line(served, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(hub, "_PAUSES", (0,) * 10)  # older clients retry none of the drops themselves
    said = [f"{n} {'x' * 450}" for n in range(13_000)]  # pandas gives 10,000 rows before the second 5 MB are fetched
    served.publish("me/long", {"a.csv": "\n".join(["text", *said]).encode()})
    (part,) = parts(Run.open("smoke", tmp_path / "run", ["hf:me/long"]))
    first = next(rows := part.rows())
    served.drops = lambda: served.dropped < 8
    assert [row.text for row in (first, *rows)] == said and "broke off" in capsys.readouterr().err
    served.drops = lambda: True
    with pytest.raises(downloads.Unavailable, match="hf:me/long cannot be read"):
        list(part.rows())


def test_a_run_keeps_the_revision_it_started_with_and_a_wrong_name_is_not_tried_again(served, tmp_path, capsys):
    def read(newest, run):
        served.publish("me/chat", {"a.csv": f"text\n{newest}".encode()})
        return texts(Run.open("smoke", tmp_path / run, ["hf:me/chat"]))

    assert read("old", "first") + read("new", "first") + read("new", "second") == ["old", "old", "new"]
    with pytest.raises(UserError, match="hf:me/gone cannot be read"):
        hub.pin(hub.Dataset.parse("hf:me/gone"), tmp_path / "revisions.json")
    assert "trying again" not in capsys.readouterr().err


def test_model_written_sources_are_never_held_out(tmp_path, monkeypatch):
    table = read_table("sources")
    assert all(
        entry.get("tested", True) == ("odel-written" not in entry["credit"] + entry["licence"])
        for entry in table.values()
        if "everyday" in entry
    )
    changed = table | {"sample-online": table["sample-online"] | {"tested": False}}
    monkeypatch.setattr("regdial.corpus.sources.read_table", lambda name: changed)
    counts = {one["source"]: one["held_out"] for one in build(Run.open("smoke", tmp_path / "run"))["sources"]}
    assert counts["sample-online"] == 0 < counts["sample-casual"]
