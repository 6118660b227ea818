"""A model's folder declares its dials, and the whole series follows them."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tiny

from regdial import Register, load
from regdial.cli import main
from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.dials.rulers import WordList
from regdial.errors import UserError
from regdial.files import read_json
from regdial.llama.folder import save_model
from regdial.placeholders import PLACEHOLDERS
from regdial.tokens.contract import Contract
from regdial.tokens.loader import Loader

POLITE = Dial("polite", 3, WordList(["please", "thanks", "thank you", "sorry"], [2, 6]))
FIVE = {"slang": 5, "emoji": 4, "abbrev": 4, "elong": 3, "formal": 4}
SHRUNK = {"steps": 20, "warmup_steps": 2, "validate_steps": 10, "requests": 10, "sweep_samples": 2, "grid": 2}


@pytest.fixture
def folder(tmp_path):
    Annotator.shipped().save(tmp_path / "annotator")
    save_model(tmp_path / "model", tiny.model(), tiny.tokenizer(), tmp_path / "annotator", chats=True)
    return tmp_path / "model"


def declare(folder, contract):
    config = json.loads((folder / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"regdial_contract": contract}), encoding="utf-8")


def test_a_folder_without_a_contract_has_the_five_dials_if_it_has_control_tokens(folder):
    declared = json.loads((folder / "config.json").read_bytes())["regdial_contract"]
    assert {dial["name"]: dial["levels"] for dial in declared["dials"]} == FIVE
    assert Contract.read(folder) == Contract(SHIPPED_DIALS, 16, ("continue", "reply"))
    declare(folder, None)
    assert Contract.read(folder) == Contract(SHIPPED_DIALS, 16, ("continue", "reply"))
    (folder / "tokenizer.json").write_text('{"added_tokens": []}', encoding="utf-8")
    assert Contract.read(folder).dials == ()


def test_a_folder_that_breaks_its_contract_is_refused(folder):
    declare(folder, {"dials": [POLITE.stored()], "id_bits": 16, "tasks": ["continue"], "tokenizer": "tokenizer.json"})
    with pytest.raises(UserError, match="disagree about its dials"):
        Contract.read(folder).open(folder)
    declare(folder, {"dials": 5})
    with pytest.raises(UserError, match="damaged"):
        Contract.read(folder)


def test_reading_a_contract_loads_no_torch(folder):
    code = (
        "import sys, pathlib; from regdial.tokens.contract import Contract;"
        "assert Contract.read(pathlib.Path(sys.argv[1])).dials and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)


@pytest.mark.long
def test_the_smoke_series_runs_with_other_dials(tmp_path, monkeypatch, head_start):
    dials, levels = "formal,emoji,polite.json", {"formal": 4, "emoji": 4, "polite": 3}
    head_start(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    POLITE.save("polite.json")
    changes = [f"--set={name}={value}" for name, value in (SHRUNK | {"dials": dials}).items()]
    assert main(["run", "--profile", "smoke", "--out", "run", *changes]) == 0
    (tmp_path / "polite.json").unlink()  # the model carries it
    run = tmp_path / "run"

    contract = Contract.read(run / "export")
    assert [(dial.name, dial.levels) for dial in contract.dials] == list(levels.items())
    assert (contract.id_bits, contract.tasks) == (16, ("continue",))

    writer = load(run / "export")
    tokens = [f"<|{dial}_{level}|>" for dial, count in levels.items() for level in range(count)]
    assert list(writer.tokenizer.ids)[3 : len(tokens) + 5] == ["<|/reg|>", *tokens, PLACEHOLDERS[0]]
    top = Register.of({dial: count - 1 for dial, count in levels.items()})
    prefix = "<|endoftext|><|reg|>" + "".join(f"<|{dial}_{count - 1}|>" for dial, count in levels.items()) + "<|/reg|>"
    assert writer.tokenizer.decode(writer.tokenizer.prefix(top)) == prefix
    loader = Loader(run / "shards", writer.tokenizer)
    assert np.isin(writer.tokenizer.prefix(top), loader.take("anneal", loader.windows["anneal"]).inputs).all()

    assert list(writer.annotator.measure(writer.write("", top, seed=0)).raw) == list(levels)
    evaluation = read_json(run / "results/evaluation.json")
    assert list(evaluation["sweep"]) == list(levels)
    assert list(evaluation["generation"]["rce"]) == ["all", *levels]
