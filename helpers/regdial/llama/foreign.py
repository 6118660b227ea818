"""An untouched model's own tokenizer. It has no control tokens, so a register changes nothing that the model reads."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.tokens.configs import read_config
from regdial.tokens.tokenizer import Message, Prompt, Tokenizer


def stored_tokenizer(folder: Path) -> str:
    if "model" not in read_config(folder, "tokenizer.json"):
        raise UserError(f"{folder} has no tokenizer.json; save its tokenizer with transformers, which writes one.")
    return (folder / "tokenizer.json").read_text(encoding="utf-8")


def _as_list(ids: int | list[int] | None) -> list[int]:
    if ids is None:
        return []
    return ids if isinstance(ids, list) else [ids]


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


class ForeignTokenizer(Tokenizer):
    has_dials = False

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        super().__init__(stored_tokenizer(folder))

    def _look_up(self, added: dict[str, int]) -> None:
        config = read_config(self._folder) | read_config(self._folder, "generation_config.json")
        self.ends = _as_list(config.get("eos_token_id"))
        self.end = self.ends[0] if self.ends else 0
        self.pad = self.end
        start = config.get("bos_token_id")
        self._start = self.end if start is None else start
        self.ids = added
        self.never_written = list(range(self.size, config.get("vocab_size", 0)))  # rows that no token has
        self._anchor = self.encode("a")

    def prefix(self, register: Register) -> list[int]:
        return [self._start]

    def opening(self, prompt: Prompt, register: Register) -> list[int]:
        """Encode a prompt as transformers would, except that a typed special token stays text."""
        if not isinstance(prompt, str):
            return self.chat(prompt)
        return self._bpe.encode(_replace_surrogates(prompt)).ids or [self._start]

    @cached_property
    def _theirs(self) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(self._folder)

    def chat(self, messages: Sequence[Message]) -> list[int]:
        """Encode messages under the model's own template, ready for its reply."""
        turns = []
        for text, register in messages:
            for token in self.ids:
                text = text.replace(token, f"{token[0]} {token[1:]}")
            role = "user" if register is None else "assistant"
            turns.append({"role": role, "content": _replace_surrogates(text)})
        options = {"add_generation_prompt": True, "tokenize": False, "enable_thinking": False}
        whole = self._theirs.apply_chat_template(turns, **options)
        return self._theirs(whole, add_special_tokens=False)["input_ids"]

    def readable(self, ids: Sequence[int]) -> str:
        """Decode after an anchor token, since SentencePiece would drop the space before the first word."""
        ordinary = [id_ for id_ in ids if id_ not in self.ids.values()]
        whole = super().readable([*self._anchor, *ordinary])
        return whole.removeprefix(self.decode(self._anchor))
