"""Model-written files in the rarer shapes that exporters' source and public bug reports show."""

import json

import pytest
from exports import START, discord_record, json_lines, table, zipped

from regdial.reading.dates import iso_date
from regdial.reading.messages import Reading
from regdial.reading.readers import read_messages


@pytest.fixture
def read(tmp_path):
    """The messages of a file, and the reading that counted them."""

    def read(name, content):
        content = json.dumps(content) if type(content) in (list, dict) else content
        (tmp_path / name).write_bytes(content if type(content) is bytes else content.encode())
        reading = Reading(quiet=True)
        return list(read_messages(tmp_path / name, reading)), reading

    return read


def texts(messages):
    return [message.text for message in messages]


@pytest.mark.parametrize(
    "stamp",
    [
        "14.3.2024 klo 9.05 -",
        "14.03.2024 kl. 09:05 -",
        "14.03.24 г., 9:05 ч. -",
        "14/3/24, 9:05\u202fμ.μ. -",
        "14/3/24, 9:05 पूर्वाह्न -",
        "14/3/2024, 9:05\u202fp.\xa0m. -",
        "14/03/24 09.05 -",
        "2024-03-14 09 h 05 -",
        "2024/3/14 晚上9:05 -",
        "2024. 3. 14. 오후 9:05 -",
        "١٤\u200f/٣\u200f/٢٠٢٤، ٩:٠٥ ص -",
        "\u200f[١٤\u200f/٣\u200f/٢٠٢٤، ٩:٠٥:٠٠ م]",
        "[14.03.24, 9:05:00 nachm.]",
        "[09:05, 14/03/2024]",
    ],
)
def test_whatsapp_is_read_whatever_the_phones_language(read, stamp):
    said = ["Ann: so - what now: tea?\nor not", "Bo: IMG-20240314-WA0001.jpg (附件檔案)", "Bo: ok <Сообщение изменено>"]
    messages, _ = read("chat.txt", "".join(f"{stamp} {line}\n" for line in said))
    assert [(one.speaker, one.text) for one in messages] == [("Ann", "so - what now: tea?\nor not"), ("Bo", "ok")]
    assert {one.date for one in messages} == {"2024-03-14"}


@pytest.mark.parametrize(
    "spelt, date",
    [
        ("mardi 14 février 2023 à 09:05:00 UTC", "2023-02-14"),
        ("martes, 10 de enero de 2023, 9:05:00 UTC", "2023-01-10"),
        ("Dienstag, 14. März 2023 um 09:05:00 UTC", "2023-03-14"),
        ("maandag 9 oktober 2023 om 09:05:00 UTC", "2023-10-09"),
        ("2023年2月14日火曜日 9:05:00 UTC", "2023-02-14"),
        ("2023. február 14., kedd 9:05:00 UTC", "2023-02"),
        ("tiistai 14. marraskuuta 2023 klo 9.05.00 UTC", "2023"),
        ("Tuesday, February 14, 2023 at 9:05:00\u202fAM UTC", "2023-02-14"),
        ("２０２３-０２-１４", "2023-02-14"),
    ],
)
def test_a_date_in_another_language_is_right_or_cut_short(spelt, date):
    assert iso_date(spelt) == date


def test_google_chat_with_edits_deletions_and_chats_of_pictures_only(read):
    ann = {"creator": {"name": "Ann", "email": "ann@example.com", "user_type": "Human"}, "topic_id": "t"}
    first = {"created_date": "Thursday, March 14, 2024 at 9:05:00 AM UTC"}
    edited = {"text": "hi there", "updated_date": "Friday, March 15, 2024 at 9:05:00 AM UTC"}
    gone = {"message_state": "DELETED", "topic_id": "t", "deletion_metadata": {"deletion_type": "CREATOR"}}
    chats = {
        "a": [ann | edited | {"previous_message_versions": [first | {"text": "hi their"}]}, gone],
        "b": [ann | first | {"attached_files": [{"original_name": "a photo of the dunes.png"}]}],
        "c": [gone],
        "d": [],
    }
    files = {f"Takeout/Google Chat/Groups/{n}/messages.json": json.dumps({"messages": chats[n]}) for n in chats}
    messages, reading = read("takeout.zip", zipped(files))
    assert [(one.text, one.date) for one in messages] == [("hi there", "2024-03-14")]
    assert reading.dropped == {"deleted": 2, "media": 1}


@pytest.mark.parametrize("root", ["Takeout/", ""])
def test_a_translated_takeout_gives_its_comments_and_nothing_else(read, root):
    header = ("Kommentar-ID", "Kanal-ID", "Zeitstempel", "Kommentartext")
    author = "UC" + "a" * 22
    rows = [("c", author, "2024-03-14T09:05:00+00:00", text) for text in ('{"text":"hi there"}', "")]
    files = {"Kommentare/Kommentare.csv": table([header, *rows]), "Abos/Abos.csv": "Kanaltitel\nAll about big kites\n"}
    messages, reading = read("a.zip", zipped({f"{root}YouTube und YouTube Music/{n}": files[n] for n in files}))
    assert [(one.speaker, one.text, one.date) for one in messages] == [(author, "hi there", "2024-03-14")]
    assert not reading.unreadable and "another table of Takeout, left out" in reading.summary("a.zip")


def test_a_row_of_takeout_that_was_cut_short_is_a_bad_row(read):
    rows = [("Comment ID", "Channel ID", "Comment Text"), ("a", "UC1", '{"text":"hi"}'), ("b", "UC1"), ("c", "UC1", "")]
    assert read("comments.csv", table(rows))[1].dropped == {"no text field": 1, "media": 1}


def test_slack_keeps_the_comment_on_a_file_and_not_its_announcement(read):
    link = "<https://example.com/files/a.png|a.png>"
    day = [
        {"subtype": "file_share", "user": "U1", "text": f"<@U1|ann> uploaded a file: {link} and commented: look: red"},
        {"subtype": "file_share", "user": "U1", "text": f"<@U1|ann> shared a file: {link}"},
        {"subtype": "file_share", "user": "U1", "text": "a caption (*new*) and <https://example.com/?a=1&amp;b=2>"},
        {
            "subtype": "file_comment",
            "text": f"<@U2> commented on <@U1>’s file {link}: nice",
            "comment": {"user": "U2", "comment": "nice"},
        },
        {"user": "U2", "text": "", "attachments": [{"is_share": True, "text": "by somebody else"}]},
        {"subtype": "message_changed", "user": "U2", "text": "nice", "original": {"text": "nicr"}},
    ]
    messages, reading = read("2016-03-14.json", [one | {"type": "message", "ts": "1457946000.1"} for one in day])
    assert texts(messages) == ["look: red", "a caption (new) and https://example.com/?a=1&b=2", "nice"]
    assert messages[-1].speaker == "U2" and reading.dropped == {"media": 1, "forwarded": 1, "notice": 1}


def telegram(text, **more):
    return {"type": "message", "date": "2024-03-14T09:05:00", "from": "Ann", "from_id": "u", "text": text} | more


def test_a_telegram_account_without_its_profile_and_with_many_contacts(read):
    contacts = [{"first_name": "Some", "last_name": "Body", "phone_number": "0"}] * 1700
    joined = telegram("", type="service", action="invite_members", members=["Ivo Brandt", None])
    menu = telegram("Choose one", inline_bot_buttons=[[{"type": "callback", "text": "Yes"}]])
    chats = [
        {"type": "saved_messages", "id": 1, "messages": [telegram("buy string")]},
        {"name": "Club", "type": "private_group", "id": 2, "messages": [joined, menu, telegram("hi")]},
        {"name": None, "type": "personal_chat", "id": 3, "messages": [telegram("still there?")]},
    ]
    account = {"about": "Your data", "contacts": {"list": contacts}, "frequent_contacts": {"list": [{"name": "Cy"}]}}
    messages, reading = read("result.json", account | {"chats": {"list": chats}})
    assert texts(messages) == ["buy string", "hi", "still there?"] and "Ivo Brandt" in reading.names
    assert [one.channel for one in messages] == ["saved_messages", "Club", "result.json"]


def test_an_empty_telegram_chat_or_a_badly_escaped_one_stops_nothing(read):
    def chat(*messages):
        return json.dumps({"name": "The big kite club", "type": "private_group", "id": 1, "messages": messages})

    escaped = chat(telegram("one\x0btwo C:\\x0B")).replace("\\u000b", "\\x0B")
    messages, _ = read("a.zip", zipped({"a/result.json": chat(), "b/result.json": escaped}))
    assert texts(messages) == ["one\x0btwo C:\\x0B"]


def test_youtube_gives_a_message_that_was_held_back(read):
    def item(text):
        return {"liveChatTextMessageRenderer": {"message": {"runs": [{"text": text}]}}}

    actions = [
        {"addChatItemAction": {"item": {"liveChatPlaceholderItemRenderer": {"id": "a"}}}},
        {"replaceChatItemAction": {"replacementItem": item("one")}},
        {"addChatItemAction": {"item": item("two")}},
    ]
    messages, _ = read("a.live_chat.json", json_lines({"replayChatItemAction": {"actions": [one]}} for one in actions))
    assert texts(messages) == ["one", "two"]


def test_a_forward_on_discord_is_counted_as_one(read):
    forward = discord_record("Bo", "", START) | {"forwardedMessage": {"content": "by somebody else"}}
    messages, reading = read("a.json", {"messages": [discord_record("Ann", "hi", START), forward]})
    assert texts(messages) == ["hi"] and reading.dropped == {"forwarded": 1}


def test_a_time_zone_in_the_stamp_does_not_make_a_log_whatsapps(read):
    messages, _ = read("a.txt", "[2024-03-14 09:05:00 UTC] ann: null\n[2024-03-14 09:05:01 UTC] bo: <so sad>\n")
    assert texts(messages) == ["null", "<so sad>"]


AT = "00:00:01.000 --> 00:00:02.000\n"


@pytest.mark.parametrize(
    "cues, said",
    [
        (["so today", "so today", "so today\nwe cook", "we cook", "we cook\nrice"], ["so today", "we cook", "rice"]),
        (["No.", "No.", "Yes.", "Fine."], ["No.", "No.", "Yes.", "Fine."]),
        (["<c.white>&lrm;- Ready?</c>\n<c.white>\u202b- Not yet.\u202c</c>"], ["Ready?", "Not yet."]),
        (
            ["Hello.", "Well: go.", "OLD MAN: Who is it?", "Me.", "Oh."],
            ["Hello.", "Well: go.", "Who is it?", "Me.", "Oh."],
        ),
        (["\nafter a blank line", "more"], ["after a blank line", "more"]),
    ],
)
def test_subtitles_give_each_spoken_line_once(read, cues, said):
    assert texts(read("a.srt", "".join(f"{n}\n{AT}{cue}\n\n" for n, cue in enumerate(cues, 1)))[0]) == said


def test_what_follows_an_empty_cue_is_not_its_text(read):
    vtt = f"WEBVTT\n\n{AT}\nintro-b\n{AT}\nNOTE check this\nlater\n\n{AT}NOTE the time\n"
    assert texts(read("a.vtt", vtt)[0]) == ["NOTE the time"]


@pytest.mark.parametrize("header", ["", "WEBVTT\n\n"])
@pytest.mark.parametrize(
    "timing",
    [
        "00:00:01,000-->00:00:02,000",
        "0:00:1,5 -> 0:00:2,5",
        "00:01,000 --> 00:02,000",
        "00:00:01 --> 00:00:02",
        "00:00:01,000 —> 00:00:02,000 X1:10 X2:20",
        "0:00:01.000,0:00:02.000",
    ],
)
def test_a_loosely_written_timing_loses_no_cue(read, header, timing):
    cues = ["built in\n1984", "42", "and sold in\n2001"]
    content = header + "".join(f"{timing}\n{cue}\n\n" for cue in cues)
    assert texts(read("a.txt", content)[0]) == ["built in 1984", "42", "and sold in 2001"]


@pytest.mark.parametrize(
    "cue, text",
    [
        ('<font color="red">Stop</FONT> <blink>right\nnow</blink>', "Stop right now"),
        ("one<br>two\\Nthree[br]four", "one two three four"),
        ("{i}Soft{/i} and {y:b}loud", "Soft and loud"),
        ("if a < b and c > d, press <Enter>", "if a < b and c > d, press <Enter>"),
    ],
)
def test_subtitles_lose_their_styles_and_keep_their_words(read, cue, text):
    assert texts(read("a.srt", f"1\n{AT}{cue}\n")[0]) == [text]
