"""A loopback Hub that also serves datasets, and drops connections when told to.

`hub_list` lays out the `hub` source list with the formats, configs, splits and columns that public loading code shows.
"""

import io
import json
import random
import re
from urllib.parse import parse_qs

import polars as pl
import pyarrow.parquet
from fake_services import FakeHub, _error, _git_oid


class DatasetHub(FakeHub):
    """`drops()` is asked at each request. A dropped file is cut off halfway, and any other request gets no reply.

    `refusal()` is asked too, and may give a reply in place of the true one.
    """

    def reset(self):
        super().reset()
        self.heads = {}
        self.commits = {}
        self.drops = lambda: False
        self.dropped = 0
        self.refusal = lambda: None

    def publish(self, repo, files):
        """Make `files`, as bytes by path, the head of the dataset `repo`."""
        self.heads[repo] = sha = _git_oid(repr([(path, _git_oid(data)) for path, data in files.items()]).encode())
        self.commits[sha] = files

    def answer(self, method, path, body, headers):
        if refusal := self.refusal():
            return refusal
        found = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+)(?:/([\w-]+)/([^/]+)/?(.*))?", path)
        reply = self._dataset(*found.groups(), body, headers) if found else super().answer(method, path, body, headers)
        if not self.drops():
            return reply
        self.dropped += 1
        if method == "GET" and isinstance(reply, tuple) and isinstance(reply[1], bytes):
            status, data, reply_headers = reply
            return status, data[: len(data) // 2], reply_headers | {"Content-Length": len(data)}
        raise ConnectionAbortedError

    def _dataset(self, repo, action, revision, path, body, headers):
        if repo not in self.heads:
            return _error(404, "Repository not found", "RepoNotFound")
        sha = self.heads[repo] if revision in (None, "main") else revision
        files = self.commits[sha]
        folders = {name[: slash.start()] for name in files for slash in re.finditer("/", name)}
        entries = {name: {"type": "directory", "path": name, "oid": sha} for name in sorted(folders)}
        entries |= {name: {"type": "file", "path": name, "oid": sha, "size": len(data)} for name, data in files.items()}
        if action in (None, "revision"):
            return {"id": repo, "sha": sha, "siblings": [{"rfilename": name} for name in files]}
        if action == "paths-info":
            return [entries[name] for name in parse_qs(body.decode())["paths"] if name in entries]
        if action == "tree" and (not path or path in folders):
            deep = "recursive=true" in headers["Query"].lower()
            below = re.compile(re.escape(path and f"{path}/") + (".+" if deep else "[^/]+"))
            return [entry for name, entry in entries.items() if below.fullmatch(name)]
        if action != "resolve" or path not in files:
            return _error(404, "Entry not found", "EntryNotFound")
        about = {"X-Repo-Commit": sha, "ETag": f'"{_git_oid(f"{sha} {path}".encode())}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", headers["Range"] or ""):
            return 206, files[path][int(span[1]) : int(span[2] or 10**12) + 1], about
        return 200, files[path], about


def point_clients_at(url, home, setattr):
    """Send this process's Hub clients to `url`, through `setattr(dotted name, value)`."""
    for name, value in {
        "datasets.config.HF_ENDPOINT": url,
        "datasets.config.HF_DATASETS_CACHE": home,
        "datasets.config.HF_HUB_OFFLINE": False,
        "datasets.config.HF_UPDATE_DOWNLOAD_COUNTS": False,
        "datasets.config.USE_PARQUET_EXPORT": False,
        "huggingface_hub.constants.ENDPOINT": url,
        "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
        "huggingface_hub.constants.HF_HUB_CACHE": str(home),
        "huggingface_hub.constants.HF_HUB_OFFLINE": False,
        "huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY": True,
        "huggingface_hub.constants.HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
    }.items():
        setattr(name, value)


def parquet(columns):
    table = pl.DataFrame(columns).to_arrow()
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(table, buffer, row_group_size=1000)
    return buffer.getvalue()


def _card(config, splits):
    listed = [{"split": split, "path": pattern} for split, pattern in splits.items()]
    return f"---\n{json.dumps({'configs': [{'config_name': config, 'data_files': listed}]})}\n---\n".encode()


def _sharded(pattern, column, texts, shards, **more):
    return {pattern.format(n): parquet({column: texts[n::shards], **more}) for n in range(shards)}


def _pairs(texts):
    return list(zip(texts[::2], texts[1::2], strict=False))


_REDDIT_FIELDS = """archived author_fullname comment_type controversiality edited gilded id link_id locked name
parent_id permalink retrieved_on score subreddit_id subreddit_name_prefixed subreddit_type total_awards_received"""


def reddit(texts, shards):
    """Twenty-one columns of strings, in a split for each subreddit."""
    more = {name: f"the {name}" for name in _REDDIT_FIELDS.split()} | {"author": "kim", "created_utc": "1600000000"}
    splits = ("gaming", "tifu", "Showerthoughts")
    files = {}
    for number, split in enumerate(splits):
        files |= _sharded(f"data/{split}-{{:05}}-of-{shards:05}-ab12.parquet", "body", texts[number::3], shards, **more)
    return files | {"README.md": _card("default", {split: f"data/{split}-*" for split in splits})}


def hub_list(texts, shards=2):
    """The files of each dataset, by repo. `texts` has a list for each source, by its name in sources.toml."""
    train = f"data/train-{{:05}}-of-{shards:05}.parquet"
    chat = "<|im_start|>{}\n{}<|im_end|>\n".format
    web = _sharded("sample/10BT/{:03}_00000.parquet", "text", texts["fineweb-edu"], shards, dump="CC-MAIN", score=2.5)
    soda = parquet(
        [{"narrative": "Two talk.", "dialogue": [*two], "speakers": ["A", "B"]} for two in _pairs(texts["soda"])]
    )
    youtube = {"CommentText": texts["youtube"], "AuthorName": "@kim", "Likes": 3, "PublishedAt": "2025-01-15 00:54:55"}
    hinglish = (json.dumps({"translation": {"en": "x", "hi_ng": text, "source": 1}}) for text in texts["hinglish"])
    discord = [chat("user", asked) + chat("assistant", said) for asked, said in _pairs(texts["discord"])]
    return {
        "HuggingFaceFW/fineweb-edu": web | {"README.md": _card("sample-10BT", {"train": "sample/10BT/*"})},
        "allenai/soda": dict.fromkeys(("train.parquet", "valid.parquet", "test.parquet"), soda),
        "HuggingFaceGECLM/REDDIT_comments": reddit(texts["reddit"], shards),
        "enryu43/twitter100m_tweets": _sharded(train, "tweet", texts["twitter"], shards, user="kim", date="2022-03-04"),
        "AmaanP314/youtube-comment-sentiment": {
            "youtube-comments-sentiment.csv": pl.DataFrame(youtube).write_csv().encode()
        },
        "findnitai/english-to-hinglish": {"hinglish_upload_v1.json": "\n".join(hinglish).encode()},
        "tensorshield/reddit_dataset_157": _sharded(
            train, "text", texts["recent-reddit"], shards, datetime="2025-02-03"
        ),
        "lparkourer10/twitch_chat": _sharded(train, "Message", texts["twitch"], shards),
        "mookiezi/Discord-Dialogues": _sharded("data/train.parquet", "text", discord, 1, turns=2),
    }


def spliced(stock, count, seed=0):
    """`count` texts that seldom repeat: each joins halves of two texts in `stock`."""
    rng = random.Random(seed)
    halves = [(words[: len(words) // 2], words[len(words) // 2 :]) for words in map(str.split, stock)]
    return [" ".join(rng.choice(halves)[0] + rng.choice(halves)[1]) for _ in range(count)]
