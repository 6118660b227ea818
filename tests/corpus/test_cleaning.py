"""What happens to one text: repair, scrubbing, routing and the filters."""

import emoji
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regdial.corpus.filters import is_unsafe
from regdial.corpus.repair import cap_runs, repair
from regdial.corpus.scrubbing import scrub
from regdial.corpus.sieve import preview
from regdial.settings import Settings


def one(step, text):
    return step(pl.Series([text])).item()


def fate(text, **changed):
    return preview([text], Settings(**changed)).row(0, named=True)


@pytest.mark.parametrize(
    ("damaged", "mended"),
    [
        ("fish &amp;amp; chips &lt;3 &#39;ok&#x27;", "fish & chips <3 'ok'"),
        (r"it\u2019s late\u002c sorry \ud83d\ude02", "it's late, sorry 😂"),
        (r"half an emoji \ud83d", "half an emoji"),
        (r"one\ntwo", "one\ntwo"),
        ("donâ€™t go to the cafÃ© ðŸ˜‚", "don't go to the café 😂"),
        ("cafe\u0301 ｏｋ１ again \U000e0000", "café ok1 again"),
        ("it’s ‘fine’", "it's 'fine'"),
        ("\ufeffno\x00 \x1bbell\x07\u202e\u200b", "no bell"),
        ("  a \t\xa0b \r\n\r\n\r\n c ", "a b\n\nc"),
        ("the <unk> river is well @-@ known", "the river is well-known"),
        ("I did n't say it 's bad", "I didn't say it's bad"),
    ],
)
def test_damage_is_repaired(damaged, mended):
    assert one(repair, damaged) == mended


@pytest.mark.parametrize(
    "text",
    ["R&D; a=1&copy=2 &copyist;", r"open C:\new\notes.txt", r'print("a\n")', "naïve “quotes” — ½ ™", "<|slang_4|> hi"],
)
def test_what_was_meant_is_left_alone(text):
    assert fate(text)["text"] == text


def test_every_emoji_sequence_survives_whole():
    texts = [f"love it {sequence * 5} ok" for sequence in emoji.EMOJI_DATA]
    assert preview(texts)["text"].to_list() == texts


def test_a_long_run_is_capped_and_its_length_kept():
    texts = pl.Series(["s" + "o" * 30 + " gooood", "NOooooo", "good", "1000000!!!!!!", "nããããão"])
    assert cap_runs(texts).rows() == [("soooo gooood", 30), ("NOooo", 6), ("good", 0), (texts[3], 0), ("nãããão", 5)]


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("see https://example.com/?to=kim@example.org.", "see <|url|>."),
        ("(www.example.com/a_(b)) or example.com/x💀", "(<|url|>) or <|url|>💀"),
        ("o'neil+x@mail.example.co.uk, zoë@example.de", "<|email|>, <|email|>"),
        ("kim [at] example [dot] org or kim at example dot com", "<|email|> or <|email|>"),
        ("@a, .@b_c (@first.last) thanks@kimmy @50cent", "<|user|>, .<|user|> (<|user|>) thanks<|user|> <|user|>"),
        ("@kim@example.social /u/kim_2 <@!1234> kim#0042", "<|user|> <|user|> <|user|> <|user|>"),
        ("@user and [NAME] posted http", "<|user|> and <|user|> posted <|url|>"),
        ("(555) 010-4477,555.010.4478x12", "<|phone|>,<|phone|>"),
        ("+1 555-010-4477 24 hours", "<|phone|> 24 hours"),
        ("+44 (0)20 7946 0958 or 06.39.98.12.34", "<|phone|> or <|phone|>"),
        ("call me on 9876543", "call me on <|phone|>"),
        ("202‑555‑0147, 202–555–0148 or 202 − 555 − 0149", "<|phone|>, <|phone|> or <|phone|>"),
        ("try 020–7946–0958, 089/21 80 34 56 or x9876543210y now", "try <|phone|>, <|phone|> or x9876543210y now"),
        ("wa9876543210 or 07911123456pls – thanks", "wa<|phone|> or <|phone|>pls – thanks"),
        ("mastodon.social/@kim or VK.RU/kim", "<|url|> or <|url|>"),
        ("07700900123 07700900124", "<|phone|> <|phone|>"),
        ("4111 1111 1111 1111 12/27, 378282246310005", "<|account|> 12/27, <|account|>"),
        ("card #1234567812345678", "card #<|account|>"),
        ("DE89 3704 0044 0532 0130 00 or gb82west12345698765432", "<|account|> or <|account|>"),
        ("BE68 5390 0754 7034 then wait", "<|account|> then wait"),
        ("it is 078-05-1120", "it is <|account|>"),
        ("192.0.2.1:8080, 198.051.100.007.", "<|ip|>:8080, <|ip|>."),
        ("[2001:db8::8a2e:370:7334]:443", "[<|ip|>]:443"),
    ],
)
def test_each_real_match_becomes_one_placeholder(text, scrubbed):
    assert one(scrub, text) == scrubbed


@pytest.mark.parametrize(
    "text",
    [
        "550e8400-e29b-41d4-a716-446655440000 and 12345678-1234-1234-1234-123456789012",
        "call on 2024-03-15 12:30:45, 15.03.2024 or 03-15-24 10:30",
        "$1,234,567.89, 1234567.89, €12 500 000 or $5550104477",
        "won 6-4 3-6 7-6 (7-5), then 110-108 98-101",
        "from 1452-1519, in 1999 2000 2001, among 1 000 000 people",
        "ISBN 978-3-16-148410-0, version 1.2.3.4, order 112-1234567-1234567",
        "between 3500–4250 and 1234–5678 of them, in img_5558675309.jpg, at 0.25/1234567, commit ab1234567890",
        "pi is 3.14159265358979 at 40.7128, -74.0060",
        "meet @5pm @ home, b@tch, issue#1234, and/or std::vector over the http protocol",
    ],
)
def test_uuids_dates_prices_and_scores_are_not_scrubbed(text):
    assert one(scrub, text) == text


ROUTES = {
    "en": [
        *(
            "feeling good",
            "ok lol",
            "no cap",
            "dank",
            "die",
            "NA",
            "gg ez",
            "KEKW",
            "💀💀",
            "Pokémon go",
            "Los Angeles",
        ),
        *("(ノಠ益ಠ)ノ", "that din is the bane of my life", "the word 猫咪 means a little cat in Chinese"),
    ],
    "hinglish": [
        "yaar ye movie bahut acchi thi",
        "meeting cancel ho gayi kya",
        "Kal office nahi aaunga, sorry boss",
        "I told the whole team we would be done by the end of the week and now they all want to know kyun",
    ],
    "fr": ["on se retrouve demain devant la gare"],
    "de": ["Schönes Wochenende!"],
    "es": ["no tengo ganas de salir hoy jajaja"],
    "ru": ["привет, как у тебя сегодня дела"],
    "sw": ["habari za asubuhi rafiki yangu"],
}


@pytest.mark.parametrize("language", ROUTES)
def test_text_is_routed_by_language_and_short_chat_stays_english(language):
    dropped = None if language in ("en", "hinglish") else "language"
    expected = [(text, language, dropped) for text in ROUTES[language]]
    assert preview(ROUTES[language]).select("typed", "language", "dropped").rows() == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("@kim https://example.com", "empty"),
        ("I am a bot, and this action was performed automatically.", "bot"),
        ("=== kim [~kim@192.0.2.7] has joined #help", "bot"),
        ("[deleted]", "bot"),
        ("buy cheap followers today", "spam"),
        ("FREE GIFT click here https://example.com", "spam"),
        ("wow #a #b #c #d #e #f #g #h #i", "spam"),
        ("run away " * 8, "repetitive"),
        ("what a f4gggot", "slur"),
        ("watch free p0rn", "sexual"),
        ("he plays like a bot, and you won't believe it https://example.com", None),
        ("I had to work from home again", None),
        ("this is fucking great", None),
    ],
)
def test_each_drop_has_its_reason(text, reason):
    assert fate(text)["dropped"] == reason


@pytest.mark.parametrize(
    "text",
    [
        "Scunthorpe, Essex and Penistone; a classic cocktail with spices; analysis of a cucumber document",
        "Dr Bonner and Ms Cummings met a Shiite cleric in Niger, and a niggardly man from Japón sniggered",
        "She graduated summa cum laude, and found a chink in the armour of her Maine Coon",
        "The sex of each bird was noted in the kitchen-cum-office as we assess the raccoons",
    ],
)
def test_innocent_words_that_hold_a_rude_one_are_safe(text):
    assert not is_unsafe(text, profanity=False)


def test_safety_and_profanity_are_separate_settings():
    assert is_unsafe("free PORN") and not is_unsafe("oh shit") and is_unsafe("oh shiiiit", profanity=False)
    assert fate("watch free porn", safety=False)["dropped"] is None
    assert fate("this is f*cking great", profanity=False)["dropped"] == "profanity"


PIECES = ["@", ".", " ", "-", "(", ")", "+", ":", "1", "555", "4111", "GB12", "\\u", "d83d", "&#", ";", "Ã", "\\n", "é"]


@settings(max_examples=25, deadline=None)
@given(st.lists(st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8")).map("".join), min_size=1, max_size=20))
def test_any_text_is_cleaned_the_same_alone_as_in_a_batch(texts):
    together = preview(texts).select("text", "language")
    assert together.row(-1) == preview(texts[-1:]).select("text", "language").row(0)
    assert not together["text"].str.contains(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]").any()
