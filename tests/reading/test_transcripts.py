import gzip
import json
from collections import Counter

import pytest

from regdial.errors import UserError
from regdial.reading import transcripts
from regdial.reading.records import Turn

TALK = [Turn("Ann", "hi, are you there?"), Turn("Bo", "yes: at 10:30"), Turn("Ann", "good")]


def read(tmp_path, content, name="log.txt", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    tally = Counter()
    return list(transcripts.read(tmp_path / name, tally, **options)), +tally


def lines(template):
    return "".join(template.format(speaker, text) + "\n" for speaker, text in TALK)


FORMATS = {
    "turns.jsonl": json.dumps({"turns": [turn._asdict() for turn in TALK]}),
    "messages.jsonl": json.dumps({"id": 1, "messages": [{"role": who, "content": said} for who, said in TALK]}),
    "flat.jsonl": "\n".join(json.dumps({"author": {"name": who}, "content": said}) for who, said in TALK),
    "pretty.json": json.dumps([{"turns": [turn._asdict() for turn in TALK]}], indent=2),
    "chatml.jsonl": json.dumps({"text": lines("<|im_start|>{}\n{}<|im_end|>")}),
    "table.csv": "Speaker,Text\n" + lines('{},"{}"'),
    "semicolons.csv": "sep=;\nno;user;message\n" + lines("1;{};{}"),
    "table.txt": "speaker\ttext\n" + lines("{}\t{}"),
    "script.txt": lines("{}: {}"),
    "spaced.txt": lines("{}: {}\n"),
    "timed.txt": lines("[12:01] {}: {}"),
    "dated.txt": lines("[2024-12-31T21:15:02Z] {}: {}"),
    "markdown.md": lines("**{}:** {}"),
    "clock.txt": lines("{} (9:15 PM): {}"),
    "strings.jsonl": json.dumps({"speakers": 2, "dialogue": lines("{}: {}").splitlines()}),
    "ids.csv": "user_id,role,message\n" + lines('7,{},"{}"'),
    "backwards.json": json.dumps(
        {
            "messages": [
                {"sender_name": who, "timestamp_ms": n, "content": said} for n, (who, said) in enumerate(TALK)
            ][::-1]
        }
    ),
    "discord.txt": lines("{} — Today at 9:15 PM\n{}"),
    "exporter.txt": lines("[12/31/2024 9:15 PM] {}\n{}\n"),
    "telegram.txt": lines("{}, [31.12.2024 21:17]\n{}\n"),
    "slack.txt": lines("{}  9:15 PM\n{}"),
    "hexchat.log": lines("Dec 31 21:15:02 <{}>\t{}"),
    "irc.log": lines("[12:01] <{}> {}"),
    "irssi.log": lines("12:01:33 <@{}> {}"),
    "weechat.log": lines("2024-01-02 12:01:33\t+{}\t{}"),
    **{
        f"whatsapp{n}.txt": lines(stamp + "{}: {}")
        for n, stamp in enumerate(
            [
                *("12/31/20, 9:15 PM - ", "12/31/20, 9:15\u202fpm - ", "31/12/2020, 21:15 - ", "31.12.20, 21:15 - "),
                *("[31/12/2020, 21:15:03] ", "\u200e[12/31/20, 9:15:03\u202fPM] ", "2020-12-31 21:15 - "),
                *("31-12-2020 21.15 - ", "31/12/20 9:15 p. m. - ", "31/12/2020 à 21:15 - ", "[21:15, 31/12/2020] "),
                *("[30/12, 20:01] ", "31/12/20, 9:15 in the evening - ", "31.12.20, 9:15 nachm. - "),
            ]
        )
    },
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "saved",
    [str.encode, lambda t: t.replace("\n", "\r\n").encode("utf-8-sig"), lambda t: gzip.compress(t.encode("utf-16"))],
    ids=["clean", "windows", "packed"],
)
def test_every_format_gives_the_same_conversation(tmp_path, name, saved):
    assert read(tmp_path, saved(FORMATS[name]), name) == ([TALK], {})


def test_whatsapp_notices_go_and_a_message_keeps_its_lines(tmp_path):
    stamp = "1/2/24, 9:15 - "
    log = [f"{stamp}Calls are encrypted.", f"{stamp}Ann: list", "Note: eggs", f"{stamp}Bo: <Media omitted>"]
    log += [f'{stamp}Bo changed the subject to "a: b"', f"{stamp}+44 7700 900123: ok <This message was edited>"]
    expected = [Turn("Ann", "list\nNote: eggs"), Turn("+44 7700 900123", "ok")]
    assert read(tmp_path, "\n".join(log)) == ([expected], {"turn dropped: notice": 2, "turn dropped: media": 1})


def test_irc_joins_with_their_addresses_are_dropped(tmp_path):
    log = "=== cy [n=cy@192.0.2.7] has joined #room\n" + FORMATS["irc.log"] + "[12:02]  * Ann waves\n"
    assert read(tmp_path, log) == ([TALK], {"turn dropped: notice": 2})


def test_a_log_is_known_after_a_long_opening_and_prose_is_no_transcript(tmp_path):
    assert read(tmp_path, "12:00 -!- cy [~cy@host] has quit\n" * 300 + FORMATS["irssi.log"])[0] == [TALK]
    assert read(tmp_path, ("It was a dark night.\n" * 20 + "Note: it rained.\n") * 5)[0] == []


def test_blank_lines_and_ids_part_conversations(tmp_path):
    assert read(tmp_path, lines("{}: {}") + "\n" + lines("{}: {}"))[0] == [TALK, TALK]
    table = "Dialogue_ID,Speaker,Utterance\n" + lines('0,{},"{}"') + lines('1,{},"{}"')
    assert read(tmp_path, table, "t.csv")[0] == [TALK, TALK]


def test_a_broken_line_is_counted_and_the_rest_is_read(tmp_path):
    good = FORMATS["turns.jsonl"]
    assert read(tmp_path, f"{good}\n{good[:30]}\n{good}\n", "t.jsonl") == ([TALK, TALK], {"record with broken JSON": 1})


def test_a_table_without_speakers_names_its_columns(tmp_path):
    with pytest.raises(UserError, match="no speaker and text among id, text"):
        read(tmp_path, "id,text\n1,hello there\n2,good morning\n", "t.csv")
