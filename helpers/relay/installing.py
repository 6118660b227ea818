"""Install what a platform's image lacks. A packed notebook calls this first, so it imports nothing of ours."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib import invalidate_caches, metadata
from pathlib import Path

from packaging.requirements import Requirement  # comes with the kernel

_KEPT = ("torch", "torch_xla", "huggingface_hub", "transformers", "numpy")  # these stay as the image has them


def _version(name: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=name)), None)


def _lacking(wanted: Requirement) -> bool:
    version, kept = _version(wanted.name), wanted.name.replace("-", "_") in _KEPT
    return version is None or not (kept or wanted.specifier.contains(version, prereleases=True))


def install_missing(requirements: Sequence[str]) -> None:
    if missing := [line for line in requirements if _lacking(Requirement(line))]:
        with tempfile.TemporaryDirectory() as scratch:
            pins = Path(scratch, "constraints.txt")
            pins.write_text("".join(f"{name}=={_version(name)}\n" for name in _KEPT if _version(name)), "utf-8")
            subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "-c", pins, *missing], check=True)
        invalidate_caches()
