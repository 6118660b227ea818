"""The settings of a run, the named profiles, and the checks behind `--set KEY=VALUE`."""

import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from regdial.errors import UserError
from regdial.settings.groups import AllGroups
from regdial.settings.tracks import TRACKS, TrackSpec

DEFAULT_BASE = "HuggingFaceTB/SmolLM2-360M-Instruct"
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TABLES = tomllib.loads(Path(__file__).with_name("profiles.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Settings(AllGroups):
    """The settings of all groups, under their flat names. The `quick` profile adds only a `scaled_rate`."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, rule = getattr(self, spec.name), spec.metadata
            if "choices" in rule and value not in rule["choices"]:
                raise UserError(f"{spec.name}={value} is not known; choose from {', '.join(rule['choices'])}.")
            if spec.type in (int, float) and not (math.isfinite(value) and rule["low"] <= value <= rule["high"]):
                most = "or more" if rule["high"] == math.inf else f"to {rule['high']}"
                raise UserError(f"{spec.name}={value} is out of range; choose {rule['low']} {most}.")
        self.track.check(self)

    @property
    def track(self) -> TrackSpec:
        """The kind of run that these settings ask for."""
        return next(track for track in TRACKS if not track.chosen_by or getattr(self, track.chosen_by))

    @property
    def step_tokens(self) -> int:
        """Tokens in one optimizer step."""
        return self.batch * self.context * (self.accumulation if "accumulation" in self.track.settings else 1)

    @property
    def scaled(self) -> bool:
        """Whether the run follows the scaled recipe, in which one rate serves every width."""
        return bool(self.scaled_rate) and self.optimizer == "muon" and "scaled_rate" in self.track.settings

    @property
    def peak_rate(self) -> float:
        return self.scaled_rate if self.scaled else self.learning_rate

    def of_stage(self, stage: str) -> dict[str, Any]:
        """The settings that change what notebook `stage` writes."""
        rules = {spec.name: spec.metadata for spec in fields(self) if spec.metadata["stage"] == stage}
        counted = (name for name, rule in rules.items() if "needs" not in rule or getattr(self, rule["needs"]))
        return {name: getattr(self, name) for name in counted}


def _values(name: str) -> dict[str, Any]:
    """A profile's own values, over those of the profiles and parts that it is `like`."""
    own = dict((_TABLES["profiles"] | _TABLES["parts"])[name])
    inherited = {key: value for parent in own.pop("like", []) for key, value in _values(parent).items()}
    return inherited | own


PROFILES = {name: Settings(**_values(name)) for name in _TABLES["profiles"]}


def _typed(key: str, value: Any) -> Any:
    """`value`, typed at a shell or in a notebook, as the type of the setting `key`."""
    kinds = {spec.name: spec.type for spec in fields(Settings)}
    if key not in kinds:
        nearest = get_close_matches(key, kinds, n=1, cutoff=0)[0]
        raise UserError(f"'{key}' is not a setting; did you mean '{nearest}'? `regdial run --help` lists them all.")
    kind, text = kinds[key], str(value).strip()
    try:
        if kind is bool:
            return _TRUTH[text.lower()]
        if kind is int and not float(text).is_integer():
            raise ValueError
        return text if kind is str else int(float(text)) if kind is int else float(text)
    except (KeyError, ValueError):
        wanted = "true or false" if kind is bool else "a whole number" if kind is int else "a number"
        raise UserError(f"{key}={value} does not fit; give {wanted}.") from None


def settings_for(profile: str, overrides: Mapping[str, Any]) -> Settings:
    """A profile's settings with `overrides` applied and checked."""
    if profile not in PROFILES:
        raise UserError(f"'{profile}' is not a profile; choose from {', '.join(PROFILES)}.")
    settings, changes = PROFILES[profile], {key: _typed(key, value) for key, value in overrides.items()}
    if changes.get("base") and not settings.base:
        capped = {key: min(most, getattr(settings, key)) for key, most in _values("tuning-at-most").items()}
        changes = _values("tuning") | capped | changes
    if "learning_rate" in changes:  # or the profile's scaled rate would silently overrule it
        changes = {"scaled_rate": 0.0} | changes
    return replace(settings, **changes)


def requested_settings(request: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Settings:
    """Those of a stored request. A run begun with release 0.1.0 has no `recipe`, and keeps that release's."""
    older = {} if "recipe" in request else {"scaled_rate": 0.0}
    return settings_for(request["profile"], older | request["overrides"] | dict(changes or {}))
