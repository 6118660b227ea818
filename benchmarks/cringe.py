"""How often the cringe check flags an audience's own messages, and how often it catches forced slang.

Needs REGDIAL_MIRROR; writes outputs/reference/results/cringe.json. With `--tuning` it reads the other three audiences,
on which the check's constants were chosen, prints the misses, and writes nothing. With `--speed` it times
`regdial report` on 50,000 messages.
"""

import csv
import io
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from scipy.stats import binomtest

from regdial.dials.annotator import Annotator
from regdial.dials.usage import CHAT, pinned_text, pinned_texts
from regdial.files import write_json
from regdial.reading.downloads import pinned_file
from regdial.reading.messages import Reading
from regdial.reading.readers import read_messages
from regdial.rewriting.rewriter import Rewriter
from regdial.tone.cringe import Setting
from regdial.tone.suggesting import suggest

HELD_OUT, FORCED = 600, 200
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


def column(local: str, name: str) -> list[str]:
    return [row[name] for row in csv.DictReader(io.StringIO(pinned_text(local), newline=""))]


def audiences(tuning: bool) -> dict[str, list[str]]:
    if tuning:
        return {
            "Tweets of 2017": pinned_texts(CHAT["2017"][:6]).to_list(),
            "StockTwits": column("stockemotions/train_stockemo.csv.gz", "original"),
            "SMS": pinned_texts(CHAT["2015"]).to_list(),
        }
    irc = read_messages(pinned_file("ubuntu-irc/ubuntu-irc.tar.gz"), Reading(quiet=True))
    return {
        "Twitch chat": column("twitch-chat/labeled_dataset.csv.gz", "message"),
        "Reddit comments": pinned_texts(["goemotions/train.tsv.gz"]).to_list(),
        "Tweets of 2023": pinned_texts(CHAT["2023"][-4:]).to_list(),
        "Ubuntu's help channel": [message.text for message, _ in zip(irc, range(30_000), strict=False)],
    }


def forced(text: str, kind: str, count: int, draw: random.Random) -> str:
    """`text` with `count` terms, each put in at its start, middle or end."""
    for part in draw.sample(sorted(PLACES), count):
        words = text.split()
        cut = draw.randint(1, max(len(words) - 1, 1))
        pieces = {"text": text, "head": " ".join(words[:cut]), "tail": " ".join(words[cut:])}
        text = draw.choice(PLACES[part]).format(term=draw.choice(TERMS[kind][part].split(", ")), **pieces)
    return text


def share(hits: Sequence[bool]) -> dict[str, Any]:
    interval = binomtest(sum(hits), len(hits)).proportion_ci(method="wilson")
    return {"share": round(sum(hits) / len(hits), 3), "interval": [round(end, 3) for end in interval], "n": len(hits)}


def figures(texts: list[str], size: int, tuning: bool) -> dict[str, Any]:
    draw, annotator = random.Random(0), Annotator.shipped()
    texts = draw.sample(texts := [text for text in texts if text.strip()], len(texts))
    own, known = texts[:HELD_OUT], texts[HELD_OUT:][:size]
    setting = Setting(known, annotator)
    flags = [setting.review(text).flagged for text in own]
    by_length = [flag for _, flag in sorted(zip(map(len, own), flags, strict=True), key=lambda pair: pair[0])]
    found = {"own": share(flags), "own, shortest third": share(by_length[: HELD_OUT // 3])}
    found["own, longest third"] = share(by_length[-HELD_OUT // 3 :])
    mended = []
    for kind, count in (("forced", 1), ("forced", 2), ("dated", 1)):
        drafts = [forced(text, kind, count, draw) for text in own[:FORCED]]
        reviews = [setting.review(draft) for draft in drafts]
        found[f"{kind}, {count}"] = share([review.flagged for review in reviews])
        caught = [(draft, review) for draft, review in zip(drafts, reviews, strict=True) if review.flagged]
        mended += [suggest(draft, review, setting, Rewriter(annotator)) for draft, review in caught[:20]]
        if tuning:
            print(*[draft for draft, review in zip(drafts, reviews, strict=True) if not review.flagged][:4], sep="\n")
    listed = column("genz-dataset/genz_slang.csv.gz", "keyword")  # by Kasper Cools; many are also ordinary words
    drafts = [f"{text} {term.lower()}" for text, term in zip(own, listed, strict=False)]
    found["a person's list"] = share([setting.review(draft).flagged for draft in drafts])
    return {"messages": len(known), **found, "rewrite fits": share([bool(one and one.fits) for one in mended])}


def time_report() -> None:
    """Real tweets, with made-up days, channels and speakers, and 20 forced drafts."""
    draw, texts = random.Random(0), pinned_texts(CHAT["2023"][:3]).to_list()[:50_000]
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "chat.csv").open("w", encoding="utf-8", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(["date", "channel", "author", "text"])
            for text in texts:
                day = f"2023-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}"
                rows.writerow([day, draw.choice(["general", "help", "memes"]), f"member{draw.randrange(3000)}", text])
        drafts = (" ".join(forced(text, "dated", 2, draw).split()) for text in texts[:20])
        Path(folder, "drafts.txt").write_text("\n".join(drafts), encoding="utf-8")
        command, before = "-m regdial report drafts.txt --like chat.csv --out page.html".split(), os.times()
        subprocess.run([sys.executable, *command], cwd=folder, check=True)
    *_, user, system, wall = (now - then for now, then in zip(os.times(), before, strict=True))
    print(f"{len(texts):,} messages: {user + system:.1f} s of processor time, {wall:.1f} s on the clock")


def compare(tuning: bool) -> None:
    with ProcessPoolExecutor(4, get_context("spawn")) as pool:
        jobs = {
            f"{name}, up to {size}": pool.submit(figures, texts, size, tuning)
            for name, texts in audiences(tuning).items()
            for size in (200, 20_000)
        }
        results = {}
        for name, job in jobs.items():
            found = results[name] = job.result()
            print(name, {key: one if key == "messages" else one["share"] for key, one in found.items()}, flush=True)
    if not tuning:
        write_json(Path(__file__).parents[1] / "outputs/reference/results/cringe.json", results)


if __name__ == "__main__":
    time_report() if "--speed" in sys.argv else compare("--tuning" in sys.argv)
