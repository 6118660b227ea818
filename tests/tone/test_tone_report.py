"""The page that `regdial report` writes: what it says, what it must not hold, and how a browser shows it."""

import csv
import html
import random
import re

import pytest
from lab import BROWSER
from playwright.sync_api import sync_playwright

from regdial import Audience
from regdial.cli import main
from regdial.dials.dial import Dial, Level
from regdial.dials.rulers import WordList

PEOPLE = ["Zorana Quillfeather", "xX_vexmoor_Xx", "Pookie", "Tobiah Renn", "Will Stone"]
LINES = ["the raid was zorped", "ask zorana about it", "vexmoor did it again", "bruh that map", "pookie got it", "ok"]
LINES += ["thanks brindlewick", "see you at the gate, tobiahh", "my number is 415-555-2671 btw"]
LINES += ["the sertraline helps"]
MARKUP = '<script>document.title="x"</script> <img src=x.png> {{ 7 * 7 }} &amp;'
DRAFTS = ["the map is on fleek, Zorana Quillfeather, mail zq@example.org, yolo", "the raid was zorped", MARKUP]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Emoji come only in the second half of the year, and `lol` only in one channel."""
    folder, draw = tmp_path_factory.mktemp("tone"), random.Random(0)
    with (folder / "Zorana's export.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["date", "channel", "author", "text"])
        for number in range(720):
            month, channel = 1 + number % 12, draw.choice(["general", "memes", "Tobiah Renn", "<script>art"])
            text = draw.choice(LINES) + " lol" * (channel == "memes") + " 💀" * (month > 6)
            rows.writerow([f"2024-{month:02}-{draw.randint(1, 28):02}", channel, draw.choice(PEOPLE), text])
    (folder / "drafts.txt").write_text("\n".join(DRAFTS), encoding="utf-8")
    assert not report(folder, "page.html", "--save", folder / "saved.json", folder / "drafts.txt", "--like")
    return folder


def report(folder, name, *before):
    return main(["report", *map(str, before), str(folder / "Zorana's export.csv"), "--out", str(folder / name)])


def words(path):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]+>", " ", path.read_text("utf-8"))).split())


def test_the_page_tells_the_voice_by_time_and_channel_and_judges_each_draft(folder):
    said = words(folder / "page.html")
    assert "720 messages by 5 people" in said and "Many messages have an emoji or emote (50%)" in said
    assert "0% in the earlier half of this table, 100% in the later" in said and "March 2024 60" in said
    assert re.search(r"use chat abbreviations range from .{2,30} to 100% in Channel \d", said)
    assert re.search(r"Slang bruh \d+%", said) and "💀 50%" in said
    assert "Draft 1: ✗ Sounds off" in said and "Draft 2: ✓ Fits" in said and "the map is great, [name]" in said


@pytest.mark.parametrize("name", ["page.html", "saved.json"])
def test_what_is_handed_over_holds_no_personal_detail(folder, name):
    page = (folder / name).read_text("utf-8").lower()
    details = "zorana quillfeather vexmoor pookie tobiah renn brindlewick 555 example.org export.csv".split()
    details += ["general", "memes", "sertraline", "zorped"]
    assert [detail for detail in details if detail in page] == [] and "channel 1" in page


@pytest.fixture(scope="module")
def audience(folder):
    return Audience(folder / "Zorana's export.csv")


@pytest.mark.parametrize(
    ("draft", "shown"),
    [
        ("Will is bringing the cake.", "[name] is bringing the cake."),
        ("Will you bring it? We will see.", "Will you bring it? We will see."),
        ("thanks will, and ask stone", "thanks [name], and ask [name]"),
        ("Hope is late. Thanks, MARK!", "[name] is late. Thanks, [name]!"),
        ("Rose and Hunter won on Friday.", "[name] and [name] won on Friday."),
        (
            "Hope you like the rose. Mark your calendars for 5 May.",
            "Hope you like the rose. Mark your calendars for 5 May.",
        ),
        ("Well done, Badger! Tell krellix and @moth too.", "Well done, [name]! Tell [word] and [name] too."),
        ("Parking is free, says sarah in #mod-chat", "Parking is free, says [name] in [name]"),
        ("Bring your sertraline and a trowel.", "Bring your [word] and a trowel."),
    ],
)
def test_a_drafts_names_are_masked_also_when_they_are_ordinary_words(audience, tmp_path, draft, shown):
    audience.report(tmp_path / "page.html", [draft])
    assert shown in words(tmp_path / "page.html")


def test_channels_are_named_only_on_request(folder):
    assert not report(folder, "named.html", "--channel-names")
    assert "to 100% in memes" in words(folder / "named.html")


def test_a_saved_audience_gives_the_same_page(folder):
    for name, source in (("from_export.html", "Zorana's export.csv"), ("from_saved.html", "saved.json")):
        assert not main(["report", str(folder / source), "--out", str(folder / name)])
    assert (folder / "from_export.html").read_bytes() == (folder / "from_saved.html").read_bytes()


def test_chats_of_a_messenger_are_never_named(tmp_path):
    (tmp_path / "chats").mkdir()
    for name in ("support group", "book club"):
        lines = (f"25/03/2024, 10:{minute:02} - {PEOPLE[minute % 5]}: see you there" for minute in range(30))
        (tmp_path / f"chats/{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    assert not main(["report", str(tmp_path / "chats"), "--out", str(tmp_path / "page.html")])
    assert "Channel 2" in (said := words(tmp_path / "page.html")) and "club" not in said


def test_a_report_replaces_a_report_and_takes_a_dial(folder):
    guide = [Level("<calm>", "a private example"), Level("raiding", "another")]
    Dial("raids", 2, WordList(["raid"], [0.5]), guide).save(folder / "raids.json")
    (folder / "again.html").write_bytes((folder / "page.html").read_bytes())
    assert not report(folder, "again.html", "--discreet", "--dial", folder / "raids.json")
    said = words(folder / "again.html")
    assert "messages have “raids” words" in said and "<calm>" in said
    assert not re.search("zorped|memes|private example|Draft", said)


def test_a_report_needs_no_torch(folder, regdial):
    files = folder / "drafts.txt", "--like", folder / "Zorana's export.csv", "--out", folder / "light.html"
    done = regdial("report", *map(str, files), env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0 and "| polars" in re.sub(" +", " ", done.stderr)
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)
    assert (folder / "light.html").read_bytes() == (folder / "page.html").read_bytes()


def test_in_a_browser_text_stays_text_and_marks_need_no_colour(folder):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": 380, "height": 800})
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((folder / "page.html").as_uri())
        assert len(requests) == 1 and page.title() == "Tone report" and page.locator("script, img").count() == 0
        assert "<script>" in (markup := page.locator("article > blockquote").last.inner_text()) and "7 * 7" in markup
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        assert page.evaluate(
            "[...document.querySelectorAll('.table')].every(box => box.scrollWidth <= box.clientWidth)"
        )
        mark, papers = page.locator("mark").first, []
        assert mark.inner_text() == "on fleek"
        for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
            page.emulate_media(media=media, color_scheme=scheme)
            assert mark.evaluate("mark => getComputedStyle(mark).textDecorationLine") == "underline"
            papers.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert papers[0] == papers[2] != papers[1]
