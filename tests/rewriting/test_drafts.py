"""What is given back from a file: its layout, every word, and a result for each record."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regdial.rewriting import parts

NOTES = """\
---
title: ur notes
---
# ur plan

{}

```python
u = get(tmrw)

print(u)   \n```


- {}
  1. {}  \n
````md
```
pls stay
```
````

1. Run `pls --now` and ``a ` u``.

   ~~~sh
   echo u r late
   ~~~

> ```
> thx = 1
> ```

    for u in ppl:
    - u tmrw
\tpls()

| text | note |
|---|---|
| u | tmrw |

a|b
-|-
u|pls

ur title
========

<!-- pls
keep u -->
<pre>
u r
</pre>
$ echo u tmrw
[pls]: https://example.org "ur link"
\x0c
{}"""
TYPED = ["see u tmrw.", "pls come.", "thx for that.", "ppl are here."]
MENDED = ["See you tomorrow.", "Please come.", "Thanks for that.", "People are here."]
EXPANDING = ("--abbrev", 0, "--quick")
LABELLED = {
    "labels": "Reminder: pls bring a coat\nUpdate: we start at noon\nReminder: no dogs\nUpdate: see u there\n",
    "times": "09:00 Standup: pls come\n10:00 Review: bring notes\n11:00 Standup: thx all\n",
    "dates": "12/03/2024, 09:00 - Reminder: pls come\n13/03/2024, 10:00 - Update: thx all\n",
    "heading": "Message\nsee u there\nbring a coat\n",
    "tabs": "Monday\tpls bring a coat\nTuesday\tsee u at the hall\nFriday\tthx to all of you\n",
}


def results(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("name", ["notes.md", "notes.txt", "-"])
def test_code_and_layout_come_back_byte_for_byte(command, tmp_path, name, ending):
    notes = NOTES.replace("\n", ending)
    (tmp_path / name).write_bytes(notes.format(*TYPED).encode())
    done = command("rewrite", "--file", name, *EXPANDING, stdin=notes.format(*TYPED), cwd=tmp_path)
    assert done.stdout == notes.format(*MENDED)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_any_usual_encoding_gives_the_same_text(command, tmp_path, encoding):
    (tmp_path / "notes.txt").write_bytes("# café\r\n\r\nsee u tmrw.\r\n".encode(encoding))
    done = command("rewrite", "--file", tmp_path / "notes.txt", *EXPANDING)
    assert done.stdout == "# café\r\n\r\nSee you tomorrow.\r\n"


def test_as_json_each_line_that_is_not_blank_has_a_result_and_code_is_unchanged(command):
    found = results(command("rewrite", "--file", "-", *EXPANDING, "--json", stdin="see u tmrw.\n\n```\n  u = 1\n```\n"))
    assert [one["text"] for one in found] == ["See you tomorrow.", "```", "  u = 1", "```"]


def test_a_wrapped_sentence_gets_no_full_stop_in_its_middle(command):
    text = "- The whole of the second floor will be closed to all visitors from\n  Friday, so pls use the side\ndoor.\n"
    done = command("rewrite", "--file", "-", *EXPANDING, stdin=f"# Plan\n\n{text}")
    assert done.stdout == f"# Plan\n\n{text.replace('pls', 'please')}"


def test_a_line_that_is_too_long_comes_back_as_it_is(command):
    text = "u " * 10_001 + "\n"
    done = command("rewrite", "--file", "-", *EXPANDING, stdin=text)
    assert done.stdout == text and "too long" in done.stderr


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"aB .\n\r\t\x0c`|>#\\", "```", "- ", "---", "word " * 15])).map("".join))
def test_cutting_a_file_into_messages_loses_nothing(text):
    assert "".join(part.text for part in parts.split_messages(text)) == text


@pytest.mark.parametrize("text", LABELLED.values(), ids=list(LABELLED))
@pytest.mark.parametrize("name", ["drafts.txt", "drafts.md", "-"])
def test_every_word_of_a_draft_survives(command, tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    done = command("rewrite", "--file", name, *EXPANDING, "--json", stdin=text, cwd=tmp_path)
    assert [one["source"] for one in results(done)] == text.splitlines()


def test_cringe_and_report_keep_a_drafts_label(command, tmp_path):
    like = tmp_path / "audience.txt"
    like.write_text("".join(f"see you at {n}\n" for n in range(12)), encoding="utf-8")
    text = LABELLED["labels"]
    found = results(command("cringe", "-", "--like", like, "--json", stdin=text))
    assert [one["text"] for one in found] == text.splitlines()
    command("report", "-", "--like", like, "--out", tmp_path / "page.html", stdin=text)
    assert "Reminder" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_transcript_is_read_when_it_is_asked_for(command):
    for options, count in ((("--format", "transcript"), 4), (("--speaker", "Reminder"), 2)):
        found = results(command("rewrite", "--file", "-", *EXPANDING, "--json", *options, stdin=LABELLED["labels"]))
        assert len(found) == count and found[0]["source"] == "pls bring a coat"


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize(
    "name, content",
    [
        ("rows.csv", 'id,text\n1,see u\n2,\n\n,\n3," "\n4,[deleted]\n5,thx\n'),
        ("rows.tsv", "id\ttext\n1\tsee u\n2\t\n\n3\t \n4\t[deleted]\n5\tthx\n"),
        ("rows.jsonl", '{"text": "see u"}\n{"text": ""}\n\n{"text": null}\n{}\n{"text": "thx"}\n'),
        ("rows.json", '[{"text": "see u"}, {"text": " "}, {"text": []}, {"id": 4}, {"text": "thx"}]'),
    ],
)
def test_each_record_has_one_result(command, tmp_path, name, content, piped):
    (tmp_path / name).write_text(content, encoding="utf-8")
    file = "-" if piped else tmp_path / name
    measured = results(command("measure", file, "--json", stdin=content))
    rewritten = results(command("rewrite", "--file", file, *EXPANDING, "--json", stdin=content))
    for texts in ([one["text"] for one in measured], [one["source"] for one in rewritten]):
        assert len(texts) == 5 and (texts[0], texts[1], texts[4]) == ("see u", "", "thx")
    assert measured[1]["tokens"] == 0 and rewritten[1]["kept"]["reason"] == "it is empty"


def test_a_records_mentions_and_short_codes_are_given_back(command):
    text = "thx <@1234> :tada:"
    rows = f"{json.dumps({'text': text})}\n" * 2
    found = results(command("rewrite", "--file", "-", *EXPANDING, "--json", stdin=rows))
    assert "<@1234> :tada:" in found[0]["text"]
