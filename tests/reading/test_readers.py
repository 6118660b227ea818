import bz2
import csv
import gzip
import io
import json
import lzma
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from datetime import datetime

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regdial.errors import UserError
from regdial.reading.dates import iso_date
from regdial.reading.readers import read
from regdial.reading.streams import open_binary

TEXTS = ["hello, café friends", "that’s so good; really", 'he said "no" twice']
CSV = 'id,text\n1,"hello, café friends"\n2,that’s so good; really\n3,"he said ""no"" twice"\n'
ROWS = CSV.partition("\n")[2]
SEMICOLONS = 'id;text\n1;hello, café friends\n2;"that’s so good; really"\n3;"he said ""no"" twice"\n'
TSV = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(TEXTS))
LINES = "\n".join(TEXTS)
RECORDS = [{"id": n, "text": text} for n, text in enumerate(TEXTS)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(name, content):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo(name)
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def parquet(records):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture
def rows(tmp_path):
    def call(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return list(read(tmp_path / name, **options))

    return call


SAME_DOCUMENTS = {
    "plain.txt": LINES,
    "blank-lines.txt": "\n\n" + LINES.replace("\n", "\n  \n") + "\n\n",
    "old-mac.txt": LINES.replace("\n", "\r"),
    "half-1252.txt": TEXTS[0].encode() + b"\n" + "\n".join(TEXTS[1:]).encode("cp1252"),
    "excel-unicode.txt": TSV.replace("\n", "\r\n").encode("utf-16"),
    "plain.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16-no-mark.csv": CSV.encode("utf-16-be"),
    "utf16-little-no-mark.csv": CSV.encode("utf-16-le"),
    "utf32.csv": CSV.encode("utf-32"),
    "windows.csv": CSV.replace("\n", "\r\n").encode("cp1252"),
    "semicolons.csv": SEMICOLONS,
    "sep.csv": "sep=;\n" + SEMICOLONS,
    "title.csv": "Messages\nExported today\n\n" + CSV,
    "long-preamble.csv": "".join(f"Note {n} on this report\n" for n in range(40)) + CSV,
    "padded-title.csv": "Messages,\nExported by:,Sam\n,\n" + CSV + ",\n,\n",
    "joined.csv": "id,text\n" + "\ufeffid,text\n" + ROWS,
    "headerless.csv": ROWS,
    "odd-header.csv": "n,remark\n" + ROWS,
    "one-column.csv": "text\n" + LINES,
    "one-column-headerless.csv": LINES,
    "year-columns.csv": "2020,text\n" + ROWS,
    "spaced.csv": 'id, text\n1, "hello, café friends"\n2, that’s so good; really\n3, he said "no" twice\n',
    "labelled-headerless.tsv": "".join(f"{n}\tcomment\t{text}\n" for n, text in enumerate(TEXTS)),
    "tabs.csv": TSV,
    "plain.tsv": TSV,
    "plain.jsonl": JSONL,
    "commas.jsonl": JSONL.replace("\n", ",\n"),
    "lines.json": JSONL,
    "array.json": json.dumps(RECORDS),
    "array.jsonl": json.dumps(RECORDS, indent=1),
    "strings.json": json.dumps(TEXTS),
    "nan.json": json.dumps([record | {"score": float("nan")} for record in RECORDS]),
    "wrapped.json": json.dumps({"participants": [{"name": "Sam"}], "messages": RECORDS}, indent=2),
    "splits.json": json.dumps({"train": RECORDS[:2], "test": RECORDS[2:]}),
    "by-id.json": json.dumps({f"t.{n}": record for n, record in enumerate(RECORDS)}),
    "threads.json": json.dumps({"a": {"posts": RECORDS[:1]}, "b": {"posts": RECORDS[1:]}}),
    "pandas.json": json.dumps({"user": dict.fromkeys("012", "sam"), "text": dict(enumerate(TEXTS))}),
    "columns.json": json.dumps({"user": ["a", "b", "c"], "text": TEXTS}),
    "values.json": json.dumps([["sam", text] for text in TEXTS]),
    "telegram.json": json.dumps(
        {"messages": [{"text": ["hello, ", {"type": "bold", "text": "café"}, " friends"]}, *RECORDS[1:]]}
    ),
    "nested.jsonl": "\n".join(json.dumps({"id": "x", "snippet": {"body": text}}) for text in TEXTS),
    "chats.jsonl": json.dumps(
        {"messages": [{"role": "system", "content": "Be brief."}, *({"role": "user", "content": t} for t in TEXTS)]}
    ),
    "plain.parquet": parquet(RECORDS),
    "packed.parquet.gz": gzip.compress(parquet(RECORDS)),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "unpacked-by-a-browser.csv.gz": CSV,
    "packed.csv.bz2": bz2.compress(CSV.encode()),
    "packed.jsonl.xz": lzma.compress(JSONL.encode()),
    "packed.jsonl.zst": pyarrow.compress(JSONL.encode(), "zstd", asbytes=True),
    "packed.zip": zipped({"d/chat.csv": CSV, "__MACOSX/d/._chat.csv": b"\0\5\26\7", "README.txt": "About this"}),
    "packed.tar.gz": tarred("./d/chat.csv.gz", gzip.compress(CSV.encode())),
    "plain.tar.gz": tarred("d/chat.txt", LINES.encode()),
    "no-suffix": CSV,
    "strings-no-suffix": json.dumps(TEXTS),
    "records-no-suffix": json.dumps(RECORDS, indent=1),
}


@pytest.mark.parametrize("name", SAME_DOCUMENTS)
def test_every_way_of_saving_gives_the_same_documents(rows, name):
    assert [(row.text, row.problem) for row in rows(name, SAME_DOCUMENTS[name])] == [(text, None) for text in TEXTS]


@pytest.mark.parametrize("name", ["plain.txt", "semicolons.csv", "plain.jsonl", "wrapped.json", "plain.parquet"])
def test_standard_input_is_told_by_its_content(monkeypatch, name):
    content = SAME_DOCUMENTS[name]
    packed = gzip.compress(content if isinstance(content, bytes) else content.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed), "utf-8"))
    assert [row.text for row in read("-")] == TEXTS


@pytest.mark.parametrize(
    "lines",
    [
        ["[12:01] hello", "[12:02] hi"],
        ["10:30 is fine by me", "11:00 works too: see you"],
        ["yes, please", "no, thanks"],
        ["great, post", "fine, thanks"],
        ['"quoted" start', '"never closed', "end"],
        ["{not json}", "ok"],
        ['["hi"] she said', "ok"],
        ['"a", "b"', "ok"],
        ["message", "me later"],
        ["see you", "comments", "ok|fine"],
    ],
)
def test_chat_that_looks_like_a_table_or_json_stays_one_document_a_line(rows, lines):
    assert [row.text for row in rows("chat.txt", "\n".join(lines))] == lines


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.text(' ab,;"\t\n|é💀', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
)
def test_whatever_the_csv_module_writes_comes_back(tmp_path_factory, texts, delimiter):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(texts)])
    assert [row.text for row in read(path)] == texts


def test_bad_rows_are_named_and_cost_nothing_else(rows):
    table = 'id,text\n1,"never closed\n2,fine\n3,"two\nlines"\n4,a,b\n5\n6,"nor this\n7,last\n'
    assert [(row.where, row.problem or row.text) for row in rows("a.csv", table)] == [
        ("a.csv line 2", "unclosed quote"),
        ("a.csv line 3", "fine"),
        ("a.csv line 4", "two\nlines"),
        ("a.csv line 6", "too many cells"),
        ("a.csv line 7", "no text field"),
        ("a.csv line 8", "unclosed quote"),
        ("a.csv line 9", "last"),
    ]
    lines = '{"text": "cut\n{"text": null}\n{"id": 1}\n{"text": {"a": 1}}\n{"text": "half \\ud83d"}\n{"text": 42}\n'
    assert [row.problem or row.text for row in rows("a.jsonl", lines)] == [
        *("broken JSON", "no text field", "not text", "half \ufffd", "42")
    ]


def test_a_tsv_without_quoting_keeps_its_quotes(rows):
    found = rows("a.tsv", 'text\tn\n"Hi" she said\t1\n"oh no\t2\nfine\t3\n')
    assert [row.text for row in found] == ['"Hi" she said', '"oh no', "fine"]


def test_nan_is_read_wherever_a_block_of_a_big_json_file_ends(rows):
    records = [{"text": "x" * (n % 7 + 1), "a": float("nan"), "b": -float("inf")} for n in range(20_000)]
    assert len(rows("a.json", json.dumps(records))) == len(records)


@pytest.mark.parametrize(
    "name, shape", [("a.txt", "{}"), ("a.csv", "1,{}"), ("a.jsonl", '{{"text": "{}"}}')], ids=["txt", "csv", "jsonl"]
)
def test_a_giant_line_is_counted_without_being_held(tmp_path, name, shape):
    texts = ["a" * 100, "b" * 101, "c" * 30_000_000, "end"]
    header = "id,text\n" if name == "a.csv" else ""
    path = tmp_path / f"{name}.gz"
    path.write_bytes(gzip.compress((header + "\n".join(map(shape.format, texts))).encode(), 1))
    tracemalloc.start()
    found = [row.problem or row.text for row in read(path, max_chars=100)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == ["a" * 100, "too long", "too long", "end"]
    assert peak < 20_000_000


def test_columns_are_chosen_by_name_number_or_path(rows):
    pairs = "Question,Best answer\nwhere is the station,down the hill there\nis it very far,not far at all\n"
    assert rows("a.csv", pairs, column="best_answer")[0].text == "down the hill there"
    assert rows("b.csv", ROWS, column="2")[0].text == TEXTS[0]
    assert rows("c.jsonl", '{"pair": {"en": "yes", "hi": "haan"}}', column="pair.hi")[0].text == "haan"
    assert rows("d.json", '{"a": ["one"], "b": ["two"]}', column="b")[0].text == "two"


def test_dates_and_bots_are_read_and_authors_stay_behind(rows):
    people = ["AutoModerator", "helper_bot", "RemindMeBot", "Talbot", "abbot"]
    found = rows("a.csv", "author,created_utc,body\n" + "".join(f"{who},1600000000,hi\n" for who in people))
    assert [(row.bot, row.date) for row in found] == [(n < 3, "2020-09-13") for n in range(5)]
    assert not any(who in repr(found) for who in people)
    record = {"author": {"name": "Sam", "isBot": True}, "timestamp": datetime(2021, 3, 4, 5), "content": "hi"}
    assert rows("a.parquet", parquet([record]))[0][3:] == ("2021-03-04", True)


@pytest.mark.parametrize(
    "value, date",
    [
        ("2024-02-01T10:00:00Z", "2024-02-01"),
        ("2019-03", "2019-03"),
        (20240201, "2024-02-01"),
        (2019, "2019"),
        (1600000000123, "2020-09-13"),
        (1201011200, "2008-01-22"),
        ("Thu Apr 30 21:34:06 +0000 2015", "2015-04-30"),
        ("01/02/2024", "2024"),
        ("14/02/2024", "2024-02-14"),
        (45365.375, "2024-03-14"),
        ("12:30", None),
        (None, None),
    ],
)
def test_a_date_keeps_only_what_is_certain(value, date):
    assert iso_date(value) == date


REFUSED = {
    "empty.txt": ("", "holds no text"),
    "header.csv": ("id,text\n", "holds no text"),
    "two.csv": ("q,a\nwhere is the station,down the hill there\n", "choose with --column from 'q', 'a'"),
    "two.json": ('{"a": ["one"], "b": ["two"]}', "choose with --column from 'a', 'b'"),
    "letter.docx": (zipped({"[Content_Types].xml": "<a/>"}), "save it as CSV"),
    "book.xlsx": (zipped({"xl/workbook.xml": "<a/>"}), "not a whole Excel workbook"),
    "book.xls": (b"\xd0\xcf\x11\xe0" + bytes(99), "save it as CSV"),
    "photo.txt": (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "is not text"),
    "film.txt": (b"\0\0\0\x18ftypmp42" + bytes(range(32, 256)), "is not text"),
    "russian.txt": ("привет, как дела".encode("cp1251"), "save it as UTF-8"),
    "japanese.csv": ("text\nこんにちは、元気ですか".encode("shift_jis"), "save it as UTF-8"),
    "page.html": ("<p>hello</p>", "is markup"),
    "cut.csv.gz": (gzip.compress(CSV.encode())[:-12], "cannot be read"),
    "cut.zip": (zipped({"a.csv": CSV})[:-30], "cannot be read"),
    "cut.parquet": (parquet(RECORDS)[:-20], "not a whole Parquet file"),
    "cut.json": (json.dumps(RECORDS)[:-9], "not valid JSON after item 2"),
    "deep.json": ("[" * 100_000, "not valid JSON"),
    "giant.json": ('["a", "' + "b" * 5_000_000 + '"]', "item 2 is over"),
    "onion.gz": (gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(b"a"))))), "layers deep"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_gets_one_line_with_its_name(rows, name):
    content, message = REFUSED[name]
    with pytest.raises(UserError, match=f"{name}.*{message}"):
        rows(name, content)


def test_a_missing_file_or_column_is_named(rows, tmp_path):
    with pytest.raises(UserError, match="nowhere.csv does not exist"):
        list(read(tmp_path / "nowhere.csv"))
    with pytest.raises(UserError, match="has no column 'txet'.*'id', 'text'"):
        rows("a.csv", CSV, column="txet")


def test_a_folder_is_read_in_order_and_says_what_it_skips(tmp_path, capsys):
    (tmp_path / "b").mkdir()
    for name, content in {
        "b/2.txt": "two",
        "a.csv": "text\none",
        "cat.png": "x",
        "void.txt": "",
        ".x.txt": "x",
    }.items():
        (tmp_path / name).write_text(content, encoding="utf-8")
    assert [(row.text, row.where) for row in read(tmp_path)] == [("one", "a.csv line 2"), ("two", "b/2.txt line 1")]
    cat, void = capsys.readouterr().err.splitlines()  # the hidden file is not announced
    assert "cat.png" in cat and "not a data file" in cat
    assert "void.txt" in void and "empty" in void


@pytest.mark.parametrize("name", ["packed.jsonl.xz", "packed.jsonl.zst", "plain.jsonl"])
def test_open_binary_undoes_compression(rows, tmp_path, name):
    rows(name, SAME_DOCUMENTS[name])
    with open_binary(tmp_path / name) as file:
        assert file.read() == JSONL.encode()


def test_reading_loads_neither_torch_nor_datasets():
    script = (
        "import sys; from regdial.corpus import sources; from regdial.reading import readers\n"
        "print(len(list(readers.read('-'))), {'torch', 'datasets', 'nltk'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script], input=parquet(RECORDS), capture_output=True)
    assert done.stdout.strip() == b"3 set()"
