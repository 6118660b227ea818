"""What a model's folder declares in its `config.json`, so that no reader has to assume it. Reading needs no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from regdial.dials.annotator import Annotator
from regdial.dials.dial import SHIPPED_DIALS, Dial
from regdial.errors import UserError
from regdial.tokens.configs import CONTINUE, CONTRACT_KEY, REPLY, chat_template, has_dials, read_config
from regdial.tokens.tokenizer import Tokenizer


@dataclass(frozen=True)
class Contract:
    """An untouched model from elsewhere has no `dials`. `tokenizer` names a file in the folder."""

    dials: tuple[Dial, ...]
    id_bits: int
    tasks: tuple[str, ...]
    tokenizer: str = "tokenizer.json"

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A folder that declares none is of release 0.1.0 if it has control tokens, and else from elsewhere."""
        config = read_config(folder)
        try:
            if stored := config.get(CONTRACT_KEY):
                dials = tuple(map(Dial.from_stored, stored["dials"]))
                return cls(dials, stored["id_bits"], tuple(stored["tasks"]), Path(stored["tokenizer"]).name)
            dials = SHIPPED_DIALS if has_dials(folder) else ()
            id_bits = 16 if config.get("vocab_size", 0) <= 2**16 else 32
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{folder} is damaged or from a later release; fetch it again, or upgrade.") from None
        tasks = (CONTINUE, REPLY) if chat_template(folder) else (CONTINUE,)
        return cls(dials, id_bits, tasks)

    def open(self, folder: Path) -> tuple[Tokenizer, Annotator]:
        """Load the tokenizer and annotator of a model with dials, which must be the ones declared."""
        tokenizer = Tokenizer.load(folder / self.tokenizer)
        annotator = Annotator.load(folder / "annotator")
        has_all_tokens = annotator.levels.items() <= tokenizer.levels.items()
        if annotator.dials != self.dials or not has_all_tokens:
            raise UserError(f"the files in {folder} disagree about its dials; fetch the model, or write it, again.")
        return tokenizer, annotator
