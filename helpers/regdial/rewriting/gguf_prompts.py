"""The tuned model's prompt for a reply, as templates for llama.cpp and Ollama. They must agree with `prompts`."""

import json
from pathlib import Path

from regdial.dials.register import PRESETS
from regdial.errors import UserError
from regdial.llama.llama_cpp import Tuning
from regdial.rewriting.fluent import NUCLEUS
from regdial.rewriting.loading import base_of, find_adapter, has_all_tasks
from regdial.rewriting.prompts import ADAPTER, DEFAULT_SYSTEM, level_words
from regdial.tokens.configs import chat_template

_SYSTEM_TURN = f"<|im_start|>system\n{DEFAULT_SYSTEM}<|im_end|>\n"
_JINJA = (
    "{% if messages[0]['role'] != 'system' %}{{ SYSTEM_TURN }}{% endif %}"
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + '<|im_end|>\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{% set prefixes = PREFIXES %}"
    "{{ '<|im_start|>assistant\\n' + prefixes[register if register is defined and register in prefixes else PRESET] }}"
    "{% endif %}"
)
_OLLAMA = (
    "{{ if not .System }}SYSTEM_TURN{{ end }}"
    "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
)


def gguf_tuning(adapter: str | Path | None, preset: str) -> Tuning:
    """The model replies in `preset`, unless the chat template's variable `register` names another."""
    if not has_all_tasks(adapter) or "<|im_start|>" not in chat_template(base_of(adapter)):
        raise UserError(
            f"{adapter} cannot reply in llama.cpp; tune a base whose chat template is ChatML, as SmolLM2's."
        )
    prefixes = {name: f"{level_words(register)}:" for name, register in PRESETS.items()}
    jinja = _JINJA
    for name, value in {"SYSTEM_TURN": _SYSTEM_TURN, "PREFIXES": prefixes, "PRESET": preset}.items():
        jinja = jinja.replace(name, json.dumps(value))
    ollama = _OLLAMA.replace("SYSTEM_TURN", _SYSTEM_TURN) + prefixes[preset]
    return Tuning(find_adapter(adapter) / ADAPTER, jinja, ollama, {"temperature": 0.7, "top_p": NUCLEUS})
