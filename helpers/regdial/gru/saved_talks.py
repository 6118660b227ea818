"""The file of a saved conversation: the GRU's state as safetensors, and the rest as JSON in its metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from regdial.dials.register import Register
from regdial.errors import NewerFormat, UserError
from regdial.files import FORMAT, atomic_write
from regdial.gru.alphabet import Slots


class SavedTalk(NamedTuple):
    state: np.ndarray
    model_digest: str
    slots: Slots
    rng_state: Mapping[str, Any]
    registers: dict[str, Register]  # by speaker


def read_talk(path: str | Path, cure: str = "give a file that `save` wrote") -> SavedTalk:
    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads(file.metadata()["regdial"])
            state = file.get_tensor("state")
        if facts["format"] <= FORMAT:
            registers = {speaker: Register.of(levels) for speaker, levels in facts.get("registers", [])}
            return SavedTalk(state, facts["model"], Slots(facts["slots"]), facts["random"], registers)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a saved conversation; {cure}.") from None
    raise NewerFormat(f"{path} was written by a later release; upgrade regdial.")


def write_talk(path: str | Path, talk: SavedTalk) -> None:
    """Only an earlier saved conversation is ever overwritten."""
    if Path(path).exists():
        read_talk(path, "it is left as it is, so choose another name")
    facts = {
        "format": FORMAT,
        "model": talk.model_digest,
        "slots": list(talk.slots.held.items()),
        "random": talk.rng_state,
        "registers": [(speaker, dict(register.items())) for speaker, register in talk.registers.items()],
    }
    with atomic_write(Path(path)) as scratch:
        scratch.write_bytes(save({"state": np.ascontiguousarray(talk.state)}, {"regdial": json.dumps(facts)}))
