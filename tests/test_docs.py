"""The README and the manual: their links lead somewhere, their examples run, and their figures are the stored ones."""

import argparse
import importlib.util
import json
import re
import shlex
import shutil
import socket
import tomllib
from pathlib import Path
from urllib.parse import unquote

import exports
import pytest

import regdial
from regdial import cli
from regdial.cli.options import draft_run
from regdial.decoding.engines import open_decoder
from regdial.dials.annotator import Annotator
from regdial.files import read_json
from regdial.llama.folder import load_model, read_shape, save_model
from regdial.rewriting import loading
from regdial.rewriting.prompts import Prompts
from regdial.settings import settings_for
from regdial.settings.tracks import STAGES, STANDALONE

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "outputs/reference"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "notebooks/README.md", *sorted(ROOT.glob("docs/*.md"))]
RESULTS_PAGE = ROOT / "docs/results.md"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())

THINGS = "soup train film bike lamp coat song game desk road cake boat".split()
LOW = [f"{opening} the {thing} now" for thing in THINGS for opening in ("just fix", "omg go get")]
HIGH = [f"{opening} the {thing}? Thank you." for thing in THINGS for opening in ("Could you fix", "May I see")]
TALK = [("Nora Quill" if at % 2 else "Sam Reed", text) for at, text in enumerate(LOW + HIGH)]
TURNS = [{"speaker": who, "text": said} for who, said in TALK[:4]]
# The files that the pages' examples read.
SAMPLES = {
    **dict.fromkeys(["messages.txt", "community.txt", "chat.log", "other_brands.txt"], "\n".join(LOW)),
    **dict.fromkeys(["chat.csv", "messages.csv"], "\n".join(["message", *LOW])),
    **dict.fromkeys(["slack.zip", "slack_export.zip"], exports.slack(TALK)[1]),
    **dict.fromkeys(["chat.txt", "exports/chat.txt"], exports.android(TALK)[1]),
    "WhatsApp Chat.zip": exports.iphone(TALK)[1],
    "discord_export.json": exports.discord_json(TALK)[1],
    "RC_2024-03.zst": exports.reddit(TALK)[1],
    "survey.xlsx": exports.xlsx(TALK)[1],
    "our_posts.txt": "\n".join(HIGH),
    "drafts.txt": "this soup is bussin ngl\nWe regret the delay.",
    "drafts.csv": "text\nthis soup is bussin ngl\nWe regret the delay.",
    "rated.csv": exports.table([("text", "rating"), *((text, int(text in HIGH)) for text in LOW + HIGH)]),
    "pirate.txt": "arr\nmatey",
    "levels.jsonl": '{"slang": 2}',
    "sets.jsonl": json.dumps([LOW[0], HIGH[0]]),
    "talks.jsonl": json.dumps({"turns": TURNS}),
}
# These train, serve, upload, time the machine or redraw every figure; other tests run them.
ONLY_PARSED = {"run", "train", "relay", "serve", "publish", "check", "figures"}
NEEDS_MORE = {"--upstream", "vulkan", "fluent"}  # a server, a driver, a download


def text_of(page):
    return page.read_text(encoding="utf-8")


def result(name):
    return read_json(REFERENCE / f"results/{name}.json")


def blocks(page):
    """The language and the unindented code of each fenced block."""
    found = re.findall(r"(?ms)^( *)```(\w*)\n(.*?)^ *```", text_of(page))
    return [(language, re.sub(rf"(?m)^{indent}", "", code)) for indent, language, code in found]


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", text_of(page))


def links(page):
    return [unquote(link) for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]


def commands(language, code):
    """The words of each command in a shell block, without leading variables or a redirection."""
    lines = re.findall(r"(?m)^\$ (.*)", code) if language == "console" else code.replace("\\\n", " ").splitlines()
    for line in lines:
        words = []
        for word in [*shlex.split(line, comments=True), ";"]:
            if word in ("&&", "|", ";", ">"):
                yield from [words] if words else []
                words = []
            elif words or not re.match(r"[A-Z_]+=", word):
                words.append(word)


@pytest.fixture(scope="module")
def parsers():
    """The real parser of each command, by its name."""
    subparsers = cli._Parser(prog="regdial").add_subparsers()
    for module in cli._COMMAND_MODULES:
        module.add_commands(subparsers)
    return subparsers.choices


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Stands for any Llama that the reader has trained: the shipped weights, declared able to reply."""
    folder = tmp_path_factory.mktemp("trained")
    shipped = REFERENCE / "model"
    save_model(folder, load_model(shipped), regdial.load().tokenizer, shipped / "annotator", chats=True)
    return folder


@pytest.fixture
def readers_folder(tmp_path, monkeypatch, trained):
    """An offline working folder with the sample files. The small Llama stands in for the tuned model."""
    loading.meaning_check()  # its model is downloaded while that is still allowed
    for name, content in SAMPLES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REGDIAL_CACHE", str(trained.parent / "docs-cache"))
    small = loading.TunedModel(open_decoder(trained), Prompts(trained), Annotator.shipped())
    monkeypatch.setattr(loading, "load_tuned", lambda name: small)
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: pytest.fail(f"an example called {address}"))


def check_settings(args):
    """What a command that is only parsed would check before it began."""
    if hasattr(args, "profile"):
        args.data = [str(ROOT / name) if name.startswith("helpers/") else name for name in args.data or []]
        draft_run(argparse.Namespace(**vars(args) | {"out": ""}))
        assert set(getattr(args, "only", ())) <= {*STAGES, *STANDALONE}
    elif hasattr(args, "set"):
        settings_for("quick", dict(pair.split("=", 1) for pair in args.set))


def check_other_program(words):
    """Another program is not run, but what it names of ours must exist."""
    if words[0] == "make":
        assert re.search(rf"(?m)^{words[1]}:", text_of(ROOT / "Makefile")), words
    extras = tomllib.loads(text_of(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    for word in words:
        if named := re.fullmatch(r"\.\[(.*)\]", word):
            assert set(named[1].split(",")) <= extras.keys(), words
        elif re.fullmatch(r"(helpers|regdial)\.[\w.]+", word):
            assert importlib.util.find_spec(word), words
        elif re.match(r"(benchmarks|tests|\.ci)/", word):
            assert (ROOT / word).exists(), words


def stand_in(name, model, trained):
    """The model that takes the place of one which the reader would have trained."""
    if not model.startswith("outputs/"):
        return model
    if name == "rewrite":
        return REFERENCE / "rewriter"
    return "dialogue" if "dialogue" in model or name in ("score", "onnx") else trained


def given(code, trained):
    """The names that a snippet takes for granted."""
    if "tokenizer." not in code:
        return {}
    from transformers import AutoTokenizer

    return {"tokenizer": AutoTokenizer.from_pretrained(trained), "messages": [{"role": "user", "content": "Hi"}]}


@every_page
@pytest.mark.usefixtures("readers_folder")
def test_every_example_runs(page, parsers, trained, command):
    names = {}
    for language, code in blocks(page):
        assert language in ("sh", "console", "python", "json", "text"), f"a block of unknown language: {code}"
        if language == "json":
            json.loads(code)
        elif language == "python" and "OpenAI(" not in code:  # test_server.py runs the bot against a server
            names = given(code, trained) | names
            exec(code, names)
        for words in commands(language, code) if language in ("sh", "console") else ():
            if "regdial" not in words[:-1] or words[0] not in ("regdial", "python", "torchrun"):
                check_other_program(words)
                continue
            name, *options = words[words.index("regdial") + 1 :]
            args = parsers[name].parse_args(options)
            if name in ONLY_PARSED or NEEDS_MORE & set(options):
                check_settings(args)
                continue
            if getattr(args, "model", None):
                options += ["--model", stand_in(name, args.model, trained)]
            if name == "say":
                options += ["--max-tokens", "4"]
            done = command(name, *options, stdin="Do you like music?\n")
            assert done.returncode == 0 and done.stdout.strip(), (words, done.stderr)


@every_page
def test_every_command_and_option_in_the_prose_exists(page, parsers):
    def options(parser):
        groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
        nested = [one for group in groups for one in group.choices.values()]
        return set(parser._option_string_actions).union(*map(options, nested))

    for span in re.findall(r"`([^`\n]+)`", prose(page)):
        if named := re.match(r"regdial ([a-z]+)", span):
            assert set(re.findall(r"--[a-z-]+", span)) <= options(parsers[named[1]]), span
        elif re.match(r"(helpers|benchmarks|tests)/[\w./]+( |$)", span):
            assert (ROOT / span.split()[0]).exists(), span


def test_the_lists_of_commands_notebooks_and_pages_are_whole(parsers):
    assert parsers.keys() <= set(re.findall(r"`(\w+)", text_of(PAGES[0]).partition("## The manual")[2]))
    assert {path.name for path in ROOT.glob("notebooks/*.ipynb")} <= set(links(PAGES[2]))
    assert {f"docs/{path.name}" for path in PAGES[3:]} <= {link.partition("#")[0] for link in links(PAGES[0])}


@every_page
def test_every_link_leads_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", prose(target))
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], link


def test_the_readmes_headline_numbers_are_the_stored_ones():
    card = result("scorecard")
    rewriting = result("rewriting")
    speed = {row["name"]: row["ratio"] for row in result("speed_details")["rows"]}
    plain, steered = (card["held_out"]["rows"][way]["rce"]["all"]["mean"] for way in ("plain", "steered"))
    read = {question: figure["mean"] for question, figure in rewriting["ratings"]["ours"].items() if "mean" in figure}
    for words in (
        f"has an error of {rewriting['ours']['error']['mean']:.2f}",
        f"{read['same_meaning']:.1%} meant the same and {read['would_send']:.1%} were fit to send",
        f"against {rewriting['ratings']['peer']['would_send']['mean']:.1%}",
        f"{rewriting['ratings']['replies_usable']['mean']:.0%} of its replies",
        f"has an error of {plain:.3f}, or {steered:.3f} with steering",
        f"chance is {result('evaluation')['generation']['shuffled']['all']['mean']:.2f}",
        f"{speed['time_to_loss']:.1f} times as soon",
        f"{result('first_run')['minutes']:.0f} minutes and {result('first_run')['gigabytes']:.1f} GB",
        f"{read_shape(REFERENCE / 'model').parameters / 1e6:.1f}M parameters",
    ):
        assert words in " ".join(text_of(PAGES[0]).split())
    assert card["annotator"]["digest"] == Annotator.load(REFERENCE / "model/annotator").digest


def row(*cells):
    return f"| {' | '.join(cells)} |"


def interval(figure, digits):
    return "{mean:.{0}f} ({low:.{0}f} to {high:.{0}f})".format(digits, **figure)


def percent_interval(figure, digits=1):
    return f"{figure['mean']:.{digits}%} ({100 * figure['low']:.{digits}f} to {100 * figure['high']:.{digits}f})"


def scratch_figures():
    card = result("scorecard")
    shown = [("held_out", way) for way in card["held_out"]["rows"]] + [
        ("grid", "before"),
        ("grid", "plain"),
        ("grid", "steered"),
    ]
    for requests, way in shown:
        scores = card[requests]["rows"][way]
        yield row(
            f"{requests.replace('_', '-')}, {way.replace('_', ' ')}",
            interval(scores["rce"]["all"], 3),
            f"{scores['diversity']['mean']:.2f}",
            f"{scores['copying']['mean']:.0%}",
            f"{scores['perplexity']['mean']:.0f}",
        )
    yield f"chance is {result('evaluation')['generation']['shuffled']['all']['mean']:.3f}"
    small = result("small_model")
    yield from (row(interval(small["errors"][name], 3)) for name in ("llama_cpp", "tweet_requests"))
    yield row(percent_interval(small["ratings"]["plain"], 0))
    first = result("first_run")
    yield f"takes {first['minutes']:.1f} minutes and {first['gigabytes']:.1f} GB"
    yield f"{interval(first['rce'], 3)}, where chance is {first['shuffled']['mean']:.3f}"


def rewriting_figures():
    stored = result("rewriting")
    sides = ("ours", "peer")
    ratings = [stored["ratings"][side] for side in sides]
    yield row("Register error", *(interval(stored[side]["error"], 2) for side in sides))
    for question in ("same_meaning", "would_send", "hasty_to_plain"):
        yield row(*(percent_interval(rating[question]) for rating in ratings))
    for preset in ratings[0]["would_send_by_preset"]:
        yield row(f"in `{preset}`", *(f"{rating['would_send_by_preset'][preset]:.1%}" for rating in ratings))
    for speed in ("median_seconds", "messages_a_second"):
        yield row(*(f"{stored['speed'][side][speed]:.2f}" for side in sides))
    ours = stored["ours"]
    yield f"{ours['copy_error']['mean']:.2f}, and {ours['quick_error']['mean']:.2f} after `--quick`"
    yield f"{percent_interval(stored['ratings']['replies_usable'], 0)} were usable"
    yield f"their error is {ours['reply_error']['mean']:.2f}"


def serving_figures():
    stored = result("serving")
    start = stored["start"]["rewrite"]
    yield row(f"{start['seconds']:.1f} s", f"{start['megabytes'] / 1000:.1f} GB")
    yield row(f"{stored['load']['first_word_seconds']:.2f} s")
    for clients in ("one", "many"):
        load = stored["load"][clients]
        yield row(f"{load['tokens_a_second']:.0f} tokens a second", f"{load['peak_megabytes'] / 1000:.1f} GB")
    facts = stored["facts"]
    yield f"Of {facts['asked']} answers to easy questions, {facts['asked'] - len(facts['wrong'])} were right"


def audience_figures():
    stored = result("audiences")
    for shares in stored["check"]["up to 20000 messages"].values():
        yield row(f"{shares['all']['share']:.1%}")
    kinds = ("unchanged drafts", "tuned model", "real messages")
    for shares in (stored["ratings"]["a member could have sent it"], stored["score"]["named by style"]):
        yield row(*(f"{shares[kind]['all']['share']:.0%}" for kind in kinds))
    yield row(f"{stored['ratings']['same meaning']['all']['share']:.0%}")


def dialogue_figures():
    sources = result("dialogue")["sources"]
    for scores in (sources["topical-chat"], sources["molweni"]):
        yield row(interval(scores["bits_per_char"], 3), f"{scores['ngram']['mean']:.3f}")


@pytest.mark.parametrize(
    "figures", [scratch_figures, rewriting_figures, serving_figures, audience_figures, dialogue_figures]
)
def test_the_page_of_results_has_the_stored_figures(figures):
    page = " ".join(text_of(RESULTS_PAGE).split())
    assert [words for words in figures() if words not in page] == []


def test_every_figure_that_a_page_shows_is_redrawn_from_the_results(tmp_path, command):
    shutil.copytree(REFERENCE / "results", tmp_path / "results")
    pictures = {Path(link).name for page in PAGES for link in links(page) if "figures/" in link}
    assert command("figures", tmp_path).returncode == 0
    assert pictures and pictures <= {path.name for path in tmp_path.glob("figures/*")}
