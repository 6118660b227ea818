"""Record what an earlier release stores, for `test_stored.py` to open. It runs against a checkout of that release:

    git worktree add ../release 7de35d2
    OMP_NUM_THREADS=1 PYTHONPATH=../release python tests/released/record.py

Never record from later code to make a test pass: what is recorded here is what users already have.

`stored/COMMIT/` has archives, because every Llama folder repeats a 410 kB annotator; `tar -xf` opens them.

    llama.tar.xz      stopped/ (a run with a checkpoint), finished/ (the same run, with export/), relay/ (a store)
    gru.tar.xz        stopped/, model/, and a saved talk with that model and one with the shipped GRU
    expected.json     what the release read, wrote and said from them

With 7de35d2 the Llama has the scaled recipe and a fitted dial, llama/pirate.json. There are also rewriter.tar.xz
(a stopped run, and a finished adapter), tuning.tar.xz (a base, a stopped run on it, and its finished weights),
llama/sitting/ (the store in a sitting's output) and gru/relay/, and llama/relay/ has been given that release's
package. The two zips of the package, 3 MB, are left out, so a later release fails its tests if it reads them.

The runs read the package's smoke sample. Executed notebooks, figures and lock files are left out.
"""

import dataclasses
import io
import json
import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from helpers.cli import main
from helpers.config import PROFILES
from helpers.training.loop import Control, train
from helpers.workspace import Run

import helpers

CHECKOUT = Path(helpers.__file__).resolve().parents[1]
RELEASE = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=CHECKOUT, text=True)[:7]
STORED = Path(__file__).resolve().with_name("stored") / RELEASE
IS_FIRST_RELEASE = RELEASE == "b66a563"

# fmt: off
TINY_LLAMA = [
    "--profile", "smoke", "--set", "vocab_size=400", "width=16", "layers=1", "heads=2", "kv_heads=1", "ffn=32",
    "steps=60", "learning_rate=0.01" if IS_FIRST_RELEASE else "scaled_rate=0.03", "seed=3", "max_repeats=2",
    "validate_steps=20", "checkpoint_seconds=1000", "device=cpu", "precision=fp32",
]
LLAMA = TINY_LLAMA if IS_FIRST_RELEASE else [*TINY_LLAMA, "dials=slang,emoji,formal,llama/pirate.json"]
GRU = [
    "--profile", "dialogue-smoke", "--set", "width=16", "layers=2", "steps=60", "seed=3", "dropout=false",
    "validate_steps=20", "checkpoint_seconds=1000", "device=cpu",
]
SAYINGS = [
    ["the", "--plain", "--temperature", "0", "--max-tokens", "12"],
    ["the", "--plain", "--seed", "1", "--slang", "2", "--formal", "0", "--max-tokens", "16"],
    ["the", "--seed", "1", "--emoji", "0", "--formal", "1", "--max-tokens", "12"],
]
# fmt: on
STOP_AT = 30
SESSIONS = 3
TYPED_BEFORE = "hello there\ndo you like soup?\n"
TYPED_AFTER = "\n\nwhy?\n"  # empty lines first: the tiny GRU forgets its history within one message
PIRATE_WORDS = "ahoy\nmatey\naye\nsoup\ntrain\nphone\ngood\ntoday\n"  # some are common in the sample
MEASURED = "ahoy matey, the soup is good today\nPlease find the report attached.\nthe train is late again\n"


def regdial(*words, typed=""):
    """What a command prints. It runs in this process, so that torch is loaded once."""
    stdin = io.TextIOWrapper(io.BytesIO(typed.encode()), encoding="utf-8")
    with mock.patch("sys.stdin", stdin), redirect_stdout(io.StringIO()) as out:
        code = main([str(word) for word in words])
    assert code == 0, f"regdial {words} ended with {code}"
    return out.getvalue()


class StopEarly(Control):
    asked = 0

    def should_stop(self):
        self.asked += 1
        return self.asked > STOP_AT


def leave_out(folder, *more):
    for name in ("notebooks", "figures", *more):
        shutil.rmtree(Path(folder, name), ignore_errors=True)


def archive(folder):
    """Store a folder without hidden files, owners or times."""

    def neutral(entry):
        hidden = Path(entry.name).name.startswith(".")
        return None if hidden else entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(STORED / f"{folder}.tar.xz", "w:xz") as tar:
        tar.add(folder, filter=neutral)


def take_a_few_steps(store):
    """Leave a relay half finished, and return its status."""
    for _ in range(SESSIONS):  # however short, a session takes one step
        regdial("relay", "work", "--store", store, "--seconds", "0.001")
    return json.loads(regdial("relay", "status", "--store", store, "--json"))


def record_dial():
    Path("llama").mkdir()
    Path("pirate.txt").write_text(PIRATE_WORDS, encoding="utf-8")
    regdial("dial", "fit", "pirate", "--words", "pirate.txt", "--out", "llama/pirate.json")
    words = ["measure", "-", "--json", "--dial", "llama/pirate.json"]
    return {"words": words, "typed": MEASURED, "printed": regdial(*words, typed=MEASURED)}


def record_sitting():
    regdial("run", *TINY_LLAMA, "--only", "04")
    leave_out("outputs/smoke")
    regdial("relay", "pack", *TINY_LLAMA, "--out", "upload")
    with zipfile.ZipFile("upload/run.regdial") as seed:
        seed.extractall("seed")
    shutil.move("seed/store", "llama/sitting")
    return {"options": TINY_LLAMA, "status": take_a_few_steps("./llama/sitting")}


def record_llama():
    expected = {} if IS_FIRST_RELEASE else {"dial": record_dial(), "sitting": record_sitting()}
    regdial("run", *LLAMA, "--out", "llama/stopped", "--only", "04")
    leave_out("llama/stopped")
    shutil.copytree("llama/stopped", "llama/finished")
    regdial("run", *LLAMA, "--out", "llama/finished")
    leave_out("llama/finished", "checkpoints")
    regdial("relay", "start", "--store", "./llama/relay", *LLAMA, "--out", "llama/stopped")
    if not IS_FIRST_RELEASE:
        regdial("relay", "pack", "--store", "./llama/relay", "--platform", "local", "--out", "packed")
        for pattern in ("session-*.zip", "data_*.zip"):
            next(Path("llama/relay").rglob(pattern)).unlink()
    expected["status"] = take_a_few_steps("./llama/relay")
    train(Run.open(out="llama/stopped"), StopEarly())
    archive("llama")
    say = ["--json", "--model", "llama/finished/export"]
    return expected | {"sayings": [[words, regdial("say", *words, *say)] for words in SAYINGS]}


def record_dialogue():
    regdial("run", *GRU, "--out", "gru/stopped", "--only", "04")
    shutil.copytree("gru/stopped", "whole")
    regdial("train", "whole")
    shutil.copytree("whole/model", "gru/model")
    if not IS_FIRST_RELEASE:
        regdial("relay", "start", "--store", "./gru/relay", *GRU, "--out", "gru/stopped")
        take_a_few_steps("./gru/relay")
    train(Run.open(out="gru/stopped"), StopEarly())
    talks = {}
    for file, model in {"gru/own.talk": "gru/model", "gru/shipped.talk": "dialogue"}.items():
        chat = ["chat", "--model", model]
        regdial(*chat, "--seed", "1", "--state", file, typed=TYPED_BEFORE)
        replies = regdial(*chat, "--state", shutil.copy(file, "copy.talk"), typed=TYPED_AFTER)
        assert replies != regdial(*chat, "--seed", "1", typed=TYPED_AFTER), "the history must matter"
        talks[file] = {"model": model, "typed": TYPED_AFTER, "replies": replies}
    archive("gru")
    return talks


def record_rewriter():
    from helpers.rewriting import examples, track

    lines = (examples.SHIPPED_SETS / "everyday.jsonl").read_bytes().splitlines()[:40]
    Path("sets.jsonl").write_bytes(b"\n".join(lines))
    run = Run.open("rewrite-smoke", "rewriter/stopped", "sets.jsonl", overrides={"steps": STOP_AT + 2, "context": 96})
    track.prepare(run)
    shutil.copytree("rewriter/stopped", "whole rewriter")
    regdial("train", "whole rewriter")
    shutil.copytree("whole rewriter/model", "rewriter/model")
    train(run, StopEarly())
    shutil.rmtree("rewriter/stopped/checkpoints/plateau")
    archive("rewriter")


def write_base(folder):
    """A tiny Llama from elsewhere, whose tokenizer has no control tokens."""
    import tokenizers
    import transformers

    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([MEASURED], vocab_size=270, special_tokens=["</s>"], show_progress=False)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=bpe.get_vocab_size(), bos_token_id=0, eos_token_id=0, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    bpe.save(f"{folder}/tokenizer.json")


def record_tuning():
    """It begins as llama/stopped, so its annotator is that one's and need not be stored again."""
    write_base("tuning/base")
    shutil.copytree("llama/stopped", "tuning/stopped", ignore=shutil.ignore_patterns("checkpoints"))
    regdial("run", *LLAMA, "batch=4", "--base", "tuning/base", "--out", "tuning/stopped", "--only", "04")
    shutil.copytree("tuning/stopped", "whole tuning")
    regdial("train", "whole tuning")
    Path("tuning/model").mkdir()
    shutil.copy("whole tuning/model/model.safetensors", "tuning/model")
    train(Run.open(out="tuning/stopped"), StopEarly())
    leave_out("tuning/stopped", "corpus", "corpus-hinglish", "lexicon", "annotated", "annotator", "results")
    archive("tuning")


def describe_run(folder, options):
    run = Run.open(out=folder)
    done = [stage for stage in run.stages if run.done(stage)]
    about = {"options": options, "command": run.command, "done": done, "settings": dataclasses.asdict(run.settings)}
    return about if "06" in done else about | {"step": STOP_AT}


def describe_profiles():
    """Each as its differences from `quick`. A folder names its profile, and does not hold that profile's values."""
    quick = dataclasses.asdict(PROFILES["quick"])
    profiles = {}
    for name, settings in PROFILES.items():
        request = {"profile": name, "data": [], "column": "", "overrides": {}, "terms": None}
        run = Run(Path("absent"), request if IS_FIRST_RELEASE else request | {"recipe": 2})
        values = {key: value for key, value in dataclasses.asdict(settings).items() if value != quick[key]}
        keys = {stage: run.key(stage)[:12] for stage in run.stages}
        profiles[name] = {"settings": quick if name == "quick" else values, "keys": keys}
    return profiles


def write_expected(sections):
    """Write JSON with each entry of a section on its own line."""
    blocks = []
    for title, entries in sections.items():
        lines = [json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in entries.items()]
        blocks.append(f'"{title}": {{\n' + ",\n".join(lines) + "\n}")
    (STORED / "expected.json").write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


def record():
    os.environ["PYTHONPATH"] = str(CHECKOUT)
    STORED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        llama = record_llama()
        talks = record_dialogue()
        if not IS_FIRST_RELEASE:
            record_rewriter()
            record_tuning()
        options = {"llama/stopped": LLAMA, "llama/finished": LLAMA, "gru/stopped": GRU}
        runs = {folder: describe_run(folder, words) for folder, words in options.items()}
        write_expected({"runs": runs, "llama": llama, "talks": talks, "profiles": describe_profiles()})


if __name__ == "__main__":
    if RELEASE not in ("b66a563", "7de35d2"):
        raise SystemExit(f"{CHECKOUT} is no release that this script knows; put a checkout of one on PYTHONPATH.")
    record()
