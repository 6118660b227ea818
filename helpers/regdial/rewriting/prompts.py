"""What the rewriter reads and writes: a text, an end mark, a few words for the register, and the text again.

The register is named in words that the base already has, so the adapter is a plain LoRA with no tokens of its own.
"""

from regdial.dials.register import Register
from regdial.tokens.tokenizer import Tokenizer

MODEL_TYPE, ADAPTER = "regdial-rewriter", "adapter.safetensors"  # in a rewriter's config.json, and beside it

# A word for each level. Formality comes last and is never left out, so it also marks where the rewrite begins.
LEVEL_WORDS = {
    "slang": ("", " hip", " slang", " street", " meme"),
    "emoji": ("", " icon", " smile", " hearts"),
    "abbrev": ("", " text", " SMS", " acronym"),
    "elong": ("", " stretch", " scream"),
    "formal": (" casual", " friendly", " standard", " formal"),
}


def source_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    return tokenizer.prefix(Register()) + text_ids(tokenizer, text)


def level_words(register: Register) -> str:
    return "".join(by_level[getattr(register, dial)] for dial, by_level in LEVEL_WORDS.items())


def request_ids(tokenizer: Tokenizer, register: Register) -> list[int]:
    return [tokenizer.end, *tokenizer.encode(level_words(register))]


def text_ids(tokenizer: Tokenizer, text: str) -> list[int]:
    """With a space in front, so that a first word has the ids that it would have anywhere else."""
    return tokenizer.encode(f" {text}")
