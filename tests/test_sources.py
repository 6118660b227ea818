import gzip
import hashlib
import io
import json
import pickle
import re
import socket
import threading
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs

import pyarrow
import pyarrow.parquet
import pytest

from helpers.corpus.sources import check, parts, sources_for
from helpers.dials.annotator import Annotator
from helpers.dials.register import LEVELS
from helpers.errors import UserError
from helpers.reading import downloads, hub
from helpers.reading.corpora import PARSERS
from helpers.reading.downloads import pinned
from helpers.reading.records import UnclearColumn
from helpers.reading.streams import open_binary
from helpers.run.folder import Run

COMMIT = "c0" * 20


@pytest.fixture
def server():
    """A loopback server for the bytes in `.files`, which lists what it was asked for.

    The next `.drops` replies to a range past a file's start are cut off halfway.
    """
    state = SimpleNamespace(files={}, asked=[], drops=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            form = parse_qs(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
            found = state.files.get("/".join([self.path.partition("?")[0], *form.get("paths", ())]))
            body, status, first = found or b"", 404 if found is None else 200, 0
            if found and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
                first = int(span[1])
                body, status = body[first : int(span[2]) + 1], 206
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            if found is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            if first and state.drops:
                state.drops, body = state.drops - 1, body[: len(body) // 2]
            if self.command != "HEAD":
                self.wfile.write(body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        state.url = f"http://127.0.0.1:{httpd.server_port}"
        yield state
        httpd.shutdown()


def texts(run):
    return [row.text for part in parts(run) for row in pickle.loads(pickle.dumps(part)).rows()]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def test_the_sample_covers_every_level_of_every_dial_and_every_stage(tmp_path):
    run = Run.open("smoke", tmp_path)
    sample = texts(run)
    assert len(set(sample)) == len(sample) > 700
    assert {source.stage for source in sources_for(run)} == {"general", "ramp", "anneal"}
    levels = Annotator.shipped().annotate(sample)
    for dial, count in LEVELS.items():
        assert min(Counter(levels[dial])[level] for level in range(count)) >= 10, dial


def test_a_limit_is_shared_by_size_and_adds_up_exactly(tmp_path):
    data = [write(tmp_path / f"{name}.txt", f"{name}\n" * count) for name, count in (("a", 300), ("b", 100))]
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
@pytest.mark.slow
def test_nltk_corpora_lose_their_markup_zipped_or_not(tmp_path, monkeypatch, packed):
    monkeypatch.setenv("NLTK_DATA", str(tmp_path))
    for corpus, files in NLTK_FILES.items():
        laid_out = {f"{corpus}/{name}": content for name, content in files.items()}
        for name, content in ({f"{corpus}.zip": corpus_zip(corpus)} if packed else laid_out).items():
            write(tmp_path / "corpora" / name, content)
    assert [(row.text, row.date) for part in parts(Run.open("quick", tmp_path / "run")) for row in part.rows()] == [
        ("The harvest was late this year.", "2006"),
        ("We have much work to do now.", "1999"),
        *((text, None) for text in ("Nice hat.", "Crash on café page", "Light and dry.", "Not again.")),
        ("hi @user", "2006-10-19"),
        ("so good", "2015-04"),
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
    assert pinned("s/a.txt.gz").read_bytes() == b"hello\n"
    pinned("s/a.txt.gz").write_bytes(b"hel")
    assert len(origin.asked) == 1
    assert pinned("s/a.txt.gz").read_bytes() == b"hello\n"


@pytest.mark.parametrize("served, message", [(None, "could not be downloaded"), (b"jello\n", "wrong SHA-256")])
def test_a_failed_download_leaves_nothing(origin, tmp_path, served, message):
    origin.files["/o/r/c0/d/a%20b.txt"] = served
    with pytest.raises(UserError, match=message):
        pinned("s/a.txt.gz")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_cache_that_the_release_filled_spares_the_network(origin, tmp_path):
    kept = write(tmp_path / "cache/s/a.txt", "hello\n")
    assert pinned("s/a.txt.gz").samefile(kept) and origin.asked == []


def test_a_mirror_is_checked_and_spares_the_network(origin, tmp_path):
    with pytest.raises(downloads.Unavailable, match="no byte-equal origin"):
        pinned("s/made.gz")
    write(tmp_path / "mirror/s/a.txt.gz", gzip.compress(b"hello\n"))
    with open_binary(pinned("s/a.txt.gz")) as file:
        assert file.read() == b"hello\n"
    write(tmp_path / "mirror/s/a.txt.gz", gzip.compress(b"jello\n"))
    with pytest.raises(UserError, match="does not match its SHA-256"):
        pinned("s/a.txt.gz")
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
def local_hub(tmp_path, monkeypatch):
    """Lay out a dataset as a folder `OWNER/NAME`, which `datasets` streams with the code it uses for the Hub."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "hf")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    hub._stream.cache_clear()

    def lay_out(spelling, *shards):
        repo, config, split, _ = hub.Dataset.spelled(spelling)
        (folder := tmp_path / repo / "data").mkdir(parents=True, exist_ok=True)
        for n, shard in enumerate(shards):
            name = f"{split}-{n:05}-of-{len(shards):05}.parquet"
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(shard), folder / name)
        if config:
            write(tmp_path / repo / "README.md", f"---\nconfigs:\n- config_name: {config}\n  data_files: data/*\n---\n")

    return lay_out


@pytest.mark.slow
def test_a_hub_dataset_streams_a_part_for_each_shard(local_hub, tmp_path):
    chat = "<|im_start|>system\nBe kind<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\nyo<|im_end|>"
    shards = [[{"body": text, "created_utc": 1600000000} for text in shard] for shard in (["a", "[deleted]"], [chat])]
    local_hub("hf:me/chat::gaming", *shards)
    run = Run.open("smoke", tmp_path / "run", ["hf:me/chat::gaming"])
    check(sources_for(run))
    assert texts(run) == ["a", "hi", "yo"]
    assert [next(part.rows()).date for part in parts(run)] == ["2020-09-13"] * 2
    with pytest.raises(UserError, match="hf:me/chat cannot be read.*gaming"):
        check(sources_for(Run.open("smoke", tmp_path / "run", ["hf:me/chat"])))
    with pytest.raises(UserError, match="write hf:OWNER/NAME"):
        check(sources_for(Run.open("smoke", tmp_path / "run", ["hf:chat"])))


@pytest.mark.slow
def test_the_hub_list_is_mixed_by_its_weights_and_checked_by_its_columns(local_hub, tmp_path):
    run = Run.open("30m", tmp_path / "run", overrides={"documents": 200})
    listed = sources_for(run)
    shapes = {"dialogue": {"dialogue": ["hi", "yo"]}, "translation.hi_ng": {"translation": {"en": "a", "hi_ng": "b"}}}
    for entry in (source._pieces.args[0] for source in listed):
        for spelling in entry["datasets"]:
            local_hub(spelling, [shapes.get(entry["column"], {entry["column"]: "hello"})] * 60)
    check(listed)
    counts = Counter(part.source.name for part in parts(run) for _ in part.rows())
    assert counts == {source.name: 2 * source.weight for source in listed}
    local_hub("hf:enryu43/twitter100m_tweets", [{"renamed": "hello"}])
    with pytest.raises(UserError, match="no column 'tweet'; mend its entry.*'renamed'"):
        check(listed)


@pytest.fixture
def served_hub(server, tmp_path, monkeypatch):
    """The real clients, pointed at `server`. The function that this gives puts a dataset of one file there."""
    look_up = socket.getaddrinfo

    def only_loopback(host, *args, **options):
        assert host == "127.0.0.1"
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    files_url = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    for name, value in {
        "datasets.config.HF_ENDPOINT": server.url,
        "datasets.config.HF_DATASETS_CACHE": tmp_path / "hf",
        "datasets.config.HF_HUB_OFFLINE": False,
        "datasets.config.HF_UPDATE_DOWNLOAD_COUNTS": False,
        "datasets.config.USE_PARQUET_EXPORT": False,
        "huggingface_hub.constants.ENDPOINT": server.url,
        "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE": files_url,
        "huggingface_hub.constants.HF_HUB_CACHE": str(tmp_path / "hf"),
        "huggingface_hub.constants.HF_HUB_OFFLINE": False,
        "huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY": True,
        "huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        monkeypatch.setattr(name, value)
    hub._stream.cache_clear()

    def serve(repo, name, content):
        api, entry = f"/api/datasets/{repo}", [{"type": "file", "path": name, "size": len(content), "oid": COMMIT}]
        about = {"id": repo, "sha": COMMIT, "siblings": [{"rfilename": name}]}
        replies = {api: about, f"{api}/revision/{COMMIT}": about, f"{api}/tree/{COMMIT}": entry}
        replies[f"{api}/paths-info/{COMMIT}/{name}"] = entry
        server.files |= {path: json.dumps(reply).encode() for path, reply in replies.items()}
        server.files[f"/datasets/{repo}/resolve/{COMMIT}/{name}"] = content.encode()
        return [f"hf:{repo}"]

    return serve


SAID = ["so good, café", "yaar kya baat hai"]
PAIRS = [{"translation": {"en": "x", "hi_ng": text}} for text in SAID]
SERVED = {
    "comments.csv": ("CommentText", "CommentText,PublishedAt\n" + "".join(f'"{text}",2025-01-02\n' for text in SAID)),
    "pairs.jsonl": ("translation.hi_ng", "\n".join(map(json.dumps, PAIRS))),
    "pairs.json": ("translation.hi_ng", json.dumps(PAIRS)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SERVED)
def test_csv_and_json_stream_from_the_hub(served_hub, tmp_path, name):
    column, content = SERVED[name]
    run = Run.open("smoke", tmp_path / "run", served_hub(f"me/{name.replace('.', '-')}", name, content), column)
    check(sources_for(run))
    assert texts(run) == SAID


@pytest.mark.slow
def test_a_stream_that_breaks_gives_each_row_once_or_one_line(served_hub, server, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("datasets.config.STREAMING_READ_MAX_RETRIES", 1)
    monkeypatch.setattr("datasets.config.STREAMING_READ_RETRY_INTERVAL", 0)
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)
    said = [f"{n} {'x' * 450}" for n in range(13_000)]  # pandas gives 10,000 rows before the second 5 MB are fetched
    run = Run.open("smoke", tmp_path / "run", served_hub("me/long", "a.csv", "\n".join(["text", *said])))
    server.drops = 7
    assert texts(run) == said and "broke off" in capsys.readouterr().err
    server.drops = 1000
    with pytest.raises(UserError, match="hf:me/long cannot be read"):
        texts(run)


@pytest.mark.slow
def test_a_run_keeps_the_revision_it_started_with(served_hub, server, tmp_path):
    def revision(head, run):
        server.files["/api/datasets/me/chat"] = json.dumps({"id": "me/chat", "sha": head}).encode()
        return hub.pin(hub.Dataset.spelled("hf:me/chat"), tmp_path / run / "revisions.json").revision

    assert [revision("aaa", "first"), revision("bbb", "first"), revision("bbb", "second")] == ["aaa", "aaa", "bbb"]
    with pytest.raises(UserError, match="hf:me/gone cannot be read"):
        hub.pin(hub.Dataset.spelled("hf:me/gone"), tmp_path / "revisions.json")
