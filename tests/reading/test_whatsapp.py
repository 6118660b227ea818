"""Model-written WhatsApp chats from phones of other languages."""

import pytest

from regdial.reading.messages import Reading
from regdial.reading.readers import read_messages

ANDROID = "14/03/24, 09:10 - Ann: "
IPHONE = "[14/03/24, 09:10:03] Ann: "
MARK = "\u200e"


@pytest.fixture
def read(tmp_path):
    def read(*lines):
        (tmp_path / "chat.txt").write_text("\n".join(lines), encoding="utf-8")
        return list(read_messages(tmp_path / "chat.txt", Reading(quiet=True)))

    return read


@pytest.mark.parametrize("heading", [ANDROID, IPHONE])
@pytest.mark.parametrize(
    "notice",
    [
        f"Plan.pdf • {MARK}2 Seiten {MARK}<Anhang: 00000002-Plan.pdf>",
        f"Plan.pdf • {MARK}2 pages {MARK}<pièce jointe : 00000002-Plan.pdf>",
        f"Plan.odt {MARK}documento omitido",
        "Plan.pdf • 2 Seiten Dokument weggelassen",
        "photo.jpg <angehängt>",
        "notes.odt (archivo adjunto)",
        "< Media omitted >\u200f",
        "immagine omessa",
        "Audio nicht enthalten.",
        "ubicación en tiempo real compartida",
        "Position en direct partagée",
        "live locatie gedeeld",
        "Localisation : https://maps.google.com/?q=1,2",
        "The Hall (1 Mill Lane): https://foursquare.com/v/abc",
        "Verpasster Sprachanruf",
        "UMFRAGE:\nWohin?\nOPTION: Berg (1 Stimme)",
    ],
)
def test_what_whatsapp_wrote_is_left_out(read, heading, notice):
    assert [message.text for message in read(f"{heading}hi", heading + notice)] == ["hi"]


@pytest.mark.parametrize("heading", [ANDROID, IPHONE])
@pytest.mark.parametrize(
    "text",
    [
        "report.pdf",
        "my name was omitted",
        "it says <Media omitted> here",
        "is your live location shared",
        "meet at https://maps.google.com/?q=1,2",
        "Event: the summer fair",
    ],
)
def test_typed_words_that_resemble_a_notice_are_kept(read, heading, text):
    assert [message.text for message in read(f"{heading}hi", heading + text)] == ["hi", text]


@pytest.mark.parametrize(
    "line, text",
    [
        (f"{ANDROID}{MARK}5 of us\n{MARK}or six", "5 of us\nor six"),
        (f"{ANDROID}\u200fשלום", "שלום"),
        (f"{IPHONE}Will do! {MARK}Do you have his number?", "Will do! Do you have his number?"),
        (f"{IPHONE}the dunes {MARK}image omitted", "the dunes"),
        (f"{IPHONE}the dunes\n{MARK}Bild weggelassen", "the dunes"),
        (f"{MARK}{IPHONE}the dunes {MARK}kuva jätetty pois", "the dunes"),
        (f"{IPHONE}the dunes <attached: 00000004-PHOTO.jpg>", "the dunes"),
    ],
)
def test_a_mark_of_direction_costs_no_typed_word(read, line, text):
    assert [message.text for message in read(line)] == [text]


@pytest.mark.parametrize(
    "stamp",
    [
        "14/2024/03, 09:10 -",
        "14/03/24,  9:10 -",
        "[03-2024-14 09:10:03]",
        "[14.03.24,\ufeff 09:10:03]",
        f"[{MARK}14{MARK}/{MARK}03{MARK}/{MARK}2024, {MARK}09:10:03{MARK}]",
        "\u202a14/03/2024, 09:10\u202c -",
    ],
)
def test_a_stamp_is_read_in_any_order_and_through_invisible_marks(read, stamp):
    messages = read(f"{stamp} Ann: hi", f"{stamp} Bo: yo")
    assert [(one.speaker, one.text, one.date) for one in messages] == [
        ("Ann", "hi", "2024-03-14"),
        ("Bo", "yo", "2024-03-14"),
    ]


@pytest.mark.parametrize("days", [("24/03/30", "24/04/02"), ("30/03/24", "02/04/24"), ("3/30/24", "4/2/24")])
def test_a_short_year_is_found_by_the_order_of_the_messages(read, days):
    messages = read(*(f"{day}, 09:10 - Ann: hi" for day in days))
    assert [message.date for message in messages] == ["2024-03-30", "2024-04-02"]
