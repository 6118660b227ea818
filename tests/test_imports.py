"""How the package is reached, each time from a new interpreter."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def python(code, cwd):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, env=env, capture_output=True, encoding="utf-8")
    assert not done.returncode, done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("imports", ["import helpers, regdial", "import regdial, helpers"])
def test_regdial_works_beside_a_users_own_helpers(tmp_path, imports):
    (tmp_path / "helpers.py").write_text("OWNER = 'mine'", encoding="utf-8")
    shown = "helpers.OWNER, regdial.measure('lol').levels.abbrev, 'torch' in sys.modules"
    assert python(f"{imports}, sys; print({shown})", tmp_path) == ["mine", "1", "False"]


def test_a_released_path_is_the_same_module_and_is_loaded_only_when_asked_for(tmp_path):
    code = """
import sys, helpers
print('numpy' in sys.modules)
import helpers.text.annotator, regdial.dials.annotator
from helpers import config
print(helpers.text.annotator is regdial.dials.annotator, config is sys.modules['regdial.run.settings'])
"""
    assert python(code, tmp_path) == ["False", "True", "True"]
