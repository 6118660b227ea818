"""How the package is reached, each time from a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(code, cwd):
    env = os.environ | {"PYTHONPATH": str(ROOT / "helpers")}
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert not done.returncode, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("imports", ["import helpers, regdial", "import regdial, helpers"])
def test_regdial_works_beside_a_users_own_helpers(tmp_path, imports):
    (tmp_path / "helpers.py").write_text("OWNER = 'mine'", encoding="utf-8")
    shown = "helpers.OWNER, regdial.measure('lol').levels.abbrev, 'torch' in sys.modules"
    assert python(f"{imports}, sys; print({shown})", tmp_path) == ["mine", "1", "False"]
