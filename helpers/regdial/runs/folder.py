"""A run's folder: what it was asked for, which stages are done, and whether their inputs still hold.

Each finished stage leaves a stamp with its version, and a key over its settings and the content of what it read. A
stage whose stamp still matches is skipped, and any other is never read by a later stage. The one exception protects
training: an older version stands while the run holds weights that were trained on it.
"""

import os
import platform
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from regdial import __version__
from regdial.errors import UserError, notice
from regdial.files import content_digest, digest, files_under, read_json, write_json
from regdial.places import run_folder
from regdial.runs.request import local_inputs, make_request, stored_request
from regdial.settings import Settings, requested_settings
from regdial.settings.tracks import Stage, TrackSpec

_RECORDED_PACKAGES = ("torch", "numpy", "polars", "tokenizers", "transformers")
_SEAL = ".sealed"  # marks a folder whose stamps are taken as they are


@dataclass(frozen=True)
class Run:
    """A folder and the request stored in its `run.json`."""

    folder: Path
    request: dict[str, Any]

    @classmethod
    def draft(
        cls,
        profile: str = "",
        out: str | Path = "",
        data: str | Sequence[str] | None = None,
        column: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """The run in `out`, by default `outputs/<profile>`, checked but not yet stored: see `save`.

        What is not given stays as that folder has it.
        """
        folder = run_folder(profile, out)
        return cls(folder, make_request(folder, profile, data, column, overrides))

    @classmethod
    def open(
        cls,
        profile: str = "",
        out: str | Path = "",
        data: str | Sequence[str] | None = None,
        column: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """The `draft` of these arguments, saved."""
        return cls.draft(profile, out, data, column, overrides).save()

    def save(self) -> Self:
        """Make this the folder's request."""
        if self.request != stored_request(self.folder):
            with self.lock("series"), self.lock("training"):  # a run in progress reads the file again at each stage
                write_json(self / "run.json", self.request)
        return self

    @contextmanager
    def saved_unless_refused(self) -> Iterator[None]:
        """Save the request, and put the earlier one back if the first stage, which reads the data, refuses it."""
        first = min(self.stages)
        earlier, stamp = stored_request(self.folder), self._stamp(first)
        self.save()
        try:
            yield
        except UserError:
            if earlier and earlier != self.request and not self.done(first):
                write_json(self / "run.json", earlier)
                if stamp and all(content_digest(self / path) == was["digest"] for path, was in stamp["wrote"].items()):
                    write_json(self / f"stamps/{first}.json", stamp)
            raise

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

    def notice_edits(self, stage: str, remade: Collection[str] = ()) -> None:
        """Digest again the user's files that `stage` and those before it read, so that an edit outdates its stage.

        An edit that would outdate trained weights is refused, unless its stage is one that the user asked to have
        `remade`. Data that is all gone is no edit: the run may have been copied to another machine.
        """
        if self._is_sealed():
            return
        inputs = [one for one in local_inputs(self.request, min(self.stages)) if one.stage <= stage]
        present = [one for one in inputs if one.path.exists()]
        for one in inputs:
            if one.kind == "data" and one not in present and any(other.kind == "data" for other in present):
                raise UserError(f"{one.path} is gone from this run's data; name the files that are left with --data.")
        for one in present:
            now = content_digest(one.path)
            if now == one.entry["digest"]:
                continue
            if one.stage not in remade and self._has_current_training():
                raise UserError(
                    f"{one.path} has changed since this run trained on it; undo the change, or run "
                    f"`{self.command_for(one.stage)}` and then this command, which will train a new model."
                )
            is_saved = self.request == stored_request(self.folder)
            one.entry["digest"] = now
            if is_saved:
                write_json(self / "run.json", self.request)
            if self.has_stamp(one.stage):
                notice(f"The run's {one.kind} changed, so {self.stages[one.stage].notebook} must run again.")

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
    def track(self) -> TrackSpec:
        return self.settings.track

    @property
    def stages(self) -> Mapping[str, Stage]:
        return self.track.stages

    @cached_property
    def settings(self) -> Settings:
        return requested_settings(self.request)

    def _stamp(self, stage: str) -> dict[str, Any]:
        try:
            return read_json(self / f"stamps/{stage}.json")
        except UserError:
            return {}  # without a readable stamp the stage simply runs again

    def _written(self, path: str) -> dict[str, Any] | None:
        """The digest and size that `path` had when its stage finished."""
        return self._stamp(self.track.writer_of(path)).get("wrote", {}).get(path)

    def key(self, stage: str) -> str:
        """A digest of all that decides what `stage` writes."""
        inputs: dict[str, Any] = {path: self._written(path) for path in self.stages[stage].reads}
        settings = self.settings.of_stage(stage)
        if stage == min(self.stages):
            inputs = {"data": [entry["digest"] for entry in self.request["data"]], "column": self.column}
            settings |= self.settings.of_stage("01")
        if stage == "04":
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
            if stale := self._first_stale(self.track.writer_of(path)):
                return stale
        if self._stamp(stage).get("key") != self.key(stage):
            return stage
        if self._has_other_version(stage) and not (self._is_sealed() or self._has_current_training()):
            return stage
        return None

    def _has_other_version(self, stage: str) -> bool:
        stamp = self._stamp(stage)
        return bool(stamp) and stamp.get("version", 1) != self.stages[stage].version

    def _trained_keys(self) -> set[str]:
        """The short keys of the model, the checkpoints and the superseded training in this folder."""
        records = list(self.folder.glob("checkpoints/step_*/state.json"))
        if (self / "model").exists():
            records += [self / "results/training.json", self / "stamps/06.json"]
        keys = {folder.name for folder in self.folder.glob("superseded/*") if files_under(folder)}
        for record in records:
            with suppress(UserError, KeyError):  # a damaged record is for the training loop to report
                keys.add(read_json(record)["key"][:12])
        return keys

    def _has_current_training(self) -> bool:
        """Whether the folder holds weights, finished or not, that were trained on the request as it stands."""
        trained = self._trained_keys()
        if not trained:
            return False
        for stage in (stage for stage in self.stages if stage < "06" and self.stages[stage].writes):
            if not self.has_stamp(stage):
                return True  # it is being made again, and may well come out the same
            if self._stamp(stage).get("key") != self.key(stage):
                return False
        return self.key("06")[:12] in trained

    def kept_stages(self) -> list[str]:
        """The stages of another version that stand only because this run's weights were trained on them."""
        other = [stage for stage in self.stages if self._has_other_version(stage)]
        return other if other and not self._is_sealed() and self._has_current_training() else []

    def mention_kept_stages(self) -> None:
        if kept := self.kept_stages():
            notice(
                f"Another release prepared the text that this run has trained on, so that text is kept. To clean it "
                f"as this release does, run `{self.command_for(kept[0])}`. If the text changes, the next run trains "
                "a new model, and moves this one to superseded/."
            )

    def refuse_if_kept(self, stage: str) -> None:
        """Stop before a lost output is made again in another way, which would outdate the weights unasked."""
        if stage == min(self.stages) and stage in self.kept_stages():
            raise UserError(
                f"{self / self.stages[stage].writes[0]} is missing, and this release would make it differently; put it "
                f"back, or run `{self.command_for(stage)}` and then this command, which may train a new model."
            )

    def command_for(self, stage: str) -> str:
        """The command that makes `stage` of this run again."""
        return shlex.join(["regdial", "run", "--out", str(self.folder), "--only", stage])

    def seal(self) -> None:
        """Take the stamps as they are, whatever their versions and the user's files, until the first stage runs.

        A relay's copy of a run is sealed, since every session must work on the same text.
        """
        (self / _SEAL).touch()

    def _is_sealed(self) -> bool:
        return (self / _SEAL).exists()

    def has_stamp(self, stage: str) -> bool:
        """Whether `stage` ran to its end, on whatever inputs."""
        return bool(self._stamp(stage))

    def _size(self, path: str) -> int:
        return sum(file.stat().st_size for file in files_under(self / path))

    def _whole(self, path: str) -> bool:
        return self._size(path) == (self._written(path) or {}).get("bytes")

    def lacks(self, path: str) -> str | None:
        """The stage to run before `path` can be read, if any."""
        writer = self.track.writer_of(path)
        return self._first_stale(writer) or (None if self._whole(path) else writer)

    def done(self, stage: str) -> bool:
        """Whether `stage` has run on today's inputs and its files are still there."""
        current = stage in self.stages and not self._first_stale(stage)
        return current and all(map(self._whole, self.stages[stage].writes))

    def begin(self, stage: str) -> None:
        """Check that the inputs of `stage` are there and current. It counts as not done until `finish`."""
        if stage not in self.stages:
            cure = f"use {self.stages[min(self.stages)].notebook}, or another profile"
            raise UserError(f"notebook {stage} has no part in a {self.track.profile} run; {cure}.")
        if stage == min(self.stages):
            (self / _SEAL).unlink(missing_ok=True)
        self.notice_edits(stage, remade=[stage])
        for path in self.stages[stage].reads:
            if first := self.lacks(path):
                state = "is out of date" if (self / path).exists() else "is missing"
                raise UserError(f"{self / path} {state}; run notebook {self.stages[first].notebook} first.")
        for one in local_inputs(self.request, min(self.stages)):
            if one.stage == stage and not one.path.exists():
                raise UserError(f"{one.path} does not exist; put it back, or name the run's {one.kind} again.")
        (self / f"stamps/{stage}.json").unlink(missing_ok=True)

    def finish(self, stage: str, *also: str) -> None:
        """Stamp `stage` as done and print what it wrote, with the results and figures named in `also`."""
        wrote = {p: {"digest": content_digest(self / p), "bytes": self._size(p)} for p in self.stages[stage].writes}
        stamp = {"key": self.key(stage), "version": self.stages[stage].version, "wrote": wrote}
        write_json(self / f"stamps/{stage}.json", stamp)
        for path in (*wrote, *also):
            readers = ", ".join(later.notebook for later in self.stages.values() if path in later.reads)
            print(f"{path:<34}{self._size(path) / 1000:>12,.1f} kB   {readers and 'read by ' + readers}".rstrip())

    @property
    def command(self) -> str:
        """The command that makes this run, for results and model cards. A chat export is named after a person."""
        words = ["regdial", "run", "--profile", self.profile]
        if self.data:
            shown = dict.fromkeys(name if name.startswith("hf:") else "FILES" for name in self.data)
            words += ["--data", *(["LOGS"] if self.track.reads_conversations else shown)]
        if self.column:
            words += ["--column", self.column]
        if overrides := self._shareable(self.request["overrides"]):
            words += ["--set", *(f"{key}={value}" for key, value in overrides.items())]
        return shlex.join(words)

    def _shareable(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Without the private settings or the speaker's name, and with the user's files by name only."""
        private = {spec.name for spec in fields(Settings) if spec.metadata.get("private")}
        shown = {"terms": Path(self.settings.terms).name, "dials": ",".join(Path(name).name for name in self.dials)}
        if Path(self.base).is_absolute():
            shown["base"] = Path(self.settings.base).name
        if self.chats:
            shown["chats"] = "LOGS"
        if self.settings.speaker:
            shown["speaker"] = "NAME"
        return {key: shown.get(key, value) for key, value in settings.items() if key not in private}

    @property
    def hint(self) -> str:
        """A command to try on the finished run."""
        folder = shlex.quote(str(self.folder))
        if self.settings.chats or self.dials:  # the track's own hint may name a dial that this run lacks
            return f"regdial {'chat' if self.settings.chats else 'say'} --model {folder}"
        return self.track.hint.format(folder=folder)

    def save_result(self, name: str, result: dict[str, Any]) -> None:
        """Store `results/<name>.json`, with the command, settings and software that made it."""
        made_by = {"command": self.command, "settings": self._shareable(asdict(self.settings)), **software()}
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
