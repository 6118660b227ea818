import gzip
import io
import json
import random
import subprocess
import sys
import tarfile

import polars as pl
import pytest

from regdial.corpus.filters import drop_reasons
from regdial.dials import discovery, fitting, lexicon_build, refresh, usage
from regdial.dials.annotator import Annotator
from regdial.dials.formality import CLASSIC
from regdial.dials.lexicon import with_changes
from regdial.errors import UserError

TERMS = Annotator.shipped().terms


def changed(tmp_path, text, encoding="utf-8"):
    (tmp_path / "terms.txt").write_bytes(text.encode(encoding))
    return Annotator(with_changes(TERMS, tmp_path / "terms.txt"), CLASSIC)


def test_the_shipped_lexicon_is_built_from_todays_word_lists():
    listed = {term[:5] for source in lexicon_build.CURATED_LISTS for term in lexicon_build.word_list(source)}
    shipped = {term[:5] for term in TERMS if term.source != "dumps"}
    assert shipped <= listed, "run `python -m regdial.dials.refresh`"
    assert {row[0].lower() for row in listed} == {row[0].lower() for row in shipped}


def test_the_shipped_lexicon_has_dates_reasons_every_status_and_no_slur():
    assert {term.status for term in TERMS} == {"current", "aging", "dead", "unknown"}
    assert all(term.first_seen for term in TERMS if term.status != "unknown")
    assert all("; " in term.gloss for term in TERMS if term.kind == "slang?")
    words = pl.Series([*(term.term for term in TERMS), *Annotator.shipped().weights.words])
    assert not {"slur", "sexual"} & set(drop_reasons(words, words.str.split(" "), safety=True, profanity=True))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_users_file_adds_and_removes_terms(tmp_path, encoding):
    lines = "zorp # ours\r\n\r\nemote: Clap\r\nabbrev: wdwd\r\nslang?: café vibe\r\n"
    lines += "-bussin\r\n-simps\r\nliteral: dude ranch"
    measured = changed(tmp_path, lines, encoding).measure(
        "zorped Clap clap wdwd Café vibe bussin simps simp dude ranch"
    )
    assert [(at.text, at.dial) for at in measured.terms] == [
        *[("zorped", "slang"), ("Clap", "emoji"), ("wdwd", "abbrev"), ("Café vibe", "slang"), ("simp", "slang")]
    ]


def test_a_users_term_replaces_the_kind_of_a_shipped_one(tmp_path):
    assert [at.dial for at in changed(tmp_path, "emote: bussin\nLAD").measure("bussin LAD").terms] == ["emoji", "slang"]


def test_a_user_may_count_an_emoticon_or_a_word_with_a_letter_run(tmp_path):
    assert [at.dial for at in changed(tmp_path, "emote: :)\nbrrr").measure("brrrrr :)").terms] == ["slang", "emoji"]


@pytest.mark.parametrize("line", ["slnag: zorp", "slang:", "💀", "@someone", "a b c d e f g h i"])
def test_a_bad_line_in_the_users_file_is_named(tmp_path, line):
    with pytest.raises(UserError, match="terms.txt line 2"):
        changed(tmp_path, f"fine\n{line}")


def test_discovery_finds_what_rose_and_leaves_english_names_and_known_terms():
    before = ["the glimbo was fine today"] * 5
    after = ["the glimbo was zorped today, bussin, said Quenlow #blarp", "glorpHype", "wdwd then"] * 5
    found = {(one.term, one.kind) for one in discovery.discover(after, TERMS, baseline=before * 3)}
    assert found == {("zorped", "slang"), ("glorpHype", "emote"), ("wdwd", "abbrev")}
    assert "glimbo" in {one.term for one in discovery.discover(after, TERMS)}


def test_the_build_dates_terms_and_admits_only_listed_headwords(tmp_path, monkeypatch):
    page = json.dumps({word: [{"written_on": "2009-05-01"}] for word in ("Yoink", "yolo", "quenlow", "table")}).encode()
    with tarfile.open(tmp_path / "dictionary.tar.gz", "w:gz") as tar:
        member = tarfile.TarInfo("dictionary/Y.json")
        member.size = len(page)
        tar.addfile(member, io.BytesIO(page))
    files = {
        "urban_dictionary.csv.gz": 'word,date\nyoink,"April 05, 2004"\n',
        "all_slangs.csv.gz": "Slang,Description\nWYWH,Wish you were here\nTDTM,Talk dirty to me\n",
        "old.txt.gz": "amazeballs yolo cap\n",
        "new.txt.gz": "yolo rizz cap\nyolo rizz cap again\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(gzip.compress(text.encode()))
    for module in (lexicon_build, usage):
        monkeypatch.setattr(module, "pinned_file", lambda local: tmp_path / local.split("/")[-1])
    monkeypatch.setattr(lexicon_build, "CHAT", {"2015": ["old.txt.gz"], "2023": ["new.txt.gz"]})
    terms, funnel = lexicon_build.build_lexicon()
    dated = {term.term: (term.first_seen, term.status) for term in terms}
    assert {term.term for term in terms if term.source == "dumps"} == {"yoink", "wywh"}
    assert funnel == {"headwords": 4, "single words": 4, "not ordinary": 3, "admitted": 1}
    assert [dated[word] for word in ("yoink", "amazeballs", "yolo", "rizz", "skibidi", "cap")] == [
        *[("2004", "dead"), ("2015", "dead"), ("2009", "current"), ("2023", "current"), *[("", "unknown")] * 2]
    ]


def test_without_the_data_the_shipped_lexicon_and_weights_stand_in(monkeypatch, capsys):
    monkeypatch.delenv("REGDIAL_MIRROR", raising=False)
    monkeypatch.setattr("urllib.request.urlopen", lambda *args, **options: pytest.fail("went online"))
    terms, findings = refresh.build_or_load_lexicon()
    weights, fit = refresh.fit_or_load_weights(terms)
    assert Annotator(terms, weights).digest == Annotator.shipped().digest
    assert findings["rising"] and fit["agreement"]
    assert capsys.readouterr().err.count("REGDIAL_MIRROR") == 2


def test_damaged_data_is_an_error_and_not_a_reason_to_use_the_shipped_weights(tmp_path, monkeypatch):
    (tmp_path / "pavlick-formality").mkdir()
    (tmp_path / "pavlick-formality/answers.gz").write_bytes(gzip.compress(b"cut short"))
    monkeypatch.setenv("REGDIAL_MIRROR", str(tmp_path))
    with pytest.raises(UserError, match="SHA-256"):
        refresh.fit_or_load_weights(TERMS)


def test_refreshing_the_shipped_annotator_says_what_it_lacks(monkeypatch):
    monkeypatch.delenv("REGDIAL_MIRROR", raising=False)
    done = subprocess.run([sys.executable, "-m", "regdial.dials.refresh"], capture_output=True, encoding="utf-8")
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "REGDIAL_MIRROR" in done.stderr


def test_tokenised_ratings_are_joined_before_fitting():
    assert fitting.detokenise("I did n't , it 's gon na rain : )") == "I didn't, it's gonna rain :)"


def test_the_fit_recovers_planted_word_effects_and_not_shuffled_ones():
    rng, effects = random.Random(0), {"lemon": 0.1, "melon": -0.1, "peach": 0.0, "mango": 0.0}
    chosen = [rng.choices(list(effects), k=4) for _ in range(900)]
    scores = [0.5 + sum(map(effects.get, words)) + rng.gauss(0, 0.02) for words in chosen]
    rated = pl.DataFrame({"genre": ["a", "b"] * 450, "text": map(" ".join, chosen), "rating": scores})
    fitted = Annotator([], fitting.fit(rated[:700], [], {}))
    value, low, high = fitting.agreement(fitted, rated[700:])["mean"]
    assert 0.9 < low <= value <= high
    assert fitted.weights.words["lemon"] > 200 and fitted.weights.words["melon"] < -200
    shuffled = rated[700:].with_columns(pl.col("rating").shuffle(0))
    assert abs(fitting.agreement(fitted, shuffled)["mean"][0]) < 0.25
