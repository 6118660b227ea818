"""Read the pinned corpora that show how words are used, from which the terms get dates and the words get weights."""

import html
import json
import re
from collections.abc import Iterable

import polars as pl

from regdial.reading.downloads import pinned_file
from regdial.reading.readers import read
from regdial.reading.streams import open_binary

_SEARCHES = (
    "eyes face_with_steam_from_nose face_with_tears_of_joy fire loudly_crying_face melting_face skull "
    "smiling_face_with_heart-eyes smiling_face_with_tear thinking_face"
)
_TWEETEVAL = "emotion/train emotion/val emotion/test irony/train irony/val irony/test sentiment/val sentiment/test"
CHAT = {  # by the last year that each corpus covers
    "2015": ["nus-sms/smsCorpus_en_2015.03.09_all.xml.gz"],
    "2017": [f"tweeteval/{name}_text.txt.gz" for name in _TWEETEVAL.split()],
    "2019": [f"goemotions/{name}.tsv.gz" for name in ("train", "dev", "test")],
    "2023": [f"tweets-with-emoji/{name}.csv.gz" for name in _SEARCHES.split()],
}


def pinned_text(local: str) -> str:
    """Read the whole of a pinned text file."""
    with open_binary(pinned_file(local)) as file:
        return file.read().decode(errors="replace")


def pinned_texts(files: Iterable[str]) -> pl.Series:
    """Read the distinct documents in some files of the pinned corpora."""
    texts: list[str] = []
    for local in files:
        if ".xml" in local:
            texts += map(html.unescape, re.findall("<text>(.*?)</text>", pinned_text(local)))
        elif ".csv" in local:
            table = pl.read_csv(pinned_text(local).encode(), infer_schema=False)
            texts += table["Text"].drop_nulls().to_list()
        elif ".tar" in local:
            texts += (row.text for row in read(pinned_file(local), max_chars=1_000_000))
        elif ".jsonl" in local:
            papers = map(json.loads, pinned_text(local).strip().split("\n"))
            texts += (" ".join(paper["source"]) for paper in papers)
        else:
            texts += (line.split("\t")[0] for line in pinned_text(local).split("\n"))
    return pl.Series("text", texts).unique(maintain_order=True)


def dated_tweets() -> pl.DataFrame:
    """Read the `text` and `date` (a month of 2019 or 2020) of the TempoWiC tweets."""
    date_of = {}
    for split in ("train", "validation"):
        lines = pinned_text(f"tempowic/{split}.data.jl.gz").split("\n")
        for pair in (json.loads(line) for line in lines if line):
            for tweet in (pair["tweet1"], pair["tweet2"]):
                date_of[tweet["text"]] = tweet["date"]
    return pl.DataFrame({"text": list(date_of), "date": list(date_of.values())})
