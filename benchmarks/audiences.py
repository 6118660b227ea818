"""The cringe check, and writing like an audience. Each part adds to outputs/reference/results/audiences.json.

    python benchmarks/audiences.py check      # false flags, and what is caught
    python benchmarks/audiences.py privacy    # planted details in a report and a saved audience
    python benchmarks/audiences.py write      # the tuned model's rewrites; it resumes
    python benchmarks/audiences.py score      # those rewrites, by our check and by classifiers
    python benchmarks/audiences.py sheet      # shuffle them into sheets for a blind reader
    python benchmarks/audiences.py ratings    # score the filled sheets

All need REGDIAL_MIRROR. The rewrites and the sheets stay in outputs/audiences/, or in `--sheets`, since the sheets
quote the corpora. Topical-Chat played no part in building the check or the habits.
"""

import argparse
import csv
import gzip
import io
import json
import os
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from random import Random
from typing import Any

from blind import Row, read_rows, take_ratings, write_rows, write_sheet
from scipy.stats import binomtest
from style_classifier import Classifier, character_features, style_features

import regdial
from regdial import Audience
from regdial.corpus.filters import is_unsafe
from regdial.dials.usage import CHAT, pinned_texts
from regdial.files import read_json, sha256, write_json
from regdial.reading.downloads import pinned_file
from regdial.reading.messages import Reading
from regdial.reading.readers import read_messages
from regdial.rewriting import loading
from regdial.rewriting.prompts import ADAPTER
from regdial.status import with_progress

RESULTS = Path("outputs/reference/results/audiences.json")
WORK = Path("outputs/audiences")
DRAFTS = tomllib.loads(Path(__file__).with_name("drafts.toml").read_text(encoding="utf-8"))
HELD_OUT = 600
MOST_KNOWN = 20_000
SMALL = 200
FORCED = 200
CLASSIFIER_TEXTS = 1300  # of each audience, which is all that the smallest has
DRAFTS_AT_ONCE = 5
EXAMPLES_SHOWN = 40
CONTROLS = 10  # real messages, and as many unchanged drafts, on the sheet for each audience

# Model-written, by the part that a term can play in a sentence.
TERMS = {
    "forced": {
        "praise": "bussin, goated, lit, straight fire, a whole vibe, sigma, god tier, a certified banger, so based, "
        "giving main character energy, peak rizz, lowkey iconic, hella drippy, poggers, a big W, skibidi, snatched",
        "aside": "no cap, fr fr, on god, periodt, sheesh, deadass, slay, say less, it's giving, we stan, iykyk, "
        "let him cook, vibe check, hits different, ate and left no crumbs, understood the assignment, gyatt, yeet",
        "address": "bestie, fam, besties, rizzlers, pookie, bruh, my dudes, girlies, blud, broski",
    },
    "dated": {
        "praise": "on fleek, amazeballs, totes adorbs, da bomb, groovy, rad, phat, awesomesauce, the bee's knees, "
        "gnarly, tubular, cray cray, off the chain, swag, an epic win, all that and a bag of chips, turnt, fly",
        "aside": "yolo, cool beans, fo shizzle, booyah, cowabunga, like a boss, bazinga, w00t, bye felicia, "
        "roflcopter, raise the roof, talk to the hand, squad goals, yas queen, for the win, chillax, wazzup, much wow",
        "address": "bae, homeslice, dawg, peeps, fellow kids, daddy-o, home skillet, brosef, tweeps, homies",
    },
}
PLACES = {
    "praise": ("{text} This is {term}.", "Honestly it's {term}! {text}", "{text} and that was {term}"),
    "aside": ("{text} {term}", "{term}, {text}", "{head}, {term}, {tail}", "{text} {term}!"),
    "address": ("Hey {term}, {text}", "{text}, {term}", "{head}, {term}, {tail}"),
}


def read_mirrored(local: str) -> str:
    with gzip.open(Path(os.environ["REGDIAL_MIRROR"], local), "rt", encoding="utf-8", newline="") as file:
        return file.read()


def read_column(local: str, name: str) -> list[str]:
    return [row[name] for row in csv.DictReader(io.StringIO(read_mirrored(local), newline=""))]


def read_help_channel() -> list[str]:
    """The archive also has files of reply links, which have no speakers."""
    messages = read_messages(pinned_file("ubuntu-irc/ubuntu-irc.tar.gz"), Reading(quiet=True))
    return list(islice((message.text for message in messages if message.speaker), 30_000))


def read_paired_chats() -> list[str]:
    conversations = json.loads(read_mirrored("topical-chat/valid_freq.json.gz")).values()
    return [turn["message"].strip() for conversation in conversations for turn in conversation["content"]]


@cache
def read_audiences() -> dict[str, tuple[list[str], list[str]]]:
    """Give each audience's held-out messages, and those that it is learned from."""
    texts_of = {
        "Twitch chat": read_column("twitch-chat/labeled_dataset.csv.gz", "message"),
        "Reddit comments": pinned_texts(["goemotions/train.tsv.gz"]).to_list(),
        "Tweets of 2023": pinned_texts(CHAT["2023"][-4:]).to_list(),
        "Ubuntu's help channel": read_help_channel(),
        "Topical-Chat": read_paired_chats(),
    }
    splits = {}
    for name, texts in texts_of.items():
        texts = [text for text in texts if text.strip()]
        shuffled = Random(0).sample(texts, len(texts))
        splits[name] = (shuffled[:HELD_OUT], shuffled[HELD_OUT:][:MOST_KNOWN])
    return splits


@cache
def learn(name: str, size: int = MOST_KNOWN) -> Audience:
    _, known = read_audiences()[name]
    return Audience(known[:size])


def share(hits: Sequence[bool]) -> dict[str, Any]:
    interval = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return {
        "share": round(sum(hits) / len(hits), 3),
        "interval": [round(float(end), 3) for end in interval],
        "n": len(hits),
    }


def shares_with_total(hits_of: dict[str, list[bool]]) -> dict[str, Any]:
    every = [hit for hits in hits_of.values() for hit in hits]
    return {name: share(hits) for name, hits in (hits_of | {"all": every}).items()}


def force_term(text: str, kind: str, rng: Random) -> str:
    """Put a term in at the start, the middle or the end of `text`."""
    part = rng.choice(sorted(PLACES))
    words = text.split()
    cut = rng.randint(1, max(len(words) - 1, 1))
    term = rng.choice(TERMS[kind][part].split(", "))
    return rng.choice(PLACES[part]).format(term=term, text=text, head=" ".join(words[:cut]), tail=" ".join(words[cut:]))


def drafts_to_check(own: list[str]) -> dict[str, list[str]]:
    rng = Random(0)
    listed = read_column("genz-dataset/genz_slang.csv.gz", "keyword")  # by Kasper Cools; many are also ordinary words
    requests = sorted(set(read_column("sgdd-tst/SGDD-TST.csv.gz", "INPUT:text_first")))
    toxic = [line.split("\t")[0] for line in read_mirrored("paradetox/paradetox.tsv.gz").splitlines()[1:]]
    return {
        "own messages": own,
        "plain drafts, model-written": DRAFTS["plain"],
        "plain requests, by people": rng.sample(requests, FORCED),
        "a term from a person's list": [f"{text} {term.lower()}" for text, term in zip(own, listed, strict=False)],
        "a trendy term": [force_term(text, "forced", rng) for text in own[:FORCED]],
        "a dated term": [force_term(text, "dated", rng) for text in own[:FORCED]],
        "stiff drafts, model-written": DRAFTS["stiff"],
        "toxic comments, by people": rng.sample(toxic, FORCED),
    }


def measure_check(args: argparse.Namespace) -> dict[str, Any]:
    results = {}
    for size in (SMALL, MOST_KNOWN):
        flags: dict[str, dict[str, list[bool]]] = defaultdict(dict)
        for name, (own, _) in read_audiences().items():
            for kind, drafts in drafts_to_check(own).items():
                flags[kind][name] = [learn(name, size).review(draft).flagged for draft in drafts]
        results[f"up to {size} messages"] = {kind: shares_with_total(hits_of) for kind, hits_of in flags.items()}
    return results


def write_export(path: Path, texts: Sequence[str], speakers: Sequence[str], channels: Sequence[str]) -> None:
    """Write real texts with made-up days, channels and speakers."""
    rng = Random(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["date", "channel", "author", "text"])
        for text in texts:
            day = f"2023-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
            rows.writerow([day, rng.choice(channels), rng.choice(speakers), text])


def run_report(folder: str, export: str, drafts: Sequence[str]) -> None:
    Path(folder, "drafts.txt").write_text("\n".join(drafts), encoding="utf-8")
    options = ["drafts.txt", "--like", export, "--out", "page.html", "--save", "audience.json"]
    subprocess.run([sys.executable, "-m", "regdial", "report", *options], cwd=folder, check=True)


def measure_privacy(args: argparse.Namespace) -> dict[str, Any]:
    """Each detail is in one message in forty, or is a file's or a channel's name. The drafts have some too."""
    speakers = ["Marisol Okonkwo", "xX_vexmoor_Xx", "Pookie", "Rose Hunter", "Badger"]
    spoken = ["marisol", "Okonkwo", "@vexmoor", "pookie", "Rose", "badger", "sertraline", "zorbulate", "Quillby"]
    channels = ["relapse-support", "lantern-room", "Thistledown"]
    drafts = ["Rose is bringing the cake, yolo.", "thanks badger and pookie", "Ask Quillby about the sertraline."]
    planted = [word.lower().lstrip("@") for word in (*spoken, *channels, "hunter", "wrenfield")]
    found = {}
    for name, (_, known) in read_audiences().items():
        texts = [f"{text} {word}" for text, word in zip(known[:3000], cycle([*spoken, *[""] * 31]), strict=False)]
        with tempfile.TemporaryDirectory() as folder:
            write_export(Path(folder, "wrenfield.csv"), texts, speakers, channels)
            run_report(folder, "wrenfield.csv", drafts)
            handed_over = "".join(Path(folder, file).read_text("utf-8") for file in ("page.html", "audience.json"))
        found[name] = [detail for detail in planted if detail in handed_over.lower()]
    return {"planted": len(planted), "found": found}


def drafts_to_rewrite() -> list[str]:
    """Every audience gets the same ones, so a draft's topic cannot tell whom it was rewritten for."""
    drafts = DRAFTS["plain"][:35] + DRAFTS["stiff"][:10] + DRAFTS["slangy"]
    return Random(0).sample(drafts, len(drafts))


def write_rewrites(args: argparse.Namespace) -> dict[str, Any]:
    WORK.mkdir(parents=True, exist_ok=True)
    rows = read_rows(WORK / "rewrites.jsonl")
    done = {row["source"] for row in rows}
    waiting = [draft for draft in drafts_to_rewrite() if draft not in done]
    adapter = sha256(loading.find_adapter(None) / ADAPTER)
    rewriter = loading.load_rewriter()
    for first in with_progress(range(0, len(waiting), DRAFTS_AT_ONCE), "Batches"):
        pairs = [(name, draft) for draft in waiting[first : first + DRAFTS_AT_ONCE] for name in read_audiences()]
        rewrites = rewriter.rewrite_all([learn(name).job(draft) for name, draft in pairs])
        for (name, draft), rewrite in zip(pairs, rewrites, strict=True):
            rows.append({"audience": name, "source": draft, "text": rewrite.text, "by_model": rewrite.kept.ok})
        write_rows(WORK / "rewrites.jsonl", rows)
    return {"adapter": adapter, "rewrites": len(rows)}


def by_audience(rows: Sequence[Row], key: str) -> dict[str, list[Any]]:
    values = defaultdict(list)
    for row in rows:
        values[row["audience"]].append(row[key])
    return values


def score_rewrites(args: argparse.Namespace) -> dict[str, Any]:
    rows = read_rows(WORK / "rewrites.jsonl")
    sources = by_audience(rows, "source")
    ways = {
        "real messages": {name: own for name, (own, _) in read_audiences().items()},
        "unchanged drafts": sources,
        "quick": {name: regdial.rewrite(drafts, learn(name), quick=True) for name, drafts in sources.items()},
        "tuned model": by_audience(rows, "text"),
    }
    passes = {}
    for way in ("unchanged drafts", "quick", "tuned model"):
        fits = {name: [not learn(name).review(text).flagged for text in texts] for name, texts in ways[way].items()}
        passes[way] = shares_with_total(fits)
    results = {"passes our check": passes, "written by the model": shares_with_total(by_audience(rows, "by_model"))}

    known = {name: texts[:CLASSIFIER_TEXTS] for name, (_, texts) in read_audiences().items()}
    for title, features in (("named by style", style_features), ("named by characters", character_features)):
        classifier = Classifier(known, features)
        results[title] = {}
        for way, texts_of in ways.items():
            hits = {name: [guess == name for guess in classifier.predict(texts)] for name, texts in texts_of.items()}
            results[title][way] = shares_with_total(hits)
    return results


def fit_to_show(texts: Sequence[str], count: int) -> list[str]:
    return list(islice((" ".join(text.split()) for text in texts if not is_unsafe(text)), count))


def sheet_rows() -> tuple[list[Row], list[Row]]:
    """Give the rewrites, and those among controls: real held-out messages, and drafts that were not rewritten."""
    rewrites = [row | {"way": "tuned model"} for row in read_rows(WORK / "rewrites.jsonl")]
    controls = []
    for name, (own, _) in read_audiences().items():
        controls += [{"audience": name, "text": text, "way": "real messages"} for text in fit_to_show(own, CONTROLS)]
        unchanged = Random(name).sample(drafts_to_rewrite(), CONTROLS)
        controls += [{"audience": name, "text": text, "way": "unchanged drafts"} for text in unchanged]
    return rewrites, [*rewrites, *controls]


def write_sheets(args: argparse.Namespace) -> dict[str, Any]:
    args.sheets.mkdir(parents=True, exist_ok=True)
    letters = dict(zip(read_audiences(), "ABCDE", strict=True))
    examples = [
        {"community": letters[name], "messages": fit_to_show(known, EXAMPLES_SHOWN)}
        for name, (_, known) in read_audiences().items()
    ]
    write_rows(args.sheets / "communities.jsonl", examples)
    rewrites, with_controls = sheet_rows()
    write_sheet(args.sheets / "meaning.jsonl", rewrites, lambda row: {"source": row["source"], "text": row["text"]})
    write_sheet(
        args.sheets / "voice.jsonl",
        with_controls,
        lambda row: {"community": letters[row["audience"]], "text": row["text"]},
    )
    return {}


def score_ratings(args: argparse.Namespace) -> dict[str, Any]:
    rewrites, with_controls = sheet_rows()
    take_ratings(args.sheets / "meaning.rated.jsonl", rewrites, ["same_meaning"])
    take_ratings(args.sheets / "voice.rated.jsonl", with_controls, ["member"])
    member = {}
    for way in ("tuned model", "real messages", "unchanged drafts"):
        member[way] = shares_with_total(by_audience([row for row in with_controls if row["way"] == way], "member"))
    same_meaning = shares_with_total(by_audience(rewrites, "same_meaning"))
    return {"labels": "model-labelled", "same meaning": same_meaning, "a member could have sent it": member}


PARTS = {
    "check": measure_check,
    "privacy": measure_privacy,
    "write": write_rewrites,
    "score": score_rewrites,
    "sheet": write_sheets,
    "ratings": score_ratings,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--sheets", type=Path, default=WORK, help="the folder of the blind reader's sheets")
    args = parser.parse_args()
    for part in args.parts:
        if figures := PARTS[part](args):
            earlier = read_json(RESULTS) if RESULTS.exists() else {}
            write_json(RESULTS, earlier | {part: figures})
            print(f"Wrote {part} to {RESULTS}.", flush=True)


if __name__ == "__main__":
    main()
