"""The settings of a run, the named profiles, and the checks behind `--set KEY=VALUE`."""

import math
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from regdial.errors import UserError
from regdial.settings.groups import AllGroups
from regdial.settings.tracks import TRACKS, TrackSpec

DEFAULT_BASE = "HuggingFaceTB/SmolLM2-360M-Instruct"
RECIPE = 4  # stored in a new run's request; raise it with any change to a profile's values
_FIRST_REINFORCED_RECIPE = 4
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TABLES = tomllib.loads(Path(__file__).with_name("profiles.toml").read_text(encoding="utf-8"))


def _check_value(spec: Field, value: Any) -> None:
    """Refuse a value that is not among a setting's choices, or is out of its range."""
    rule = spec.metadata
    if "choices" in rule and value not in rule["choices"]:
        raise UserError(f"{spec.name}={value} is not known; choose from {', '.join(rule['choices'])}.")
    if spec.type in (int, float) and not (math.isfinite(value) and rule["low"] <= value <= rule["high"]):
        most = "or more" if rule["high"] == math.inf else f"to {rule['high']}"
        raise UserError(f"{spec.name}={value} is out of range; choose {rule['low']} {most}.")


@dataclass(frozen=True)
class Settings(AllGroups):
    """The settings of all groups, under their flat names."""

    def __post_init__(self) -> None:
        for spec in fields(self):
            _check_value(spec, getattr(self, spec.name))
        self.track.check(self)

    @property
    def track(self) -> TrackSpec:
        """The kind of run that these settings ask for."""
        return next(track for track in TRACKS if not track.chosen_by or getattr(self, track.chosen_by))

    @property
    def step_tokens(self) -> int:
        """Tokens in one optimizer step."""
        accumulation = self.accumulation if "accumulation" in self.track.settings else 1
        return self.batch * self.context * accumulation

    @property
    def last_phase_steps(self) -> int:
        """The steps of reinforcement, which only a model trained from scratch has."""
        return self.reinforce_steps if "reinforce_steps" in self.track.settings else 0

    @property
    def total_steps(self) -> int:
        """The optimizer steps of the whole run, if it spends its budget."""
        return self.steps + self.last_phase_steps

    @property
    def scaled(self) -> bool:
        """Whether the run follows the scaled recipe, in which one rate serves every width."""
        return bool(self.scaled_rate) and self.optimizer != "adamw" and "scaled_rate" in self.track.settings

    @property
    def normuon(self) -> bool:
        """Whether the run uses NorMuon. Under the plain recipe, that choice gives Muon."""
        return self.scaled and self.optimizer == "normuon"

    @property
    def peak_rate(self) -> float:
        """The learning rate of the plateau."""
        return self.scaled_rate if self.scaled else self.learning_rate

    def of_stage(self, stage: str) -> dict[str, Any]:
        """The settings that change what notebook `stage` writes."""
        values = {}
        for spec in fields(self):
            needed = spec.metadata.get("needs")
            if spec.metadata["stage"] == stage and (needed is None or getattr(self, needed)):
                values[spec.name] = getattr(self, spec.name)
        return values


def _profile_values(name: str) -> dict[str, Any]:
    """A profile's own values, over those of the profiles and parts that it is `like`."""
    tables = _TABLES["profiles"] | _TABLES["parts"]
    own = dict(tables[name])
    inherited: dict[str, Any] = {}
    for parent in own.pop("like", []):
        inherited |= _profile_values(parent)
    return inherited | own


PROFILES = {name: Settings(**_profile_values(name)) for name in _TABLES["profiles"]}


def _parse_whole_number(text: str) -> int:
    number = float(text)  # so that 1e6 is taken
    if not number.is_integer():
        raise ValueError(text)
    return int(number)


# For each type of setting: how to read it, and what to ask for if that fails.
_PARSERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    bool: (lambda text: _TRUTH[text.lower()], "true or false"),
    int: (_parse_whole_number, "a whole number"),
    float: (float, "a number"),
    str: (str, "text"),
}


def _parse_setting(key: str, value: Any) -> Any:
    """`value`, typed at a shell or in a notebook, as the type of the setting `key`."""
    kinds = {spec.name: spec.type for spec in fields(Settings)}
    if key not in kinds:
        nearest = get_close_matches(key, kinds, n=1, cutoff=0)[0]
        raise UserError(f"'{key}' is not a setting; did you mean '{nearest}'? `regdial run --help` lists them all.")
    parse, wanted = _PARSERS[kinds[key]]
    try:
        return parse(str(value).strip())
    except (KeyError, ValueError):
        raise UserError(f"{key}={value} does not fit; give {wanted}.") from None


def settings_for(profile: str, overrides: Mapping[str, Any], recipe: int = RECIPE) -> Settings:
    """A profile's settings, as they stand in `recipe`, with `overrides` applied and checked."""
    if profile not in PROFILES:
        raise UserError(f"'{profile}' is not a profile; choose from {', '.join(PROFILES)}.")
    settings = PROFILES[profile]
    changes = {key: _parse_setting(key, value) for key, value in overrides.items()}
    if recipe < _FIRST_REINFORCED_RECIPE or changes.get("base"):
        settings = replace(settings, reinforce_steps=0, **_TABLES["unreinforced"].get(profile, {}))
    if changes.get("base") and not settings.base:
        capped = {key: min(most, getattr(settings, key)) for key, most in _profile_values("tuning-at-most").items()}
        changes = _profile_values("tuning") | capped | changes
    if "learning_rate" in changes:  # or the profile's scaled rate would silently overrule it
        changes = {"scaled_rate": 0.0} | changes
    return replace(settings, **changes)


def _values_of_recipe(request: Mapping[str, Any]) -> dict[str, Any]:
    """A request stores only its profile's name. Its `recipe` says which values the profile had, where they changed."""
    recipe = request.get("recipe", 1)
    if recipe == 1:
        return {"scaled_rate": 0.0}
    if recipe == 2 and request["profile"] == "rewrite":
        base = request.get("base", {}).get("path", "HuggingFaceTB/SmolLM2-360M-Instruct")
        return {"base": base, "steps": 822, "learning_rate": 7e-3}
    return {}


def requested_settings(request: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Settings:
    """The settings of a stored request, with `changes`."""
    overrides = _values_of_recipe(request) | request["overrides"] | dict(changes or {})
    return settings_for(request["profile"], overrides, request.get("recipe", 1))
