"""Model-written files in the shapes of real exports and public bug reports, each with the right result."""

import json
from collections import Counter
from pathlib import Path

import pytest

from regdial.cli import main
from regdial.reading import transcripts

INPUTS = Path(__file__).parents[1] / "inputs"
CHECKS = [json.loads(line) for line in (INPUTS / "expected.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize("case", CHECKS, ids=lambda case: f"{case['file']}-{case['check']}")
def test_a_file_that_users_bring_gives_the_right_result(case, capsys):
    file, check, expected = INPUTS / case["file"], case["check"], case["expected"]
    if check == "turns":
        assert [list(turn) for turns in transcripts.read(file, Counter()) for turn in turns] == expected
        return
    assert main(["clean" if check in ("clean", "absent") else "measure", str(file), "--json"]) == 0
    out, said = capsys.readouterr()
    rows = [json.loads(line) for line in out.split("\n") if line]
    kept = [row for row in rows if not (row.get("problem") or row.get("dropped"))]
    assert f"{file.name}: read as " in said
    if check == "absent":
        assert len(rows) == 13 and [row["text"] for row in rows if any(part in row["text"] for part in expected)] == []
    else:
        assert [row["levels"]["emoji"] if check == "emoji_levels" else row["text"] for row in kept] == expected
