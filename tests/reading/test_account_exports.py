"""Model-written downloads of a whole account, from ChatGPT and from Discord."""

import json
import zipfile
from collections import Counter

import pytest
from exports import table, zipped

from regdial.reading import transcripts
from regdial.reading.messages import Reading
from regdial.reading.readers import read_documents, read_messages


@pytest.fixture(params=["zip", "folder"])
def download(request, tmp_path):
    """Saves files as they are downloaded, or unpacked."""

    def save(files):
        contents = {name: content if type(content) is str else json.dumps(content) for name, content in files.items()}
        archive = tmp_path / "download.zip"
        archive.write_bytes(zipped(contents))
        if request.param == "zip":
            return archive
        with zipfile.ZipFile(archive) as opened:
            opened.extractall(tmp_path / "download")
        return tmp_path / "download"

    return save


def said(role, *parts, kind="text", **more):
    content = {"content_type": kind, "parts": parts}
    return {"author": {"role": role}, "create_time": 1714000000.5, "content": content} | more


def conversation(*messages):
    """One branch, with its nodes stored last first."""
    nodes = {"n0": {"message": None, "parent": None}}
    for number, message in enumerate(messages, 1):
        nodes[f"n{number}"] = {"message": message, "parent": f"n{number - 1}"}
    return {"title": "Bread", "mapping": dict(reversed(nodes.items())), "current_node": f"n{len(messages)}"}


def turns(path):
    return [[tuple(turn) for turn in talk] for talk in transcripts.read(path, Counter())]


def test_chatgpt_gives_what_was_on_the_screen_and_none_of_the_account(download):
    first = conversation(
        said("system", "Be brief."),
        said("user", "I live in Leeds", metadata={"is_visually_hidden_from_conversation": True}),
        said("user", kind="user_editable_context"),
        said("user", {"content_type": "image_asset_pointer"}, "why so flat", kind="multimodal_text"),
        said("assistant", kind="thoughts"),
        said("assistant", "The user bakes.", recipient="bio"),
        said("tool", "x" * 5_000_000),
        said("assistant", 'Old \ue200entity\ue202["food","yeast",0]\ue201 \ue200cite\ue202turn0\ue201.【1†source】'),
    )
    second = conversation(said("user", {"content_type": "audio_transcription", "text": "hi"}, kind="multimodal_text"))
    files = {
        "conversations-000.json": [first],
        "conversations-001.json": [{"title": "Empty", "mapping": {}}, second],
        "chat.html": "<html>",
        "user.json": {"id": "user-1", "email": "nora@example.com"},
        "message_feedback.json": [{"rating": "thumbs_down", "content": "that was not what I asked"}],
        "file-abc-notes.txt": "an uploaded file",
    }
    assert turns(download(files)) == [[("user", "why so flat"), ("assistant", "Old yeast.")], [("user", "hi")]]


@pytest.mark.parametrize("current, answer", [("n2", "first try"), ("again", "second try"), (None, "second try")])
@pytest.mark.parametrize("name, layout", [("a.json", "[{}]"), ("a.json", "{}"), ("a.jsonl", "{}\n")])
def test_chatgpt_gives_one_branch_of_a_regenerated_answer(tmp_path, current, answer, name, layout):
    talk = conversation(said("user", "why"), said("assistant", "first try"))
    talk["mapping"]["again"] = {"message": said("assistant", "second try", create_time=1714000009), "parent": "n1"}
    talk["current_node"] = current
    (tmp_path / name).write_text(layout.format(json.dumps(talk)), encoding="utf-8")
    reading = Reading(quiet=True)
    messages = list(read_messages(tmp_path / name, reading))
    assert [(one.text, one.date) for one in messages] == [("why", "2024-04-24"), (answer, "2024-04-24")]
    assert reading.dropped == {"abandoned branch": 1}


def test_a_damaged_chatgpt_conversation_costs_no_other(download):
    looped = conversation(said("user", "round"))
    looped["mapping"]["n0"]["parent"] = "n1"
    talks = [conversation({"author": None}), looped]
    assert turns(download({"conversations.json": talks})) == [[("user", "round")]]


def discord_package(folder, prefix, suffix):
    header = ("ID", "Timestamp", "Contents", "Attachments")
    rows = [
        (3, "2025-03-22 10:02:00", "**ask** zelphina or brandtivo <@12>", ""),
        (2, "2025-03-22 10:01:00", "", "https://example.com/a.png"),
    ]
    files = {
        "README.txt": "Your data",
        "Konto/user.json": {"username": "noraq", "relationships": [{"user": {"username": "brandtivo"}}]},
        "Activity/analytics/events-2025.json": '{"event_type": "opened the app again", "city": "Leeds"}\n' * 2,
        "Servers/index.json": {"555": "The Big Kite Club"},
        "Servers/555/audit-log.json": [{"reason": "was rude to all of us"}],
        f"{folder}/index.json": {"111": "Direct Message with zelphina#0", "222": None},
    }
    for channel, sent in (("111", rows), ("222", [])):
        records = [dict(zip(header, row, strict=True)) for row in sent]
        files[f"{folder}/{prefix}{channel}/channel.json"] = {"id": channel, "name": "all about big kites"}
        files[f"{folder}/{prefix}{channel}/messages.{suffix}"] = table([header, *sent]) if suffix == "csv" else records
    return files


@pytest.mark.parametrize("layout", [("messages", "", "csv"), ("messages", "c", "csv"), ("Wiadomości", "c", "json")])
def test_discords_package_gives_its_owners_messages_without_their_friends_names(download, layout):
    path = download(discord_package(*layout))
    reading = Reading(quiet=True, speaker="noraq")
    messages = list(read_messages(path, reading))
    assert [(one.text, one.date) for one in messages] == [("ask zelphina or brandtivo @user", "2025-03-22")]
    assert reading.dropped == {"media": 1}
    [row] = read_documents(path, Reading(quiet=True), hide_names=True)
    assert row.text.startswith("ask <|user|> or <|user|>")


def test_a_users_own_files_beside_a_part_of_an_export_are_read(download):
    files = {name: content for name, content in discord_package("Messages", "c", "json").items() if "Messages" in name}
    files["notes/a.txt"] = "my own notes"
    files["conversations.json"] = ["one of mine"]
    files["more.json"] = ["and another"]
    texts = {message.text for message in read_messages(download(files), Reading(quiet=True))}
    assert texts == {"ask zelphina or brandtivo @user", "my own notes", "one of mine", "and another"}
