"""Other names for our modules: `helpers.X` is `regdial.X`, and a released path leads to where `moved.toml` says.

An alias is the very same module, and nothing is imported until it is asked for.
"""

import sys
import tomllib
from collections.abc import Sequence
from functools import cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_DISSOLVED = ("text", "models")  # released packages, whose modules went several ways


@cache
def _table() -> dict[str, dict[str, str]]:
    return tomllib.loads(Path(__file__).with_name("moved.toml").read_text(encoding="utf-8"))


def _moved_name(module: str, name: str) -> Any:
    if f"{module}.{name}" in _table()["modules"]:
        return import_module(f"regdial.{module}.{name}")
    if (home := _table()["names"].get(f"{module}:{name}")) is None:
        raise AttributeError(f"module 'regdial.{module}' has no attribute '{name}'")
    new_module, _, new_name = home.partition(":")
    return getattr(import_module(f"regdial.{new_module}"), new_name)


class _Alias(SourceFileLoader):
    """Stands for the module named in `path`."""

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[self.name] = import_module(self.path)

    def get_code(self, fullname: str | None = None) -> CodeType:  # what `python -m` runs
        return compile(f"import runpy; runpy.run_module({self.path!r}, None, '__main__', True)", self.path, "exec")


class _Forwarding(SourceFileLoader):
    """Loads a module that also answers for the names that have left it."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(_moved_name, self.name.removeprefix("regdial."))
        if self.path:
            super().exec_module(module)


class Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        root, _, inner = name.partition(".")
        if not inner or sys.modules.get(root) is not sys.modules["regdial"]:
            return None
        if moved := _table()["modules"].get(inner):
            return ModuleSpec(name, _Alias(name, f"regdial.{moved}"))
        if inner in _DISSOLVED:
            return ModuleSpec(name, _Forwarding(f"regdial.{inner}", ""), is_package=True)
        spec = PathFinder.find_spec(name, path)
        if spec and root != "regdial":
            return ModuleSpec(name, _Alias(name, f"regdial.{inner}"), is_package=bool(spec.submodule_search_locations))
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Forwarding(name, spec.loader.path)
        return spec
