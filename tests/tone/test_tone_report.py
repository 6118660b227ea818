"""The page that `regdial report` writes: what it says, what it must not hold, and how a browser shows it."""

import csv
import html
import random
import re

import pytest
from lab import BROWSER
from playwright.sync_api import sync_playwright

from regdial.cli import main
from regdial.dials.dial import Dial, Level
from regdial.dials.rulers import WordList
from regdial.reading.messages import Reading
from regdial.tone.discretion import Discretion

PEOPLE = ["Zorana Quillfeather", "xX_vexmoor_Xx", "Pookie", "Tobiah Renn", "Will Stone"]
LINES = ["the raid was zorped", "ask zorana about it", "vexmoor did it again", "bruh that map", "pookie got it", "ok"]
LINES += ["thanks brindlewick", "see you at the gate, tobiahh", "my number is 415-555-2671 btw"]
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
    assert not report(folder, "page.html", folder / "drafts.txt", "--like")
    return folder


def report(folder, name, *before):
    return main(["report", *map(str, before), str(folder / "Zorana's export.csv"), "--out", str(folder / name)])


def words(path):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]+>", " ", path.read_text("utf-8"))).split())


def test_the_page_tells_the_voice_by_time_and_channel_and_judges_each_draft(folder):
    said = words(folder / "page.html")
    assert "720 messages by 5 people" in said and "Many messages have an emoji or emote (50%)" in said
    assert "0% in the earlier half of this table, 100% in the later" in said and "March 2024 60" in said
    assert re.search(r"use chat abbreviations range from .{2,30} to 100% in memes", said)
    assert re.search(r"Its own words zorped \d+ Slang bruh \d+", said) and "💀 360" in said
    assert "Draft 1: ✗ Sounds off" in said and "Draft 2: ✓ Fits" in said and "the map is great, [name]" in said


def test_the_page_holds_no_personal_detail(folder):
    page = (folder / "page.html").read_text("utf-8").lower()
    details = "zorana quillfeather vexmoor pookie tobiah renn brindlewick 555 example.org export.csv".split()
    assert [detail for detail in details if detail in page] == [] and "unnamed chat 1" in page


@pytest.mark.parametrize(
    ("channel", "speakers", "shown"),
    [
        ("general", 9, "general"),
        ("announcements", 1, "announcements"),
        ("logs/off-topic.txt", 9, "off-topic"),
        ("Guild - Text - help [812345678901234567].json", 9, "Guild - Text - help"),
        ("Marisol Okonkwo", 2, None),
        ("zoranaquillfeather", 9, None),
        ("mpdm-ana--bo--cy-1", 3, None),
        ("D02AB3CDE", 3, None),
        ("Direct Messages - the gang", 4, None),
        ("will", 2, None),
    ],
)
def test_a_channel_is_named_only_if_it_cannot_be_a_private_chat(channel, speakers, shown):
    reading = Reading()
    reading.note_names(*PEOPLE)
    assert Discretion(reading).channel(channel, speakers) == shown


def test_chats_of_a_messenger_are_never_named(tmp_path):
    (tmp_path / "chats").mkdir()
    for name in ("support group", "book club"):
        lines = (f"25/03/2024, 10:{minute:02} - {PEOPLE[minute % 5]}: see you there" for minute in range(30))
        (tmp_path / f"chats/{name}.txt").write_text("\n".join(lines), encoding="utf-8")
    assert not main(["report", str(tmp_path / "chats"), "--out", str(tmp_path / "page.html")])
    assert "Unnamed chat 2" in (said := words(tmp_path / "page.html")) and "club" not in said


def test_a_report_replaces_a_report_takes_a_dial_and_can_be_more_discreet(folder):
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
        mark, papers = page.locator("mark").first, []
        assert mark.inner_text() == "on fleek"
        for media, scheme in (("screen", "light"), ("screen", "dark"), ("print", "dark")):
            page.emulate_media(media=media, color_scheme=scheme)
            assert mark.evaluate("mark => getComputedStyle(mark).textDecorationLine") == "underline"
            papers.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert papers[0] == papers[2] != papers[1]
