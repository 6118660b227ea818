import os
import subprocess
import sys

import pytest


@pytest.fixture(scope="session")
def regdial():
    """Call the real command in a process of its own."""

    def call(*args, stdin=None, cwd=None, env=None):
        return subprocess.run(
            [sys.executable, "-m", "helpers", *map(str, args)],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            cwd=cwd,
            env=os.environ | (env or {}),
        )

    return call
