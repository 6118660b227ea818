"""A run's request, as `run.json` holds it: a profile, changed settings, and a path and digest for each outside file."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from regdial.errors import UserError
from regdial.files import content_digest, read_json
from regdial.model_lookup import RELEASED_BASE, RELEASED_BASE_DIGEST, is_hub_name, local_model
from regdial.places import shipped_folder
from regdial.settings import PROFILES, RECIPE, settings_for

CHAT_LISTS = ("sample", "reference", "hub")


class LocalInput(NamedTuple):
    """A file or folder of the user's. `entry` is its path and digest within the request."""

    stage: str  # the one that reads it
    kind: str  # data, terms, dials, base or chats
    entry: dict[str, str]

    @property
    def path(self) -> Path:
        return Path(self.entry["path"])


def outside_input(name: str, folder: Path) -> dict[str, str]:
    """The request's entry for a user's file or folder, by its content, or for a Hub dataset (`hf:…`), by its name."""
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
    if re.fullmatch(r"[\w-]+", name):
        return {"path": name, "digest": name}
    return outside_input(name, folder)


def _base_input(name: str, run: Path) -> dict[str, str]:
    """A local model by content; one on the Hub by name, until notebook 04 pins its revision."""
    if folder := local_model(name):
        if any(folder.resolve().is_relative_to(run.resolve() / own) for own in ("model", "export", "superseded")):
            raise UserError(f"--base {name} is the model of this very run, which tuning would replace; add --out DIR.")
        ships = folder.is_relative_to(shipped_folder()) and name in ("reference", RELEASED_BASE)
        return {"path": name if ships else str(folder.resolve()), "digest": content_digest(folder)}
    if not is_hub_name(name):
        raise UserError(f"--base {name} holds no model; give a folder with a config.json, or OWNER/NAME on the Hub.")
    return {"path": name, "digest": name}


def stored_request(folder: Path) -> dict[str, Any]:
    """The request in `folder`; empty if it can become a run's. One with other files is refused, to keep them safe."""
    if folder.is_file():
        raise UserError(f"{folder} is a file; give a folder for the run.")
    if (folder / "run.json").exists():
        return read_json(folder / "run.json")
    for entry in sorted(folder.glob("*")):
        if not entry.name.startswith((".", "__")):  # Kaggle's working folder begins with `__notebook__.ipynb`
            cure = f"choose a new or empty one, such as {folder / 'run'}"
            raise UserError(f"{folder} already holds '{entry.name}' and is not a run's folder; {cure}.")
    return {}


def _merged_overrides(request: dict[str, Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """The request's changed settings with the `named` ones over them, checked and typed."""
    earlier = dict(request["overrides"])
    if "learning_rate" in named:
        earlier.pop("scaled_rate", None)  # it would overrule the rate that is asked for now
    merged = earlier | dict(named)
    settings = settings_for(request["profile"], merged, request.get("recipe", 1))
    if settings.base == PROFILES[request["profile"]].base:
        merged.pop("base", None)
    return {key: getattr(settings, key) for key in merged}


def _locate_files(request: dict[str, Any], keys: Collection[str], folder: Path) -> None:
    """Record the path and digest of what the settings in `keys` name. A relative path is read from here, once."""
    settings = settings_for(request["profile"], request["overrides"], request.get("recipe", 1))
    for key in {"dials", "base", "chats"}.intersection(keys):
        request.pop(key, None)
    if "terms" in keys:
        request["terms"] = outside_input(settings.terms, folder) if settings.terms else None
    dials = [name.strip() for name in settings.dials.split(",") if name.strip()]
    if "dials" in keys and dials:
        request["dials"] = [_dial_input(name, folder) for name in dials]
    if "base" in keys and settings.base:
        request["base"] = _base_input(settings.base, folder)
    if "chats" in keys and settings.chats not in ("", *CHAT_LISTS):
        request["chats"] = outside_input(settings.chats, folder)


def make_request(
    folder: Path,
    profile: str,
    data: str | Sequence[str] | None,
    column: str | None,
    overrides: Mapping[str, Any] | None,
) -> dict[str, Any]:
    """The folder's request with these changes, checked. What they do not name stays. Nothing is written."""
    stored = stored_request(folder)
    named = overrides or {}
    request = {"profile": "quick", "data": [], "column": "", "overrides": {}, "terms": None, **stored}
    if not stored:
        request["recipe"] = RECIPE
    request["profile"] = profile or request["profile"]
    if request["profile"] == "rewrite" and stored.get("profile") != "rewrite":
        request["recipe"] = max(request.get("recipe", 1), 3)
    if data is not None:
        names = [data] if isinstance(data, str) else data
        request["data"] = [outside_input(str(name), folder) for name in names]
    elif request["data"] and "sources" in named and named["sources"] != request["overrides"].get("sources"):
        raise UserError(f"{folder} reads your own data, and no source list; give another --out for that list.")
    if column is not None:
        request["column"] = column
    request["overrides"] = _merged_overrides(request, named)
    changed = set(named)
    if request["profile"] != stored.get("profile"):
        changed |= {"base", "chats"} - request["overrides"].keys()  # the profile brings its own
    _locate_files(request, changed, folder)
    return request


def local_inputs(request: dict[str, Any], first_stage: str) -> list[LocalInput]:
    """The user's own files and folders, in the order of the stages that read them."""
    groups = (
        (first_stage, "data", request["data"]),
        ("02", "terms", [request["terms"]]),
        ("03", "dials", request.get("dials", [])),
        ("04", "base", [request.get("base")]),
        ("04", "chats", [request.get("chats")]),
    )
    inputs = [LocalInput(stage, kind, entry) for stage, kind, entries in groups for entry in entries if entry]
    inputs = [one for one in inputs if one.entry["digest"] != RELEASED_BASE_DIGEST]  # that one is read from the package
    return [one for one in inputs if one.path.is_absolute()]  # the others are names, on the Hub or in the package
