"""How well the corpus stage routes, scrubs and finds repeats, on data that its rules were not tuned on.

The exception is SentiMix, whose figure is optimistic: some Hinglish words were chosen from those tweets. About 100 of
UMSAB's Hindi tweets hold no Hindi (model-labelled). With only 72 cases, the true rate of scrubbing could be as low as
96%.
"""

import ipaddress
import json
import random
import re
import string
from collections import Counter
from pathlib import Path

import polars as pl
import py3langid

from regdial.corpus.repair import repair
from regdial.corpus.scrubbing import scrub
from regdial.corpus.sieve import preview
from regdial.files import write_json
from regdial.reading.downloads import pinned_file
from regdial.reading.readers import read
from regdial.reading.streams import open_binary
from regdial.runs.folder import software

FOREIGN = ("arabic", "french", "german", "italian", "portuguese", "spanish")
PRIVATE = ("EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE")
FRAMES = ("{}", "it was {} last time", "try {}.", "({}) keeps coming up", "{}: any luck?", "ask “{}”, not me", "💀{}💀")


def read_text(name: str) -> str:
    with open_binary(pinned_file(name)) as file:
        return file.read().decode(errors="replace")


def lines(name: str) -> list[str]:
    return [line for line in read_text(name).split("\n") if line.strip()]


def share(hits: pl.Series | list[bool]) -> dict[str, float]:
    return {"count": sum(hits), "of": len(hits), "percent": round(100 * sum(hits) / len(hits), 2)}


def code_mixed() -> list[tuple[str, bool]]:
    """SentiMix's odd tweets, each with whether its automatic tags call half of its words Hindi."""
    tweets = []
    for block in re.split(r"\n\s*\n", read_text("sentimix/train_conll_hinglish.txt.gz").strip())[1::2]:
        tokens = [line.rpartition("\t") for line in block.splitlines()[1:]]
        text = " ".join(word for word, _, _ in tokens)
        text = re.sub(r"https? ?/.*", "", text)  # links, handles and hashtags come split apart
        text = re.sub(r"@ \S+( _+ \w+)*", "@user", text)
        text = text.replace("# ", "#")
        tags = Counter(tag for _, _, tag in tokens)
        tweets.append((text, tags["Hin"] >= tags["Eng"]))
    return tweets


def routing() -> dict[str, dict[str, float]]:
    def languages(texts: list[str]) -> pl.Series:
        return preview(texts)["language"]

    english = lines("umsab/english/val_text.txt.gz")
    hindi = lines("umsab/hindi/val_text.txt.gz")
    tweeteval = [
        line for task in ("emotion", "irony", "sentiment") for line in lines(f"tweeteval/{task}/test_text.txt.gz")
    ]
    foreign = {name: lines(f"umsab/{name}/val_text.txt.gz") for name in FOREIGN}
    through = {name: languages(texts).is_in(["en", "hinglish"]) for name, texts in foreign.items()}
    tweets, mostly_hindi = zip(*code_mixed(), strict=True)
    pooled = languages(list(tweets)) == "hinglish"
    return {
        "English kept, UMSAB": share(languages(english) == "en"),
        "English kept, TweetEval": share(languages(tweeteval) == "en"),
        "foreign let through": share(pl.concat(through.values())),
        **{f"  {name}": share(hits) for name, hits in through.items()},
        "Hinglish pooled": share(languages(hindi) == "hinglish"),
        "Hinglish pooled, SentiMix": share(pooled),
        "  tagged half Hindi": share(pooled.filter(list(mostly_hindi))),
        "py3langid alone: English kept, UMSAB": share([py3langid.classify(text)[0] == "en" for text in english]),
        "py3langid alone: English kept, TweetEval": share([py3langid.classify(text)[0] == "en" for text in tweeteval]),
        "py3langid alone: foreign let through": share(
            [py3langid.classify(text)[0] == "en" for texts in foreign.values() for text in texts]
        ),
    }


def written_cases(rng: random.Random) -> dict[str, list[str]]:
    """Model-labelled: presidio-synth has neither IP addresses nor handles."""
    six = [ipaddress.IPv6Address(0x2001 << 112 | rng.getrandbits(rng.choice((16, 64, 112)))) for _ in range(100)]
    four = [ipaddress.IPv4Address(rng.getrandbits(32)) for _ in range(150)]
    names = ["".join(rng.choices(string.ascii_letters + string.digits + "_", k=rng.randint(4, 15))) for _ in range(70)]
    return {
        "<|ip|>": [*map(str, four + six), *(address.exploded for address in six[:50])],
        "<|user|>": [form.format(name) for name in names for form in ("@{}", "u/{}", "@{}.art", "@{}@example.social")],
    }


def scrubbing() -> dict[str, dict[str, float]]:
    records = [r for r in json.loads(read_text("presidio-synth/synth_dataset_v2.json.gz")) if r["template_id"] % 2]
    removed: dict[str, list[bool]] = {kind: [] for kind in PRIVATE}
    for record, text in zip(records, preview(record["full_text"] for record in records)["text"], strict=True):
        for span in record["spans"]:
            if span["entity_type"] in PRIVATE:  # removed means that neither end of it is left
                value = span["entity_value"]
                original = record["full_text"]
                ends = (value[:5], value[-5:])
                removed[span["entity_type"]].append(all(text.count(end) < original.count(end) for end in ends))
    figures = {"presidio-synth removed": share([hit for hits in removed.values() for hit in hits])}
    figures |= {f"  {kind}": share(hits) for kind, hits in removed.items()}
    for placeholder, values in written_cases(random.Random(0)).items():
        found = preview(frame.format(value) for value in values for frame in FRAMES)["text"]
        expected = [frame.format(placeholder) for _ in values for frame in FRAMES]
        figures[f"{placeholder} cases"] = share(found == pl.Series(expected))
    formal = {
        "news": [line.split("\t")[-1] for line in lines("pavlick-formality/news.gz")],
        "abstracts": [sentence for line in lines("scitldr/test.jsonl.gz") for sentence in json.loads(line)["source"]],
    }
    for name, sentences in formal.items():
        texts = repair(pl.Series(sentences))
        changed = scrub(texts) != texts
        linked = texts.str.contains(r"https?://|www\.")
        figures[f"{name} changed"] = share(changed)
        figures[f"{name} changed, without those that hold a link"] = share(changed.filter(~linked))
    return figures


def replace_one_word(words: list[str], rng: random.Random) -> list[str]:
    copy = list(words)
    copy[rng.randrange(len(words))] = "indeed"
    return copy


def repeats() -> dict[str, dict[str, float]]:
    """Tweets and sentences, each followed later by a copy with one word replaced."""
    rng = random.Random(0)
    figures = {}
    texts = [row.text for row in read(pinned_file("tweeteval/sentiment/test_text.txt.gz"))]
    texts += [sentence for line in lines("scitldr/test.jsonl.gz") for sentence in json.loads(line)["source"]]
    kept = [text.split() for text in preview(texts).filter(pl.col("dropped").is_null())["text"] if "<|" not in text]
    for low, high in ((8, 14), (15, 24), (25, 60)):
        chosen = [words for words in kept if low <= len(words) <= high]
        copies = [replace_one_word(words, rng) for words in chosen]
        fates = preview(map(" ".join, chosen + copies))["dropped"][len(chosen) :]
        figures[f"one word changed of {low}-{high}"] = share(fates.eq_missing("near-duplicate"))
    return figures


if __name__ == "__main__":
    result = {"routing": routing(), "scrubbing": scrubbing(), "repeats": repeats()}
    for figures in result.values():
        for name, figure in figures.items():
            print(f"{name:<52}{figure['percent']:>7.2f}%  {figure['count']:,} of {figure['of']:,}")
    made_by = {"command": "python benchmarks/corpus.py", **software()}
    write_json(
        Path(__file__).parents[1] / "outputs/reference/results/corpus_quality.json", result | {"made_by": made_by}
    )
