"""A conversation as ids, under a model's own chat template. Rendering it needs neither transformers nor torch."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from regdial.errors import UserError
from regdial.llama.foreign import ForeignTokenizer
from regdial.tokens.configs import chat_template, read_config

Turn = dict[str, str]  # `role` and `content`, as chat templates and OpenAI's API have them
_UNTRAINED = "{{ bos_token }}{{ messages | map(attribute='content') | join('\n') }}"  # such a model just goes on
_BREAK = "\ufdd0"  # Unicode keeps it out of text. It splits a typed special token until the template's own are found.


class TooLong(UserError):
    """More than the model or the server takes at once."""


def _refuse(reason: str) -> NoReturn:
    raise TemplateError(reason)


def _template_variables(folder: Path) -> dict[str, Any]:
    """What a template may use besides the messages."""
    config = read_config(folder, "tokenizer_config.json")
    variables: dict[str, Any] = {"raise_exception": _refuse}
    for name in ("bos_token", "eos_token"):
        token = config.get(name) or ""
        variables[name] = token["content"] if isinstance(token, dict) else token
    return variables


def _pattern_of_any(tokens: Iterable[str]) -> re.Pattern[str]:
    """It matches the longest of `tokens`, in a group so that `split` keeps it."""
    longest_first = sorted(tokens, key=len, reverse=True)
    alternatives = "|".join(map(re.escape, longest_first)) or "(?!)"  # which matches nothing
    return re.compile(f"({alternatives})")


class ChatTokenizer(ForeignTokenizer):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.never_written = [id_ for id_ in self.ids.values() if id_ not in self.ends]
        self._special = _pattern_of_any(self.ids)
        variables = _template_variables(folder)
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            self._template = jinja.from_string(chat_template(folder) or _UNTRAINED, variables)
        except TemplateError as error:
            raise UserError(f"the chat template of {folder} cannot be read ({error}); choose another model.") from None

    @cached_property
    def word_endings(self) -> list[int]:
        """The ids that would make the word before them longer."""
        after_a = [[*self._anchor, id_] for id_ in range(self.size)]
        return [id_ for id_, piece in enumerate(self._bpe.decode_batch(after_a)) if piece[1:2].isalpha()]

    def _break_special_tokens(self, typed: str) -> str:
        return self._special.sub(lambda token: _BREAK.join(token[0]), typed)

    def conversation(self, turns: Sequence[Turn]) -> list[int]:
        """Ready for the model's reply. A typed special token stays text."""
        messages = [turn | {"content": self._break_special_tokens(turn["content"])} for turn in turns]
        try:
            rendered = self._template.render(messages=messages, add_generation_prompt=True)
        except TemplateError as error:
            raise UserError(f"this model's chat template refuses these messages ({error}); change them.") from None
        ids = []
        for piece in self._special.split(rendered):
            if piece in self.ids:
                ids.append(self.ids[piece])
            else:
                ids += self.encode(piece.replace(_BREAK, ""))
        return ids or [self.end]

    def recent(self, turns: Sequence[Turn], room: int) -> list[int]:
        """The system's turns, and as many of the latest exchanges as fit in `room` tokens with them."""

        def ids_since(start: int) -> list[int]:
            kept = [turn for at, turn in enumerate(turns) if at >= start or turn["role"] == "system"]
            return self.conversation(kept)

        def fits(start: int) -> bool:
            return len(ids_since(start)) <= room

        starts = [0, *(at for at, turn in enumerate(turns) if turn["role"] == "user")]
        earliest = bisect_left(starts, True, hi=len(starts) - 1, key=fits)  # or else the last exchange alone
        ids = ids_since(starts[earliest])
        if len(ids) > room:
            raise TooLong(f"that message takes {len(ids):,} tokens with its prompt, and {room:,} are read; shorten it.")
        return ids
