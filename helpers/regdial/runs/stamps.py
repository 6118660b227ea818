"""Which stages of a run are done, and whether their inputs still hold.

Each finished stage leaves a stamp with its version, and a key over its settings and the content of what it read. A
stage whose stamp still matches is skipped, and any other is never read by a later stage. The one exception protects
training: an older version stands while the run holds weights that were trained on it.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from regdial.errors import UserError
from regdial.files import content_digest, digest, files_under, read_json, write_json
from regdial.settings import Settings
from regdial.settings.tracks import TrackSpec

_SEAL = ".sealed"  # marks a folder whose stamps are taken as they are
_SHORT_KEY = 12  # characters of a key that name a folder in superseded/


def size_in_bytes(path: Path) -> int:
    """The size of a file, or of all the files in a folder."""
    return sum(file.stat().st_size for file in files_under(path))


@dataclass(frozen=True)
class Stamps:
    """The stamps in a run's `folder`, compared with its `request` and the `settings` that follow from it."""

    folder: Path
    request: dict[str, Any]
    settings: Settings

    @property
    def _track(self) -> TrackSpec:
        return self.settings.track

    def _file(self, stage: str) -> Path:
        return self.folder / "stamps" / f"{stage}.json"

    def read(self, stage: str) -> dict[str, Any]:
        """The stamp of `stage`. A missing or damaged one is empty, so that the stage runs again."""
        try:
            return read_json(self._file(stage))
        except UserError:
            return {}

    def exists(self, stage: str) -> bool:
        """Whether `stage` ran to its end, on whatever inputs."""
        return bool(self.read(stage))

    def write(self, stage: str) -> None:
        """Stamp `stage` as done, with the digest and size of each of its outputs."""
        spec = self._track.stages[stage]
        wrote = {}
        for path in spec.writes:
            wrote[path] = {"digest": content_digest(self.folder / path), "bytes": size_in_bytes(self.folder / path)}
        write_json(self._file(stage), {"key": self.key(stage), "version": spec.version, "wrote": wrote})

    def remove(self, stage: str) -> None:
        self._file(stage).unlink(missing_ok=True)

    def restore(self, stage: str, stamp: dict[str, Any]) -> None:
        """Put back an earlier `stamp`, if the outputs that it describes have not changed."""
        if all(content_digest(self.folder / path) == output["digest"] for path, output in stamp["wrote"].items()):
            write_json(self._file(stage), stamp)

    def _stamped_output(self, path: str) -> dict[str, Any] | None:
        """The digest and size that `path` had when its stage finished."""
        stamp = self.read(self._track.writer_of(path))
        return stamp.get("wrote", {}).get(path)

    def key(self, stage: str) -> str:
        """A digest of all that decides what `stage` writes."""
        return digest([self._key_settings(stage), self._key_inputs(stage)])

    def _key_inputs(self, stage: str) -> dict[str, Any]:
        """The first stage reads the user's data, and each later one reads the outputs of other stages."""
        if stage == self._track.first_stage:
            return {"data": [entry["digest"] for entry in self.request["data"]], "column": self.request["column"]}
        return {path: self._stamped_output(path) for path in self._track.stages[stage].reads}

    def _key_settings(self, stage: str) -> dict[str, Any]:
        """The settings of `stage`. One that names a file counts by the file's content."""
        settings = self.settings.of_stage(stage)
        if stage == self._track.first_stage:
            settings |= self.settings.of_stage("01")
        if stage == "02":
            terms = self.request["terms"]
            settings["terms"] = terms["digest"] if terms else None
        elif stage == "03" and "dials" in settings:
            settings["dials"] = [entry["digest"] for entry in self.request.get("dials", [])]
        elif stage == "04":
            settings |= {name: self.request[name]["digest"] for name in ("base", "chats") if name in self.request}
        elif stage == "05":
            settings = self.settings.of_stage("04") | self.settings.of_stage("06")
        return settings

    def _has_current_key(self, stage: str) -> bool:
        return self.read(stage).get("key") == self.key(stage)

    def _has_other_version(self, stage: str) -> bool:
        stamp = self.read(stage)
        return bool(stamp) and stamp.get("version", 1) != self._track.stages[stage].version

    def _first_stale(self, stage: str) -> str | None:
        """The earliest stage, among `stage` and those it builds on, whose stamp is missing or out of date."""
        for path in self._track.stages[stage].reads:
            if stale := self._first_stale(self._track.writer_of(path)):
                return stale
        if not self._has_current_key(stage):
            return stage
        if self._has_other_version(stage) and not (self.is_sealed() or self.has_current_training()):
            return stage
        return None

    def _is_whole(self, path: str) -> bool:
        stamped = self._stamped_output(path)
        return stamped is not None and size_in_bytes(self.folder / path) == stamped.get("bytes")

    def stage_needed_for(self, path: str) -> str | None:
        """The stage to run before `path` can be read, if any."""
        writer = self._track.writer_of(path)
        if stale := self._first_stale(writer):
            return stale
        return None if self._is_whole(path) else writer

    def is_current(self, stage: str) -> bool:
        """Whether `stage` has run on today's inputs and its files are still there."""
        if self._first_stale(stage):
            return False
        return all(self._is_whole(path) for path in self._track.stages[stage].writes)

    def _trained_keys(self) -> set[str]:
        """The short keys of the model, the checkpoints and the superseded training in this folder."""
        records = list(self.folder.glob("checkpoints/step_*/state.json"))
        if (self.folder / "model").exists():
            records += [self.folder / "results/training.json", self._file("06")]
        keys = {folder.name for folder in self.folder.glob("superseded/*") if files_under(folder)}
        for record in records:
            with suppress(UserError, KeyError):  # a damaged record is for the training loop to report
                keys.add(read_json(record)["key"][:_SHORT_KEY])
        return keys

    def has_current_training(self) -> bool:
        """Whether the folder holds weights, finished or not, that were trained on the request as it stands."""
        trained = self._trained_keys()
        if not trained:
            return False
        preparation = [stage for stage, spec in self._track.stages.items() if stage < "06" and spec.writes]
        for stage in preparation:
            if not self.exists(stage):
                return True  # it is being made again, and may well come out the same
            if not self._has_current_key(stage):
                return False
        return self.key("06")[:_SHORT_KEY] in trained

    def kept_stages(self) -> list[str]:
        """The stages of another version that stand only because this run's weights were trained on them."""
        stages = [stage for stage in self._track.stages if self._has_other_version(stage)]
        if stages and not self.is_sealed() and self.has_current_training():
            return stages
        return []

    def seal(self) -> None:
        """Take the stamps as they are, whatever their versions and the user's files, until the first stage runs.

        A relay's copy of a run is sealed, since every session must work on the same text.
        """
        (self.folder / _SEAL).touch()

    def unseal(self) -> None:
        (self.folder / _SEAL).unlink(missing_ok=True)

    def is_sealed(self) -> bool:
        return (self.folder / _SEAL).exists()
