"""What the tuned model reads. Each of its three tasks ends with a register prefix, after which it writes.

    rewrite    <start>Rewrite: see u at 8<end> formal: I will see you at 8.<end>
    continue   <start>Write smile casual: the new phone is here 🎉<end>
    reply      (the base's chat template, up to the assistant's turn) text casual: ok see u there<end>

The prefix names the levels in words that the base has, so the adapter is a plain LoRA with no tokens of its own.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from regdial.dials.register import Register
from regdial.llama.chat_template import ChatTokenizer, Turn

MODEL_TYPE = "regdial-rewriter"  # in an adapter's config.json
ADAPTER = "adapter.safetensors"  # beside it
TASKS = ("rewrite", "continue", "reply")
DEFAULT_SYSTEM = "Be helpful."
LEVEL_WORDS = {
    "slang": ("", " hip", " slang", " street", " meme"),
    "emoji": ("", " icon", " smile", " hearts"),
    "abbrev": ("", " text", " SMS", " acronym"),
    "elong": ("", " stretch", " scream"),
    "formal": (" casual", " friendly", " standard", " formal"),
}


def level_words(register: Register) -> str:
    """A rate that is not set reads as 0."""
    return "".join(LEVEL_WORDS[dial][level] for dial, level in register.items() if dial in LEVEL_WORDS)


def describe_habits(habits: Mapping[str, Any]) -> str:
    """An audience's way of typing, in one line."""
    apostrophes = "apostrophes" if habits.get("apostrophes", True) else "no apostrophes"
    clauses = [f"{habits['case']} case, stops {habits['stops']}, {apostrophes}, {habits['length']}"]
    listed = {
        "greets": habits.get("greetings", ()),
        "spells": [f"{word}={spelling}" for word, spelling in habits.get("spellings", {}).items()],
        "says": habits.get("words", ()),
        "uses": habits.get("emoji", ()),
    }
    clauses += [f"{verb} {', '.join(terms)}" for verb, terms in listed.items() if terms]
    return "; ".join(clauses)


def with_system(turns: Sequence[Turn]) -> list[Turn]:
    """A chat template's own system turn is long, and tells the model that it is an assistant."""
    if turns[0]["role"] == "system":
        return list(turns)
    return [{"role": "system", "content": DEFAULT_SYSTEM}, *turns]


class Prompts:
    def __init__(self, base: Path, has_all_tasks: bool = True) -> None:
        """An adapter that has learned only to rewrite reads the text and the levels with no label and no colon."""
        self.has_all_tasks = has_all_tasks
        self.tokenizer = ChatTokenizer(base)
        self.end = self.tokenizer.end
        self.start = self.tokenizer.prefix(Register())
        # At the end mark of a text to rewrite, the model has learned to predict one of these two.
        self.grave = self.tokenizer.encode(" grave")[-1]
        self.ordinary = self.tokenizer.encode(" fine")[-1]

    def text(self, text: str) -> list[int]:
        """With a space in front, so that a first word has the ids that it would have anywhere else."""
        return self.tokenizer.encode(f" {text}")

    def prefix(self, register: Register) -> list[int]:
        return self.tokenizer.encode(level_words(register) + (":" if self.has_all_tasks else ""))

    def audience(self, habits: Mapping[str, Any]) -> list[int]:
        """What stands in place of `start`, before a text to rewrite for an audience."""
        return self.start + self.tokenizer.encode(f"Voice: {describe_habits(habits)}\n")

    def source(self, text: str) -> list[int]:
        label = self.tokenizer.encode("Rewrite:") if self.has_all_tasks else []
        return [*label, *self.text(text), self.end]

    def rewrite(self, text: str, register: Register) -> list[int]:
        return self.start + self.source(text) + self.prefix(register)

    def continuation(self) -> list[int]:
        return self.start + self.tokenizer.encode("Write")

    def conversation(self, turns: Sequence[Turn]) -> list[int]:
        return self.tokenizer.conversation(with_system(turns))
