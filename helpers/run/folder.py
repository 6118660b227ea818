"""A run's folder: what it was asked for, which stages are done, and whether their inputs still hold.

Each finished stage leaves a stamp with a key over its settings and the content of what it read. A stage whose key
still matches is skipped, and one whose key has changed is never read by a later stage.
"""

from __future__ import annotations

import os
import platform
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import UserError
from ..files import content_digest, digest, files_under, read_json, write_json
from .settings import PROFILES, Settings, settings_for

_PACKAGE = Path(__file__).parents[1]
_RECORDED_PACKAGES = ("torch", "numpy", "polars", "tokenizers", "transformers")


@dataclass(frozen=True)
class Stage:
    """One notebook of the main series, with the paths in the run's folder that it reads and writes."""

    notebook: str
    reads: tuple[str, ...]
    writes: tuple[str, ...]


STAGES = {
    "01": Stage("01_corpus", (), ("corpus", "corpus-hinglish")),
    "02": Stage("02_lexicon", ("corpus",), ("lexicon",)),
    "03": Stage("03_annotation", ("corpus", "lexicon"), ("annotator", "annotated")),
    "04": Stage("04_tokenization", ("annotated", "annotator"), ("tokenizer.json", "shards", "held_out.parquet")),
    "05": Stage("05_model_checks", (), ()),
    "06": Stage("06_training_session", ("annotator", "tokenizer.json", "shards"), ("model",)),
    "07": Stage("07_evaluation", ("model", "held_out.parquet"), ("results/evaluation.json", "results/scorecard.json")),
    "08": Stage("08_export", ("model", "results/evaluation.json", "results/scorecard.json"), ("export",)),
    "09": Stage("09_dials", ("model",), ()),
}
# A dialogue run has the two stages that the loop and the relay know, and one notebook does both.
DIALOGUE_STAGES = {"04": Stage("12_dialogue", (), ("shards",)), "06": Stage("12_dialogue", ("shards",), ("model",))}
# Each of these prepares what it needs, and no other notebook reads its output.
STANDALONE = {"10": "10_relay", "11": "11_pretrained", "12": "12_dialogue", "13": "13_vulkan", "14": "14_speed"}
CHAT_LISTS = ("sample", "reference", "hub")
WRITER_OF = {path: number for number, stage in STAGES.items() for path in stage.writes}
_REPLACED = (*(path for path in WRITER_OF if "/" not in path), "checkpoints", "helpers")  # the last marks a checkout


def notebook_path(name: str) -> Path:
    """Where the notebook `name` lies: inside an installed package, or beside a checkout's."""
    home = _PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent
    return home / "notebooks" / f"{name}.ipynb"


def shipped_folder() -> Path:
    """What holds the shipped `model/`: inside an installed package, or a checkout's `outputs/reference`."""
    return _PACKAGE / "reference" if (_PACKAGE / "reference").is_dir() else _PACKAGE.parent / "outputs/reference"


def local_model(name: str | Path) -> Path | None:
    """The model folder in `name`, which may be a run's. `reference` and `dialogue` are the two that ship."""
    shipped = {"reference": [shipped_folder() / "model"], "dialogue": [shipped_folder() / "dialogue"]}
    places = [Path(os.path.expanduser(name), part) for part in (".", "model")] + shipped.get(name, [])  # type: ignore[arg-type]
    return next((folder for folder in places if (folder / "config.json").is_file()), None)


def is_hub_name(name: str | Path) -> bool:
    """OWNER/NAME, unless OWNER is a folder here: then it is more likely a mistyped path."""
    found = isinstance(name, str) and re.fullmatch(r"(\w[\w.-]*)/\w[\w.-]*", name, re.ASCII)
    return bool(found and not Path(found[1]).is_dir())


def outputs_folder() -> Path:
    """`outputs/` here, or beside `notebooks/` for a kernel that JupyterLab started in there."""
    return Path("../outputs" if Path.cwd().name == "notebooks" else "outputs")


def run_folder(profile: str, out: str | Path) -> Path:
    name = "reference-run" if profile == "reference" else profile or "quick"  # outputs/reference is what ships
    return Path(os.path.expanduser(out)) if out else outputs_folder() / name


def _outside_input(name: str, folder: Path) -> dict[str, str]:
    """A user's file or folder by content; a Hub dataset (`hf:owner/name`) by name."""
    if name.startswith("hf:"):
        return {"path": name, "digest": name}
    path = Path(os.path.expanduser(name))
    if not path.exists():
        raise UserError(f"{name} does not exist; check the path.")
    if folder.resolve().is_relative_to(path.resolve()):
        raise UserError(f"{name} holds the run's own folder, {folder}; name the files, or put --out elsewhere.")
    return {"path": str(path.resolve()), "digest": content_digest(path)}


def _dial_input(name: str, folder: Path) -> dict[str, str]:
    """A shipped dial by its name, which is one word; a dial file by content."""
    return {"path": name, "digest": name} if re.fullmatch(r"[\w-]+", name) else _outside_input(name, folder)


def _base_input(name: str, run: Path) -> dict[str, str]:
    """A local model by content; one on the Hub by name, until notebook 04 pins its revision."""
    if folder := local_model(name):
        if any(folder.resolve().is_relative_to(run.resolve() / own) for own in ("model", "export", "superseded")):
            raise UserError(f"--base {name} is the model of this very run, which tuning would replace; add --out DIR.")
        ships = folder.is_relative_to(shipped_folder()) and name == "reference"
        return {"path": name if ships else str(folder.resolve()), "digest": content_digest(folder)}
    if not is_hub_name(name):
        raise UserError(f"--base {name} holds no model; give a folder with a config.json, or OWNER/NAME on the Hub.")
    return {"path": name, "digest": name}


@dataclass(frozen=True)
class Run:
    """A folder and the request stored in its `run.json`."""

    folder: Path
    request: dict[str, Any]

    @classmethod
    def open(
        cls,
        profile: str = "",
        out: str | Path = "",
        data: str | Sequence[str] | None = None,
        column: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Run:
        """The run in `out`, by default `outputs/<profile>`. What is not given stays as that folder has it."""
        folder = run_folder(profile, out)
        if folder.is_file():
            raise UserError(f"{folder} is a file; give a folder for the run.")
        stored = read_json(folder / "run.json") if (folder / "run.json").exists() else {}
        request = {"profile": "quick", "data": [], "column": "", "overrides": {}, "terms": None, **stored}
        request["profile"] = profile or request["profile"]
        if data is not None:
            request["data"] = [
                _outside_input(str(name), folder) for name in ([data] if isinstance(data, str) else data)
            ]
        if column is not None:
            request["column"] = column
        if overrides is not None and "base" not in overrides and request["overrides"].get("base"):
            overrides = {**overrides, "base": request["base"]["path"]}  # it is an option of its own, so it stays
        settings = settings_for(request["profile"], request["overrides"] if overrides is None else overrides)
        if overrides is not None:
            own_base = settings.base != PROFILES[request["profile"]].base
            request["overrides"] = {key: getattr(settings, key) for key in overrides if key != "base" or own_base}
            request["terms"] = _outside_input(settings.terms, folder) if settings.terms else None
            request.pop("dials", None)
            if names := [name.strip() for name in settings.dials.split(",") if name.strip()]:
                request["dials"] = [_dial_input(name, folder) for name in names]
        for key, value in {"base": settings.base, "chats": settings.chats * (settings.chats not in CHAT_LISTS)}.items():
            if not value:
                request.pop(key, None)
            elif overrides is not None or key not in request or profile not in ("", stored.get("profile")):
                request[key] = _base_input(value, folder) if key == "base" else _outside_input(value, folder)
        if not stored and (taken := [name for name in _REPLACED if (folder / name).exists()]):
            raise UserError(f"{folder} already holds '{taken[0]}' and is not a run's folder; choose another --out.")
        run = cls(folder, request)
        if request != stored:
            with run.lock("series"), run.lock("training"):  # a run in progress reads this file again at each stage
                write_json(folder / "run.json", request)
        return run

    @contextmanager
    def lock(self, work: str, seconds: float = 2) -> Iterator[None]:
        """Keep other processes from doing the same `work` in this folder. A killed holder frees it."""
        from filelock import FileLock, Timeout

        try:
            held = FileLock(self / f".{work}.lock").acquire(timeout=seconds)
        except Timeout:
            raise UserError(f"another run is using {self.folder}; wait for it or choose another --out.") from None
        with held:
            yield

    def notice_edits(self, stage: str) -> None:
        """Digest again the user's files that `stage` is about to read."""
        data = self.request["data"]
        read = {"01": data, "02": [self.request["terms"]], "04": data if self.settings.dialogue else [self.chats]}
        read["03"] = [entry for entry in self.request.get("dials", []) if Path(entry["path"]).is_absolute()]
        for entry in read.get(stage, []):
            if entry and entry != (now := _outside_input(entry["path"], self.folder)):
                entry.update(now)
                write_json(self / "run.json", self.request)

    def __truediv__(self, path: str) -> Path:
        return self.folder / path

    @property
    def profile(self) -> str:
        return self.request["profile"]

    @property
    def data(self) -> list[str]:
        """The user's files, folders and Hub datasets; empty for the profile's own source list."""
        return [entry["path"] for entry in self.request["data"]]

    @property
    def column(self) -> str:
        return self.request["column"]

    @property
    def terms(self) -> Path | None:
        """The user's file of lexicon terms."""
        return Path(self.request["terms"]["path"]) if self.request["terms"] else None

    @property
    def dials(self) -> list[str]:
        """Names of shipped dials and absolute paths of dial files; empty for the five."""
        return [entry["path"] for entry in self.request.get("dials", [])]

    @property
    def base(self) -> str:
        """The pretrained model's folder or Hub name; empty for a run from scratch."""
        return self.request.get("base", {}).get("path", "")

    @property
    def chats(self) -> dict[str, str] | None:
        """The path and digest of the user's own conversations to learn replies from."""
        return self.request.get("chats")

    @property
    def stages(self) -> dict[str, Stage]:
        return DIALOGUE_STAGES if self.settings.dialogue else STAGES

    @cached_property
    def settings(self) -> Settings:
        return settings_for(self.profile, self.request["overrides"])

    def _stamp(self, stage: str) -> dict[str, Any]:
        try:
            return read_json(self / f"stamps/{stage}.json")
        except UserError:
            return {}  # without a readable stamp the stage simply runs again

    def key(self, stage: str) -> str:
        """A digest of all that decides what `stage` writes."""
        inputs = {path: self._stamp(WRITER_OF[path]).get("wrote", {}).get(path) for path in self.stages[stage].reads}
        settings = self.settings.of_stage(stage)
        if stage == min(self.stages):
            inputs = {"data": [entry["digest"] for entry in self.request["data"]], "column": self.column}
            if self.settings.dialogue:
                settings |= self.settings.of_stage("01")
        elif stage == "04":
            settings |= {key: self.request[key]["digest"] for key in ("base", "chats") if key in self.request}
        elif stage == "02":
            settings["terms"] = (self.request["terms"] or {}).get("digest")
        elif stage == "03" and "dials" in settings:
            settings["dials"] = [entry["digest"] for entry in self.request.get("dials", [])]
        elif stage == "05":
            settings = self.settings.of_stage("04") | self.settings.of_stage("06")
        return digest([settings, inputs])

    def _first_stale(self, stage: str) -> str | None:
        """The earliest stage, among `stage` and those it builds on, whose stamp is missing or out of date."""
        for path in self.stages[stage].reads:
            if stale := self._first_stale(WRITER_OF[path]):
                return stale
        return None if self._stamp(stage).get("key") == self.key(stage) else stage

    def _size(self, path: str) -> int:
        return sum(file.stat().st_size for file in files_under(self / path))

    def _whole(self, path: str) -> bool:
        return self._size(path) == self._stamp(WRITER_OF[path]).get("wrote", {}).get(path, {}).get("bytes")

    def lacks(self, path: str) -> str | None:
        """The stage to run before `path` can be read, if any."""
        return self._first_stale(WRITER_OF[path]) or (None if self._whole(path) else WRITER_OF[path])

    def done(self, stage: str) -> bool:
        """Whether `stage` has run on today's inputs and its files are still there."""
        return (
            stage in self.stages and not self._first_stale(stage) and all(map(self._whole, self.stages[stage].writes))
        )

    def begin(self, stage: str) -> None:
        """Check that the inputs of `stage` are there and current. It counts as not done until `finish`."""
        if stage not in self.stages:
            raise UserError(f"notebook {stage} has no part in a dialogue run; use 12_dialogue, or another profile.")
        for path in self.stages[stage].reads:
            if first := self.lacks(path):
                state = "is out of date" if (self / path).exists() else "is missing"
                raise UserError(f"{self / path} {state}; run notebook {self.stages[first].notebook} first.")
        self.notice_edits(stage)
        (self / f"stamps/{stage}.json").unlink(missing_ok=True)

    def finish(self, stage: str, *also: str) -> None:
        """Stamp `stage` as done and print what it wrote, with the results and figures named in `also`."""
        wrote = {p: {"digest": content_digest(self / p), "bytes": self._size(p)} for p in self.stages[stage].writes}
        write_json(self / f"stamps/{stage}.json", {"key": self.key(stage), "wrote": wrote})
        for path in (*wrote, *also):
            readers = ", ".join(later.notebook for later in self.stages.values() if path in later.reads)
            print(f"{path:<34}{self._size(path) / 1000:>12,.1f} kB   {readers and 'read by ' + readers}".rstrip())

    @property
    def command(self) -> str:
        """The command that makes this run, with the user's files by name only."""
        words = ["regdial", "run", "--profile", self.profile]
        if self.data:  # a chat export is named after a person
            shown = (name if name.startswith("hf:") else Path(name).name for name in self.data)
            words += ["--data", *(["LOGS"] if self.settings.dialogue else shown)]
        if self.column:
            words += ["--column", self.column]
        if overrides := self.request["overrides"]:
            words += ["--set", *(f"{key}={value}" for key, value in self._without_paths(overrides).items())]
        return shlex.join(words)

    def _without_paths(self, settings: dict[str, Any]) -> dict[str, Any]:
        local = {"terms"} | ({"base"} if Path(self.base).is_absolute() else set())
        settings = settings | ({"chats": "LOGS"} if self.chats and "chats" in settings else {})
        if "dials" in settings:
            settings["dials"] = ",".join(Path(name).name for name in self.dials)
        return {key: Path(value).name if key in local else value for key, value in settings.items()}

    def save_result(self, name: str, result: dict[str, Any]) -> None:
        """Store `results/<name>.json`, with the command, settings and software that made it."""
        made_by = {"command": self.command, "settings": self._without_paths(asdict(self.settings)), **software()}
        write_json(self / f"results/{name}.json", {**result, "made_by": made_by})

    def result(self, name: str) -> dict[str, Any]:
        return read_json(self / f"results/{name}.json")


def software() -> dict[str, Any]:
    """The package versions and the machine, for the record of a result."""
    versions = {"regdial": __version__, "python": platform.python_version()}
    for name in _RECORDED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return {"versions": versions, "machine": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"}
