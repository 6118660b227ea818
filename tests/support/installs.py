"""What a smaller install would lack."""

import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def _with_dependencies(names):
    found = set()
    waiting = list(names)
    while waiting:
        name = canonicalize_name(waiting.pop())
        if name not in found:
            found.add(name)
            for requirement in map(Requirement, metadata.requires(name) or []):
                if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
                    waiting.append(requirement.name)
    return found


def modules_outside(names):
    """The installed modules that belong neither to regdial, nor to these packages and their dependencies."""
    present = _with_dependencies(names) | {"regdial"}
    return [
        module
        for module, distributions in metadata.packages_distributions().items()
        if not present.intersection(map(canonicalize_name, distributions)) and module not in sys.stdlib_module_names
    ]
