"""The tuned model: the base with an adapter that answers in a register by itself, for programs that cannot rewrite.

It reads the register, in the rewriter's words, on the line that opens its turn: `assistant | text casual`.
`benchmarks/tune_replies.py` trains it.
"""

import json
from pathlib import Path

from regdial.dials.register import PRESETS, Register
from regdial.llama.llama_cpp import Tuning
from regdial.places import shipped_folder
from regdial.rewriting.fluent import NUCLEUS
from regdial.rewriting.prompts import ADAPTER, level_words

MARK = " |"  # one token, which opens a register
_JINJA = (
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{% set cues = CUES %}"
    "{{ '<|im_start|>assistant' + cues[register if register is defined and register in cues else PRESET] }}{% endif %}"
)
_OLLAMA = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant"


def cue(register: Register) -> str:
    """What stands between `assistant` and the reply. Every dial of `register` is set."""
    return f"{MARK}{level_words(register)}\n"


def adapter_file() -> Path:
    return shipped_folder() / "tuned" / ADAPTER


def tuning(preset: str) -> Tuning:
    """It replies in `preset`, unless the chat template's variable `register` names another."""
    cues = {name: cue(register) for name, register in PRESETS.items()}
    jinja = _JINJA.replace("CUES", json.dumps(cues)).replace("PRESET", json.dumps(preset))
    return Tuning(adapter_file(), jinja, _OLLAMA + cues[preset], {"temperature": 0.7, "top_p": NUCLEUS})
