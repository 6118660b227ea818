"""Install what a platform's image lacks. A notebook calls this before anything else of ours can be imported."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import invalidate_caches, metadata
from pathlib import Path

from packaging.requirements import Requirement  # comes with the kernel
from packaging.utils import canonicalize_name

from regdial.errors import UserError, notice
from regdial.extras import TRAIN_EXTRA
from regdial.places import ATTACHED

_NEVER_UPGRADED = {"torch", "huggingface-hub", "transformers", "numpy"}  # too much of an image is built on these


def _installed_versions() -> dict[str, str]:
    """By canonical name. Of two copies on the path, Python imports the first."""
    versions: dict[str, str] = {}
    for distribution in metadata.distributions():
        if distribution.name:
            versions.setdefault(canonicalize_name(distribution.name), distribution.version)
    return versions


def _is_lacking(requirement: Requirement, installed: dict[str, str]) -> bool:
    name = canonicalize_name(requirement.name)
    if name not in installed:
        return True
    return name not in _NEVER_UPGRADED and not requirement.specifier.contains(installed[name], prereleases=True)


def _for_notebooks(requirements: Sequence[str], extra: str = "") -> list[Requirement]:
    """Leave out those of any extra but `train` and `extra`."""
    return [
        requirement
        for requirement in map(Requirement, requirements)
        if not requirement.marker or any(requirement.marker.evaluate({"extra": name}) for name in (TRAIN_EXTRA, extra))
    ]


def install_missing(requirements: Sequence[str], extra: str = "") -> None:
    """Install those of `requirements` that are absent or too old. Every other package keeps its version."""
    installed = _installed_versions()
    lacking = [one for one in _for_notebooks(requirements, extra) if _is_lacking(one, installed)]
    if not lacking:
        return
    names = [canonicalize_name(requirement.name) for requirement in lacking]
    notice(f"Installing {', '.join(names)}. This may take a minute or two.")
    kept = {name: version for name, version in installed.items() if name not in names}
    _pip_install([f"{requirement.name}{requirement.specifier}" for requirement in lacking], kept)
    invalidate_caches()


def _pip_install(requirements: list[str], kept: dict[str, str]) -> None:
    """From attached wheels or the index, with the packages in `kept` held at those versions."""
    links = sorted({f"--find-links={wheel.parent}" for wheel in ATTACHED.rglob("*.whl")})
    with tempfile.TemporaryDirectory() as scratch:
        constraints = Path(scratch, "constraints.txt")
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in kept.items()), "utf-8")
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--retries=2", *links, "-c", str(constraints)]
        done = subprocess.run([*pip, *requirements], capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        notice((done.stdout + done.stderr)[-1500:])
        raise UserError(
            "pip could not install what regdial needs. If the internet is off, turn it on (on Kaggle: Settings, "
            "Internet). To work offline, attach the output of an online notebook that has run "
            f"`!pip wheel --wheel-dir wheels {shlex.join(requirements)}`."
        )


def install_requirements(extra: str = "") -> None:
    """Complete a regdial that pip installed without its dependencies, with all that a notebook needs."""
    for installed in metadata.distributions(name="regdial"):
        return install_missing(installed.requires or [], extra)
