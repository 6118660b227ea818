"""Record release 0.1.0 (commit b66a563): its interface, and files that it wrote for `test_stored.py` to open.

    git worktree add ../release b66a563
    OMP_NUM_THREADS=1 PYTHONPATH=../release python tests/released/record.py [interface] [stored]

Never record from later code to make a test pass: what is recorded here is what users already have.

`interface.json` has an entry a line. A signature is spelt as in Python, with `=` after a parameter that has a default.
`stored/` has two archives, because every Llama folder repeats a 410 kB annotator; `tar -xf` opens them.

    llama.tar.xz      stopped/ (a run with a checkpoint), finished/ (the same run, with export/), relay/ (a store)
    gru.tar.xz        stopped/, model/, and a saved talk with that model and one with the shipped GRU
    expected.json     what the release read, wrote and said from them

The runs read the package's smoke sample. Executed notebooks, figures and lock files are left out.
"""

import argparse
import ast
import dataclasses
import dis
import importlib
import inspect
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir, redirect_stdout, suppress
from functools import cached_property
from pathlib import Path
from unittest import mock

from helpers.cli import main

import helpers

HERE = Path(__file__).resolve().parent
RELEASE = "b66a563"


def assigned_names(source):
    """The names that a module or a cell defines at its top level."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                names = (part for part in ast.walk(target) if isinstance(part, ast.Name))
                yield from (name.id for name in names if isinstance(name.ctx, ast.Store))


def notebook_parameters(path):
    cells = json.loads(path.read_bytes())["cells"]
    tagged = (cell for cell in cells if "parameters" in cell["metadata"].get("tags", []))
    return [name for cell in tagged for name in assigned_names("".join(cell["source"]))]


def own_classes(cls):
    """`cls` and its bases, without those of Python and of other packages."""
    return [base for base in cls.__mro__ if base.__module__.split(".")[0] == cls.__module__.split(".")[0]]


def instance_attributes(cls):
    """Declared fields, and whatever a constructor assigns."""
    for base in own_classes(cls):
        yield from inspect.get_annotations(base)
        for name in ("__init__", "__post_init__"):
            if inspect.isfunction(function := vars(base).get(name)):
                yield from (op.argval for op in dis.get_instructions(function) if op.opname == "STORE_ATTR")


def member_signature(cls, name):
    """As seen by a caller who has an instance."""
    member = getattr(cls, name)
    unbound = not isinstance(inspect.getattr_static(cls, name), staticmethod) and not inspect.ismethod(member)
    signature = inspect.signature(member)
    first, *rest = [*signature.parameters.values()] or [None]
    return signature.replace(parameters=rest) if unbound and first.kind != first.VAR_POSITIONAL else signature


def parser_of(words):
    """The parser that `regdial WORDS` reaches. No command runs."""
    stopped = mock.patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=SystemExit)
    with stopped as parse, suppress(SystemExit):
        main(words)
    parser = parse.call_args.args[0]
    for word in words:
        parser = subcommands(parser)[word]
    return parser


def subcommands(parser):
    return next((action.choices for action in parser._actions if action.nargs == argparse.PARSER), {})


def arguments(parser):
    """Each flag by its spelling and each positional by its place, with what it takes."""
    found, place = {}, 0
    for action in parser._actions:
        if action.nargs == argparse.PARSER or action.dest == "help":
            continue
        place += not action.option_strings
        facts = {"nargs": 1 if action.nargs is None else action.nargs}
        if action.required and (action.option_strings or action.nargs != "*"):
            facts["required"] = True
        if action.type in (int, float):
            facts["type"] = action.type.__name__
        if action.choices:
            facts["choices"] = list(action.choices)
        if isinstance(action, argparse._AppendAction):
            facts["repeats"] = True
        found |= dict.fromkeys(action.option_strings or [f"<{place}>"], facts)
    return found


def _spelt(signature):
    bare = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else ...)
        for one in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def _class_entries(path, cls):
    made_by_calling = not issubclass(cls, dict) and not getattr(cls, "_is_protocol", False)
    plain_error = issubclass(cls, BaseException) and not inspect.isfunction(cls.__init__)
    yield path, "class" + (_spelt(inspect.signature(cls)) if made_by_calling and not plain_error else "")
    if issubclass(cls, BaseException):
        yield f"{path}.__bases__", [f"{base.__module__}:{base.__name__}" for base in cls.__bases__]
    if issubclass(cls, tuple):
        yield f"{path}._fields", list(cls._fields)
    members = {name: "field" for name in instance_attributes(cls) if not name.startswith("_")}
    for base in own_classes(cls):
        for name in assigned_names("\n".join(map(ast.unparse, ast.parse(inspect.getsource(base)).body[0].body))):
            special = name.startswith("__") and name not in ("__init__", "__post_init__", "__repr__", "__slots__")
            if name in members or (name.startswith("_") and not special):
                continue
            member = inspect.getattr_static(cls, name)
            if isinstance(member, property | cached_property):
                members[name] = "property"
            elif isinstance(member, classmethod | staticmethod):
                members[name] = "classmethod" + _spelt(member_signature(cls, name))
            else:
                members[name] = "method" + _spelt(member_signature(cls, name)) if callable(member) else "constant"
    yield from ((f"{path}.{name}", entry) for name, entry in members.items())


def _module_entries(root):
    for file in sorted((root / "helpers").rglob("*.py")):
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        source = file.read_text(encoding="utf-8")
        yield name, "script" if file.stem == "__main__" or '__name__ == "__main__"' in source else "module"
        if file.stem == "__main__":
            continue
        module = importlib.import_module(name)
        public = [one for one in assigned_names(source) if not one.startswith("_") or one == "__version__"]
        for one in dict.fromkeys([*public, *getattr(module, "__all__", [])]):
            value = getattr(module, one)
            if inspect.isclass(value) and value.__module__.startswith("helpers"):
                yield from _class_entries(f"{name}:{one}", value)
            elif inspect.isfunction(inspect.unwrap(value)):
                yield f"{name}:{one}", "function" + _spelt(inspect.signature(value))
            else:
                yield f"{name}:{one}", "constant"


def _command_entries(words=()):
    parser, name = parser_of(list(words)), " ".join(["regdial", *words])
    yield name, "command"
    yield from ((f"{name}:{argument}", facts) for argument, facts in arguments(parser).items())
    for word in subcommands(parser):
        yield from _command_entries((*words, word))


def _write(path, sections):
    """JSON with an entry of each section on a line."""
    blocks = (
        f'"{title}": {{\n'
        + ",\n".join(json.dumps({key: value}, ensure_ascii=False)[1:-1] for key, value in dict(entries).items())
        + "\n}"
        for title, entries in sections.items()
    )
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n", encoding="utf-8")


def record_interface(root):
    notebooks = {path.stem: notebook_parameters(path) for path in sorted(root.glob("notebooks/*.ipynb"))}
    sections = {"python": _module_entries(root), "commands": _command_entries(), "notebooks": notebooks}
    _write(HERE / "interface.json", sections)


def regdial(*words, typed=""):
    """What a command prints. It runs in this process, so that torch is loaded once."""
    stdin = io.TextIOWrapper(io.BytesIO(typed.encode()), encoding="utf-8")
    with mock.patch("sys.stdin", stdin), redirect_stdout(io.StringIO()) as out:
        code = main([str(word) for word in words])
    assert code == 0, f"regdial {words} ended with {code}"
    return out.getvalue()


# fmt: off
_LLAMA = [
    "--profile", "smoke", "--set", "vocab_size=400", "width=16", "layers=1", "heads=2", "kv_heads=1", "ffn=32",
    "steps=60", "learning_rate=0.01", "seed=3", "max_repeats=2", "validate_steps=20", "checkpoint_seconds=1000",
    "device=cpu", "precision=fp32",
]
_GRU = [
    "--profile", "dialogue-smoke", "--set", "width=16", "layers=2", "steps=60", "seed=3", "dropout=false",
    "validate_steps=20", "checkpoint_seconds=1000", "device=cpu",
]
_SAYINGS = [
    ["the", "--plain", "--temperature", "0", "--max-tokens", "12"],
    ["the", "--plain", "--seed", "1", "--slang", "2", "--formal", "0", "--max-tokens", "16"],
    ["the", "--seed", "1", "--emoji", "0", "--formal", "1", "--max-tokens", "12"],
]
# fmt: on
_STOP_AT, _SESSIONS = 30, 3
_BEFORE = "hello there\ndo you like soup?\n"
_AFTER = "\n\nwhy?\n"  # empty lines first: the tiny GRU forgets its history within one message


def _stop_early(folder):
    from helpers.training.loop import Control, train
    from helpers.workspace import Run

    class Stopping(Control):
        asked = 0

        def should_stop(self):
            self.asked += 1
            return self.asked > _STOP_AT

    train(Run.open(out=folder), Stopping())


def _tidy(folder, *more):
    for name in ("notebooks", "figures", *more):
        shutil.rmtree(Path(folder, name), ignore_errors=True)


def _about_run(folder, options):
    from helpers.workspace import Run

    run = Run.open(out=folder)
    done = [stage for stage in run.stages if run.done(stage)]
    about = {"options": options, "command": run.command, "done": done, "settings": dataclasses.asdict(run.settings)}
    return about if "06" in done else about | {"step": _STOP_AT}


def _pack(folder):
    """Without hidden files, owners or times."""

    def neutral(entry):
        hidden = Path(entry.name).name.startswith(".")
        return None if hidden else entry.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(HERE / f"stored/{folder}.tar.xz", "w:xz") as archive:
        archive.add(folder, filter=neutral)


def _record_llama():
    regdial("run", *_LLAMA, "--out", "llama/stopped", "--only", "04")
    _tidy("llama/stopped")
    shutil.copytree("llama/stopped", "llama/finished")
    regdial("run", *_LLAMA, "--out", "llama/finished")
    _tidy("llama/finished", "checkpoints")
    regdial("relay", "start", "--store", "./llama/relay", *_LLAMA, "--out", "llama/stopped")
    for _ in range(_SESSIONS):  # however short, a session takes one step
        regdial("relay", "work", "--store", "./llama/relay", "--seconds", "0.001")
    _stop_early("llama/stopped")
    _pack("llama")
    return {
        "status": json.loads(regdial("relay", "status", "--store", "./llama/relay", "--json")),
        "sayings": [
            [words, regdial("say", *words, "--json", "--model", "llama/finished/export")] for words in _SAYINGS
        ],
    }


def _record_dialogue():
    regdial("run", *_GRU, "--out", "gru/stopped", "--only", "04")
    shutil.copytree("gru/stopped", "whole")
    regdial("train", "whole")
    shutil.copytree("whole/model", "gru/model")
    _stop_early("gru/stopped")
    models = {"gru/own.talk": "gru/model", "gru/shipped.talk": "dialogue"}
    talks = {}
    for file, model in models.items():
        chat = ["chat", "--model", model]
        regdial(*chat, "--seed", "1", "--state", file, typed=_BEFORE)
        replies = regdial(*chat, "--state", shutil.copy(file, "copy.talk"), typed=_AFTER)
        assert replies != regdial(*chat, "--seed", "1", typed=_AFTER), "the history must matter"
        talks[file] = {"model": model, "typed": _AFTER, "replies": replies}
    _pack("gru")
    return talks


def _record_profiles():
    """Each as its differences from `quick`. A folder names its profile, and does not hold that profile's values."""
    from helpers.config import PROFILES
    from helpers.workspace import Run

    quick = dataclasses.asdict(PROFILES["quick"])
    for name, settings in PROFILES.items():
        run = Run(Path("absent"), {"profile": name, "data": [], "column": "", "overrides": {}, "terms": None})
        values = {key: value for key, value in dataclasses.asdict(settings).items() if value != quick[key]}
        keys = {stage: run.key(stage)[:12] for stage in run.stages}
        yield name, {"settings": quick if name == "quick" else values, "keys": keys}


def record_stored(root):
    os.environ["PYTHONPATH"] = str(root)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        llama, talks = _record_llama(), _record_dialogue()
        options = {"llama/stopped": _LLAMA, "llama/finished": _LLAMA, "gru/stopped": _GRU}
        runs = {folder: _about_run(folder, words) for folder, words in options.items()}
        sections = {"runs": runs, "llama": llama, "talks": talks, "profiles": _record_profiles()}
        _write(HERE / "stored/expected.json", sections)


if __name__ == "__main__":
    checkout = Path(helpers.__file__).resolve().parents[1]
    if not subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True).startswith(RELEASE):
        raise SystemExit(f"{checkout} is not commit {RELEASE}; put a checkout of that on PYTHONPATH.")
    for part in sys.argv[1:] or ["interface", "stored"]:
        {"interface": record_interface, "stored": record_stored}[part](checkout)
