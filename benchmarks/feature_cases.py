"""The cases of features.py: each feature, through each interface that has it."""

import csv
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets
import polars as pl
import requests

import regdial
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS
from regdial.display.audience_view import for_audience
from regdial.display.measure_view import measuring
from regdial.display.rewrite_view import rewriting
from regdial.display.talk_widget import talk
from regdial.display.widgets import chat, dials
from regdial.rewriting.fluent import Fluent
from regdial.rewriting.loading import load_rewriter

COMMAND = [sys.executable, "-m", "regdial"]
FEW_DOZEN = (1, 24)
THOUSANDS = (1, 10_000)
MILLION = (1, 10_000, 1_000_000)  # for the cases that get through it in about half a minute
AUDIENCE = "audience.json"


class Messages:
    """Some messages, and the files in the working folder that hold them."""

    def __init__(self, texts: list[str], name: str) -> None:
        self.texts = texts
        self.table = f"{name}.csv"
        with open(self.table, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([text] for text in ["text", *texts])


class Batch(NamedTuple):
    """A case that takes all its messages at once."""

    feature: str
    interface: str
    work: Callable[[Messages], Any]
    sizes: tuple[int, ...]


class OneByOne(NamedTuple):
    """A case that takes a message at a time."""

    feature: str
    interface: str
    work: Callable[[str], Any]
    sizes: tuple[int, ...]


Case = Batch | OneByOne


def run_command(*words: str, stdin: str = "") -> None:
    """Its output goes to a file, as a user's would."""
    with open("output", "wb") as output:
        done = subprocess.run([*COMMAND, *words], input=stdin.encode(), stdout=output, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr.decode()[-1000:]


def _on_table(feature: str, words: str, sizes: tuple[int, ...]) -> Batch:
    """A command that ends in the name of a table of the messages."""
    return Batch(feature, "command", lambda messages: run_command(*words.split(), messages.table), sizes)


def _say(feature: str, words: str) -> Batch:
    def work(messages: Messages) -> None:
        count = str(len(messages.texts))
        run_command("say", "--to", "casual", "--seed", "0", "--max-tokens", "16", "-n", count, *words.split())

    return Batch(feature, "command", work, FEW_DOZEN)


def _chat(feature: str, words: str, sizes: tuple[int, ...]) -> Batch:
    def work(messages: Messages) -> None:
        lines = [" ".join(text.lstrip("/").split()) for text in messages.texts]
        run_command("chat", "--seed", "0", *words.split(), stdin="\n".join(lines))

    return Batch(feature, "command", work, sizes)


@contextmanager
def _server(words: str) -> Iterator[Callable[[str, dict], None]]:
    """Start `regdial serve`, and yield a function that posts to it."""
    command = [*COMMAND, "serve", "--port", "0", *words.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, encoding="utf-8") as server, requests.Session() as session:
        try:
            announcement = next(line for line in server.stderr if "http://" in line)
            (url,) = re.findall(r"(http://\S+)/v1", announcement)
            yield lambda path, body: session.post(url + path, json=body, timeout=120).raise_for_status()
        finally:
            server.terminate()


def _question(text: str) -> dict:
    return {"model": "regdial:casual", "messages": [{"role": "user", "content": text}], "max_tokens": 16, "seed": 0}


def _parts(widget: widgets.Widget) -> Iterator[widgets.Widget]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _parts(child)


def _typing(view: widgets.Widget, *buttons: str) -> Callable[[str], None]:
    """Make a function that types into the view's last box, and presses those buttons."""
    box = [part for part in _parts(view) if isinstance(part, widgets.Text | widgets.Textarea)][-1]
    by_name = {part.description: part for part in _parts(view) if isinstance(part, widgets.Button)}

    def type_in(text: str) -> None:
        box.value = text
        for name in buttons:
            by_name[name].click()
            pages = [part.value for part in _parts(view) if isinstance(part, widgets.HTML)]
            assert not any('<p role="alert"' in page for page in pages), pages

    return type_in


def _fit_dial(messages: Messages) -> None:
    """The score is whether a message asks something."""
    scores = [int("?" in text) for text in messages.texts]
    pl.DataFrame({"text": messages.texts, "score": scores}).write_csv("scored.csv")
    run_command("dial", "fit", "asking", "scored.csv", "--score", "score", "--column", "text")


def _score(messages: Messages) -> None:
    talks = [{"turns": [{"speaker": "one", "text": text}]} for text in messages.texts]
    Path("talks.jsonl").write_text("\n".join(map(json.dumps, talks)), encoding="utf-8")
    run_command("score", "talks.jsonl")


def text_cases() -> Iterator[Case]:
    """What needs no model."""
    audience = regdial.Audience(AUDIENCE)
    quick = load_rewriter(quick=True)
    yield _on_table("measure", "measure", MILLION)
    yield _on_table("measure, as JSON", "measure --json", MILLION)
    yield Batch("measure", "Python, annotate", lambda some: regdial.annotate(pl.Series(some.texts)), MILLION)
    yield OneByOne("measure", "Python", regdial.measure, THOUSANDS)
    yield OneByOne("measure", "widget", _typing(measuring(Annotator.shipped())), THOUSANDS)
    yield _on_table("clean", "clean", MILLION)
    yield _on_table("quick rewrite", "rewrite --quick --to formal --file", THOUSANDS)
    yield Batch("quick rewrite", "Python", lambda some: regdial.rewrite(some.texts, "formal", quick=True), THOUSANDS)
    yield OneByOne("quick rewrite", "widget", _typing(rewriting(quick, preset="formal")), THOUSANDS)
    with _server("--quick --model reference") as post:
        yield OneByOne("measure", "server", lambda text: post("/measure", {"text": text}), THOUSANDS)
        body = {"register": "formal"}
        yield OneByOne("quick rewrite", "server", lambda text: post("/rewrite", body | {"text": text}), THOUSANDS)

    feature = "quick rewrite for an audience"
    yield _on_table(feature, f"rewrite --quick --like {AUDIENCE} --file", THOUSANDS)
    yield OneByOne(feature, "Python", lambda text: regdial.rewrite(text, audience, quick=True), THOUSANDS)
    yield OneByOne(feature, "widget", _typing(for_audience(quick)), THOUSANDS)
    with _server(f"--quick --model reference --like {AUDIENCE}") as post:
        yield OneByOne(feature, "server", lambda text: post("/rewrite", {"text": text}), THOUSANDS)
    yield _on_table("cringe", f"cringe --like {AUDIENCE}", THOUSANDS)
    yield OneByOne("cringe", "Python", audience.check, THOUSANDS)

    # One message makes neither an audience nor a dial.
    yield _on_table("report", "report --out page.html", MILLION[1:])
    yield Batch("report", "Python", lambda some: regdial.Audience(some.texts).report("page.html"), THOUSANDS[1:])
    yield Batch("dial fit", "command", _fit_dial, THOUSANDS[1:])
    yield _on_table("measure, with an own dial", "measure --json --dial asking.json", THOUSANDS)


def small_model_cases() -> Iterator[Case]:
    """The Llama and the GRU that ship. They write too slowly for thousands of messages."""
    writer = regdial.load()
    talker = regdial.load_dialogue()

    def reply(text: str) -> None:
        conversation = talker.conversation(0)
        conversation.hear("you", text)
        conversation.reply("model")

    yield _say("small Llama", "--model reference")
    yield OneByOne("small Llama", "Python", lambda text: writer.write(text[:20], PRESETS["casual"], seed=0), FEW_DOZEN)
    type_in = _typing(dials(writer, start=PRESETS["casual"]))
    yield OneByOne("small Llama", "widget", lambda text: type_in(text[:20]), FEW_DOZEN)
    with _server("--quick --model reference") as post:
        yield OneByOne("small Llama", "server", lambda text: post("/v1/chat/completions", _question(text)), FEW_DOZEN)
    yield _chat("GRU", "--model dialogue", FEW_DOZEN)
    yield OneByOne("GRU", "Python", reply, FEW_DOZEN)
    yield OneByOne("GRU", "widget", _typing(talk(talker, 0), "Send", "Start again"), FEW_DOZEN)
    yield Batch("GRU, score", "command", _score, FEW_DOZEN)


def tuned_model_cases() -> Iterator[Case]:
    """Other processes come first, so that only one copy of the model is in memory at a time."""
    yield _on_table("rewrite", "rewrite --to formal --file", FEW_DOZEN)
    yield _say("say", "")
    yield _chat("chat", "--to casual", FEW_DOZEN[:1])
    with _server("") as post:
        body = {"register": "formal"}
        yield OneByOne("rewrite", "server", lambda text: post("/rewrite", body | {"text": text}), FEW_DOZEN)
        yield OneByOne("chat", "server", lambda text: post("/v1/chat/completions", _question(text)), FEW_DOZEN)
    yield Batch("rewrite", "Python", lambda some: regdial.rewrite(some.texts, "formal"), FEW_DOZEN)
    yield OneByOne("rewrite", "widget", _typing(rewriting(load_rewriter(), preset="formal")), FEW_DOZEN)
    yield OneByOne("rewrite for an audience", "widget", _typing(for_audience(load_rewriter())), FEW_DOZEN)
    fluent = Fluent.load()
    type_in = _typing(dials(fluent, start=PRESETS["casual"], steer=False))
    yield OneByOne("say", "widget", lambda text: type_in(text[:20]), FEW_DOZEN)
    yield OneByOne("chat", "widget", _typing(chat(fluent, PRESETS["casual"]), "Send", "Start again"), FEW_DOZEN)
