"""Each service's export: what was typed comes back, and nothing else."""

import gzip
import io
import json
import random
import tarfile
from collections import Counter
from contextlib import suppress

import exports
import pytest
from exports import zipped

from regdial.cli import main
from regdial.errors import UserError
from regdial.reading import json_records, streams, transcripts
from regdial.reading.messages import Reading
from regdial.reading.names import Names
from regdial.reading.readers import read_documents, read_files, read_messages
from regdial.status import StatusLine

PEOPLE = ["Nora Quill", "Ivo", "kite_fan7", "Zoë O'Hara", "李明", "J. Brandt-Okafor"]
WORDS = [
    "ok",
    "we",
    "Meet",
    "at",
    "10:30",
    "1,000",
    '"so"',
    "it's",
    "a;b",
    "R&D",
    "<3",
    ":)",
    "café",
    "😠",
    "👩‍👩‍👧",
    "to",
    "re:",
    "-",
]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


def texts(path, **options):
    return [message.text for message in read_messages(path, Reading(quiet=True, **options))]


@pytest.mark.parametrize("writer", exports.WRITERS, ids=lambda writer: writer.__name__)
def test_random_conversations_come_back_from_every_export(saved, writer):
    rng = random.Random(writer.__name__)

    def line():
        return " ".join([rng.choice(WORDS[:4]), *rng.choices(WORDS, k=rng.randrange(6))])

    for _ in range(12):
        most = 1 if writer in exports.ONE_LINE else 3
        talk = [
            (rng.choice(PEOPLE), "\n".join(line() for _ in range(rng.randint(1, most))))
            for _ in range(rng.randint(2, 9))
        ]
        path = saved(*writer(talk))
        assert list(transcripts.read(path, Counter())) == [talk]
        messages = list(read_messages(path, Reading(quiet=True)))
        assert sorted((message.speaker, message.text) for message in messages) == sorted(talk)
        assert {message.date for message in messages} == {None if writer in exports.UNDATED else "2024-03-14"}


@pytest.mark.parametrize(
    "writer", ["discord_json", "discord_text", "slack", "telegram", "messenger", "google_chat", "twitch", "reddit"]
)
def test_a_message_knows_its_channel(saved, writer):
    path = saved(*getattr(exports, writer)([("Ann", "hi"), ("Bo", "yo")]))
    assert {message.channel for message in read_messages(path)} == {"general"}


def whatsapp(said):
    return "a.txt", f"14/03/2024, 09:00 - Ann: first\n14/03/2024, 09:01 - Bo Lee: {said}\n"


def of(writer):
    return lambda said: writer([("Ann", "first"), ("Bo Lee", said)])


def slack(said):
    return "a.json", json.dumps(
        [{"type": "message", "user": "U1", "text": text, "ts": "1"} for text in ("first", said)]
    )


def tweets(said):
    posts = [{"tweet": {"id_str": "1", "full_text": text}} for text in ("first", said)]
    return "tweets.js", f"window.YTD.tweets.part0 = {json.dumps(posts)}"


STORED = [  # what a service stores, and what was typed or else the reason why nothing was
    (whatsapp, "IMG-20240314-WA0001.jpg (file attached)\nlook at this", "look at this"),
    (whatsapp, "PTT-20240314-WA0002.opus (Datei angehängt)", "media"),
    (whatsapp, "two\n\nlines <This message was edited>", "two\n\nlines"),
    (whatsapp, "POLL:\nLunch?\nOPTION: yes (2 votes)", "notice"),
    (whatsapp, "Se eliminó este mensaje.", "deleted"),
    (whatsapp, "location: https://maps.google.com/?q=1,2", "media"),
    (whatsapp, "thanks @\u2068Ann Marie Lee\u2069!", "thanks @user!"),
    (whatsapp, "see example.com (my site)", "see example.com (my site)"),
    (whatsapp, "<3 you >", "<3 you >"),
    (of(exports.discord_json), "**so** good ||really|| :fire: [here](https://example.com/a)", "so good really 🔥 here"),
    (of(exports.discord_json), "std::chrono::now at 1:20:30, *sigh*", "std::chrono::now at 1:20:30, *sigh*"),
    (of(exports.discord_json), ":kite::kite:", "🪁🪁"),
    (of(exports.discord_text), "{Attachments}\nhttps://example.com/a.png", "media"),
    (of(exports.discord_text), "Started a call that lasted 3 minutes.", "notice"),
    (slack, "<!here> *now* in <#C01|dev> :+1::skin-tone-3: &lt;3", "@here now in #dev 👍 <3"),
    (slack, "<https://example.com/a|the plan> or <mailto:a@example.com|a@example.com>", "the plan or a@example.com"),
    (slack, "snake_case_name and 2*3*4", "snake_case_name and 2*3*4"),
    (of(exports.messenger), "Reacted 😂 to your message ", "reaction"),
    (of(exports.messenger), "Bo named the group Kites.", "notice"),
    (of(exports.messenger), "You called Ann.", "notice"),
    (of(exports.messenger), "You sent a photo of my cat to her", "You sent a photo of my cat to her"),
    (of(exports.twitch), "bo subscribed at Tier 1. They've subscribed for 3 months! hi all", "hi all"),
    (of(exports.twitch_text), "bo gifted a Tier 1 sub to ann!", "notice"),
    (of(exports.zoom), 'Replying to "first"\n\nme too', "me too"),
    (of(exports.reddit), "> you said this\n\nand I [disagree](https://example.com)", "and I disagree"),
    (of(exports.srt), "[door slams]", "sound"),
    (tweets, "RT @ann: by somebody else", "forwarded"),
    (tweets, "salt &amp; pepper", "salt & pepper"),
    (of(exports.parquet), "again \u034f", "again"),
    (of(exports.parquet), "go 🏴\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f", None),
]


@pytest.mark.parametrize("writer, stored, expected", STORED, ids=[stored for _, stored, _ in STORED])
def test_only_what_was_typed_is_kept_and_the_rest_is_counted(saved, writer, stored, expected):
    reading = Reading(quiet=True)
    found = [message.text for message in read_messages(saved(*writer(stored)), reading) if message.text != "first"]
    assert found == [expected or stored] or (not found and reading.dropped[expected])


def test_subtitles_of_youtube_and_of_films(saved):
    rolling = "WEBVTT\nKind: captions\n\n00:00.000 --> 00:02.000\n \nso<00:00:01.000><c> today</c>\n\n"
    rolling += (
        "00:02.000 --> 00:02.010\nso today\n \n\n00:02.010 --> 00:04.000\nso today\nwe<00:00:03.000><c> cook</c>\n"
    )
    assert texts(saved("a.vtt", rolling)) == ["so today", "we cook"]
    film = (
        "1\n00:00:01,000 --> 00:00:02,000\n{\\an8}- Ready?\n- Not\nyet.\n2\n00:00:03,000 --> 00:00:04,000\nWell: go.\n"
    )
    assert texts(saved("a.srt", film)) == ["Ready?", "Not yet.", "Well: go."]


def test_a_command_says_what_it_read_and_the_options_overrule_it(saved, capsys):
    log = "".join(
        f"14/03/2024, 09:00 - {line}\n" for line in ("Ann left", "Ann: hi :wave:", "Bo: yo", "NewsBot: read this")
    )

    def measured(*options, file=saved("chat.txt", log)):  # noqa: B008
        code = main(["measure", str(file), "--json", *options])
        out, said = capsys.readouterr()
        return code, [row.get("problem") or row["text"] for row in map(json.loads, out.splitlines())], said

    said = "chat.txt: read as a WhatsApp chat; 2 messages from 2 speakers. "
    said += "Left out: notice 1, bot 1. Resolved: shortcode 1.\n"
    assert measured() == (0, ["hi 👋", "yo", "bot"], said)
    assert measured("--speaker", "bo")[1] == ["yo"]
    assert measured("--format", "text")[1] == log.splitlines()
    for options, cause in (
        (["--speaker", "Cy"], "no message from 'Cy'; choose --speaker from 'Ann', 'Bo'"),
        (["--format", "slack"], "nothing in the format slack"),
        (["--format", "word"], "choose from text, csv"),
    ):
        code, rows, said = measured(*options)
        assert (code, rows, said.count("\n")) == (2, [], 1) and cause in said
    assert (
        "read as CSV, column 'remark', speakers in 'user'"
        in measured(file=saved("a.csv", "user,remark\nann,how do you do\n"))[2]
    )
    assert "--format transcript" in measured(file=saved("a.txt", "Note: eggs\nWarning: ice\n"))[2]


def test_a_speaker_is_found_by_the_name_behind_an_id(saved):
    files = {
        "users.json": [{"id": "U1", "name": "nq", "real_name": "Nora Quill", "profile": {"title": "Head of it all"}}]
    }
    files["a/2024-03-14.json"] = [{"user": f"U{n}", "text": f"ask Nora {n}", "ts": "1"} for n in (1, 2)]
    path = saved("a.zip", zipped({name: json.dumps(content) for name, content in files.items()}))
    assert texts(path, speaker="nora quill") == ["ask Nora 1"]
    assert [row.text for row in read_files([(path, "a.zip")], Reading(quiet=True))] == [
        "ask <|user|> 1",
        "ask <|user|> 2",
    ]


def test_days_and_months_are_told_by_the_whole_log_or_not_at_all(saved, capsys):
    def dates(*days):
        return [
            message.date
            for message in read_messages(saved("a.txt", "".join(f"{day}, 09:00 - Ann: hi\n" for day in days)))
        ]

    assert dates("01/02/24", "13/02/24") == ["2024-02-01", "2024-02-13"]
    assert dates("01/02/24", "01/13/24") == ["2024-01-02", "2024-01-13"]
    assert "either way" not in capsys.readouterr().err
    assert dates("01/02/24", "02/03/24") == ["2024", "2024"] and "either way" in capsys.readouterr().err


@pytest.mark.parametrize(
    "text, hidden",
    [
        ("Nora Quill's here, tell nora or QUILL", "_'s here, tell _ or _"),
        ("zoe and Zoe\u0308 and @Nora Quill and kite_fan7", "_ and _ and _ and _"),
        ("I will ask Will. Will it rain? Will, come", "I will ask _. Will it rain? _, come"),
        ("will baker met the baker and tom", "_ met the baker and _"),
        ("so windy in Canora", None),
        ("nora@example.com, example.com/nora and the user", None),
        ("the seed library, and Hannah", None),
    ],
)
def test_speakers_names_are_hidden_and_ordinary_words_stay(text, hidden):
    names = Names(
        ["Nora Quill (she/her) Seed Library", "Zoë", "Will Baker", "windy", "kite_fan7", "Tom", "user", "+1 202"]
    )
    assert names.hide(text, "_") == (hidden or text)


def test_someone_named_before_they_speak_is_hidden_from_the_corpus_but_not_from_measuring(saved):
    path = saved(*exports.android([("Nora Quill", "is ivo coming"), ("Ivo Brandt", "yes Nora")]))
    assert [row.text for row in read_documents(path, Reading(), True)] == ["is <|user|> coming", "yes <|user|>"]
    assert texts(path) == ["is ivo coming", "yes Nora"]


def test_a_json_document_is_the_same_wherever_its_blocks_end(saved, monkeypatch):
    records = [{"n": -1.5e10, "ok": True, "text": 'a "b" \\ 😠' * n, "x": float("nan")} for n in range(1, 9)]
    path = saved("a.json", json.dumps({"count": 12345.5, "ok": None, "items": records, "last": 100}))
    for size in range(1, 24):
        monkeypatch.setattr(json_records, "_BLOCK_CHARS", size)
        assert texts(path) == [record["text"] for record in records]


def test_an_archive_past_a_limit_is_refused_before_a_message_is_read(saved, monkeypatch):
    monkeypatch.setattr(streams, "_FREE_BYTES", 1 << 20)
    monkeypatch.setattr(streams, "_MAX_MEMBERS", 50)
    big, inner = b"a" * (4 << 20), zipped({f"{n}.png": "x" for n in range(30)})
    for name, content, cause in (
        ("a.zip", zipped({"a.txt": "hi", "b.txt": big}), "unpacks to over 500 times its size"),
        ("a.txt.gz", gzip.compress(gzip.compress(big)), "unpacks to over 500 times its size"),
        ("b.zip", zipped({f"{n}.txt": "hi" for n in range(51)}), "holds over 50 files"),
        ("c.zip", zipped({"a.zip": inner, "b.zip": inner}), "holds over 50 files"),
    ):
        with pytest.raises(UserError, match=f"{name} {cause}"):
            next(read_messages(saved(name, content)))


def test_no_member_of_an_archive_is_written_to_disk(saved, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        link = tarfile.TarInfo("link.txt")
        link.type, link.linkname = tarfile.SYMTYPE, str(saved("other.txt", "not in the archive"))
        tar.addfile(link)
    path = saved("a.zip", zipped({"../up.txt": "one", f"{tmp_path}/root.txt": "two", "t.tar": buffer.getvalue()}))
    assert sorted(texts(path)) == ["one", "two"]
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["a.zip", "here", "other.txt"]


def test_the_pictures_of_an_export_are_not_each_named(saved, capsys):
    assert texts(saved("pictures.zip", zipped({"a.txt": "hi"} | {f"{n}.jpg": "x" for n in range(40)}))) == ["hi"]
    said = capsys.readouterr().err.splitlines()
    assert len(said) == 6 and said[-1] == "Skipped 35 more files in pictures.zip."


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.json", '[{"commenter": "Ann", "message": "hi there"}]'),
        ("a.jsonl", '{"content": "hi there", "author": "Ann", "mentions": []}'),
        ("a.csv", "Author;Subreddit;BODY\nann;kites;**hi** there\nbo;kites;[removed]\n"),
        ("a.csv", 'Kommentar-ID,Kommentartext\nc1," {""text"":""hi""},{""text"":"" there""}"\n'),
        ("a.csv", "text\nhi there\n,\n"),
        ("a.log", "\x1b[32m[12:01] <ann> hi there\x1b[0m  \n"),
        ("a.txt", "[5/13/2024 10:00 AM] ann \nhi\xa0there \n \n{Reactions} \nwave\n"),
        ("a.txt", ":ann!ann@ann.tmi.twitch.tv PRIVMSG #kites :hi there\n"),
        ("a.txt", "14.03.24, 09:00 - Ann hat den Betreff zu „a: b“ geändert\n14.03.24, 09:01 - Ann: hi there"),
        ("a.txt", "00:01:02\tAnn Lee:\thi there\n"),
    ],
)
def test_near_relatives_of_an_export_are_read(saved, name, content):
    assert texts(saved(name, content)) == ["hi there"]


def test_progress_tells_how_far_a_large_file_has_been_read(saved, monkeypatch):
    shown = []
    monkeypatch.setattr(StatusLine, "show", lambda self, text: shown.append(text))
    assert sum(1 for _ in read_messages(saved("a.json", json.dumps([{"text": "a" * 200}] * 9000)))) == 9000
    shares = [int(text.partition("messages, ")[2].partition("%")[0]) for text in shown]
    assert shares[0] < shares[1] < shares[2] and shown[1].startswith("Reading a.json: 4,097 messages")


def test_damaged_exports_give_messages_or_one_clear_line(saved):
    rng, read = random.Random(0), 0
    for writer in exports.WRITERS * 12:
        name, content = writer([("Ann Lee", "hi :wave:\nthere"), ("Bo", "yo 😠")])
        damaged = bytearray(content if isinstance(content, bytes) else content.encode())
        at = rng.randrange(len(damaged))
        damaged[at : at + rng.randrange(9)] = rng.choice([b"", b'"', b"\n", b"[", b"null", b"\xff", b"9" * 30])
        with suppress(UserError):
            read += bool("".join(texts(saved(name, bytes(damaged)))).encode())
    assert read > 100
