"""`import regdial` gives the package in the folder `helpers/` beside this file.

It is loaded by its path, so it works where `import helpers` would find a module of the user's own.
"""

import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from helpers import *  # noqa: F403

_spec = spec_from_file_location("regdial", Path(__file__).with_name("helpers") / "__init__.py")
assert _spec and _spec.loader
sys.modules["regdial"] = _package = module_from_spec(_spec)
_spec.loader.exec_module(_package)

if __name__ == "__main__":
    __import__("regdial.__main__")
