"""A run's folder: what it was asked for, the start and end of each stage, and the results that it records."""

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
from regdial.files import content_digest, read_json, write_json
from regdial.model_lookup import RELEASED_BASE, RELEASED_BASE_DIGEST
from regdial.places import run_folder
from regdial.runs.request import LocalInput, local_inputs, make_request, stored_request
from regdial.runs.stamps import Stamps, size_in_bytes
from regdial.settings import Settings, requested_settings
from regdial.settings.tracks import Stage, TrackSpec

_RECORDED_PACKAGES = ("torch", "numpy", "polars", "tokenizers", "transformers")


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
        first = self.track.first_stage
        earlier_request = stored_request(self.folder)
        earlier_stamp = self.stamps.read(first)
        self.save()
        try:
            yield
        except UserError:
            if earlier_request and earlier_request != self.request and not self.done(first):
                write_json(self / "run.json", earlier_request)
                if earlier_stamp:
                    self.stamps.restore(first, earlier_stamp)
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

    def refresh_digests(self, stage: str, remade: Collection[str] = ()) -> None:
        """Digest again the user's files that `stage` and those before it read, so that an edit outdates its stage.

        An edit that would outdate trained weights is refused, unless its stage is one that the user asked to have
        `remade`. Data that is all gone is no edit: the run may have been copied to another machine.
        """
        if self.stamps.is_sealed():
            return
        inputs = [one for one in local_inputs(self.request, self.track.first_stage) if one.stage <= stage]
        data = [one.path for one in inputs if one.kind == "data"]
        gone = [path for path in data if not path.exists()]
        if 0 < len(gone) < len(data):
            raise UserError(f"{gone[0]} is gone from this run's data; name the files that are left with --data.")
        for one in inputs:
            if one.path.exists():
                self._refresh_digest(one, remade)

    def _refresh_digest(self, one: LocalInput, remade: Collection[str]) -> None:
        current = content_digest(one.path)
        if current == one.entry["digest"]:
            return
        if one.stage not in remade and self.stamps.has_current_training():
            raise UserError(
                f"{one.path} has changed since this run trained on it; undo the change, or run "
                f"`{self.command_for(one.stage)}` and then this command, which will train a new model."
            )
        is_saved = self.request == stored_request(self.folder)
        one.entry["digest"] = current
        if is_saved:
            write_json(self / "run.json", self.request)
        if self.stamps.exists(one.stage):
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
        base = self.request.get("base", {})
        return RELEASED_BASE if base.get("digest") == RELEASED_BASE_DIGEST else base.get("path", "")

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

    @cached_property
    def stamps(self) -> Stamps:
        return Stamps(self.folder, self.request, self.settings)

    def mention_kept_stages(self) -> None:
        """Tell the user if the run stands on text that another release prepared."""
        if kept := self.stamps.kept_stages():
            notice(
                f"Another release prepared the text that this run has trained on, so that text is kept. To clean it "
                f"as this release does, run `{self.command_for(kept[0])}`. If the text changes, the next run trains "
                "a new model, and moves this one to superseded/."
            )

    def refuse_if_kept(self, stage: str) -> None:
        """Stop before a lost output is made again in another way, which would outdate the weights unasked."""
        if stage == self.track.first_stage and stage in self.stamps.kept_stages():
            raise UserError(
                f"{self / self.stages[stage].writes[0]} is missing, and this release would make it differently; put it "
                f"back, or run `{self.command_for(stage)}` and then this command, which may train a new model."
            )

    def command_for(self, stage: str) -> str:
        """The command that makes `stage` of this run again."""
        return shlex.join(["regdial", "run", "--out", str(self.folder), "--only", stage])

    def done(self, stage: str) -> bool:
        """Whether `stage` is one of this run's, has run on today's inputs, and still has its files."""
        return stage in self.stages and self.stamps.is_current(stage)

    def begin(self, stage: str) -> None:
        """Check that the inputs of `stage` are there and current. It counts as not done until `finish`."""
        first = self.track.first_stage
        if stage not in self.stages:
            cure = f"use {self.stages[first].notebook}, or another profile"
            raise UserError(f"notebook {stage} has no part in a {self.track.profile} run; {cure}.")
        if stage == first:
            self.stamps.unseal()
        self.refresh_digests(stage, remade=[stage])
        for path in self.stages[stage].reads:
            if needed := self.stamps.stage_needed_for(path):
                state = "is out of date" if (self / path).exists() else "is missing"
                raise UserError(f"{self / path} {state}; run notebook {self.stages[needed].notebook} first.")
        for one in local_inputs(self.request, first):
            if one.stage == stage and not one.path.exists():
                raise UserError(f"{one.path} does not exist; put it back, or name the run's {one.kind} again.")
        self.stamps.remove(stage)

    def finish(self, stage: str, *also: str) -> None:
        """Stamp `stage` as done and print what it wrote, with the results and figures named in `also`."""
        self.stamps.write(stage)
        for path in (*self.stages[stage].writes, *also):
            line = f"{path:<34}{size_in_bytes(self / path) / 1000:>12,.1f} kB"
            if readers := [later.notebook for later in self.stages.values() if path in later.reads]:
                line += f"   read by {', '.join(readers)}"
            print(line)

    @property
    def command(self) -> str:
        """The command that makes this run, for results and model cards. A chat export is named after a person."""
        words = ["regdial", "run", "--profile", self.profile]
        if self.data and self.track.reads_conversations:
            words += ["--data", "LOGS"]
        elif self.data:
            names = (name if name.startswith("hf:") else "FILES" for name in self.data)
            words += ["--data", *dict.fromkeys(names)]
        if self.column:
            words += ["--column", self.column]
        if overrides := self._public_settings(self.request["overrides"]):
            words += ["--set", *(f"{key}={value}" for key, value in overrides.items())]
        return shlex.join(words)

    def _public_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Leave out the private settings and the speaker's name, and give the user's files by name only."""
        private = {spec.name for spec in fields(Settings) if spec.metadata.get("private")}
        stand_ins = {"terms": Path(self.settings.terms).name, "dials": ",".join(Path(name).name for name in self.dials)}
        if Path(self.base).is_absolute():
            stand_ins["base"] = Path(self.settings.base).name
        if self.chats:
            stand_ins["chats"] = "LOGS"
        if self.settings.speaker:
            stand_ins["speaker"] = "NAME"
        return {key: stand_ins.get(key, value) for key, value in settings.items() if key not in private}

    @property
    def hint(self) -> str:
        """A command to try on the finished run."""
        folder = shlex.quote(str(self.folder))
        if self.settings.chats or self.dials:  # the track's own hint may name a dial that this run lacks
            return f"regdial {'chat' if self.settings.chats else 'say'} --model {folder}"
        return self.track.hint.format(folder=folder)

    def save_result(self, name: str, result: dict[str, Any]) -> None:
        """Store `results/<name>.json`, with the command, settings and software that made it."""
        made_by = {"command": self.command, "settings": self._public_settings(asdict(self.settings)), **software()}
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
