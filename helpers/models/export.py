"""Export a model for transformers. The folder appears only if transformers, reading it, agrees with us."""

import re
import shutil
from pathlib import Path
from typing import Any

import torch

from helpers.errors import UserError
from helpers.files import aside, write_text
from helpers.models.llama import Llama
from helpers.models.writer import Writer
from helpers.text.register import Register

TOLERANCE = 1e-4  # on any logit; fp32 sums taken in another order differ by a few 1e-6
_AWKWARD_TEXT = "Sooo good 👩🏽‍🚀  naïve\n#1, isn't it ?"

SNIPPET = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

folder = "export"  # where this card lies
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder)

prefix = "<|endoftext|><|reg|><|slang_0|><|emoji_2|><|formal_0|><|/reg|>"  # a dial left out is free
inputs = tokenizer(prefix + "the new phone", return_tensors="pt")
output = model.generate(**inputs, max_new_tokens=40)
print(tokenizer.decode(output[0], skip_special_tokens=True))
"""

_CARD = """\
---
language: en
library_name: transformers
pipeline_tag: text-generation
license: other
license_name: research-only
---

# A Llama with five register dials

A {parameters:,}-parameter model made by `{command}`. Control tokens in front of the text set its register:
`<|slang_0|>` to `<|slang_4|>`, `emoji` 0 to 3, `abbrev` 0 to 3, `elong` 0 to 2 and `formal` 0 to 3, in that order.

```python
{snippet}```

Tokenize other people's text with `split_special_tokens=True`, so that a typed control token stays text.

## Evaluation

Register Calibration Error is the mean distance between the level asked for and the level measured, by the annotator in
`annotator/`. On {requests} requests taken from held-out documents, with 95% intervals:

| Sampling | Error |
|---|---|
| Plain, as in the snippet | {rce} |
| The same texts against other documents' requests | {shuffled} |
| Steered, as by `regdial say` | {steered} |

## Data

{sources}

Training may also have read copies of these documents, rewritten by rule towards rare registers.

## Limits

For research only: the training text keeps its own licences. The model imitates a register and knows no facts. It may
repeat its training text, in which names and street addresses remain, and it may write something offensive: only
steering applies the safety list. Its context is {context:,} tokens.
"""


def model_card(
    writer: Writer, command: str, evaluation: dict[str, Any], card: dict[str, Any], credits: list[str]
) -> str:
    """From the stored evaluation and scorecard."""

    def interval(figure: dict[str, float]) -> str:
        return "{mean:.3f} ({low:.3f} to {high:.3f})".format(**figure)

    generation = evaluation["generation"]
    return _CARD.format(
        parameters=writer.model.shape.parameters,
        context=writer.model.shape.context,
        command=command,
        snippet=SNIPPET,
        requests=generation["requests"],
        rce=interval(generation["rce"]["all"]),
        shuffled=interval(generation["shuffled"]["all"]),
        steered=interval(card["held_out"]["rows"]["steered"]["rce"]["all"]),
        sources="\n".join(f"- {line}" for line in credits),
    )


def card_at(card: str, place: str) -> str:
    """`card` with a snippet that loads the model from `place`, a folder or a Hub repo."""
    return re.sub(r'(?m)^folder = ".*?"', lambda _: f'folder = "{place}"', card)


@torch.no_grad()
def logit_gaps(ours: Llama, theirs: Any) -> dict[str, Any]:
    """Compare logits on random ids over the whole context, since a wrong RoPE shows only at late positions."""
    shape = ours.shape
    ids = torch.randint(shape.vocab_size, (2, shape.context), generator=torch.Generator().manual_seed(0))
    mine, other = ours.cpu().logits(ids), theirs(ids).logits
    gaps = (mine - other).abs().amax(dim=(0, 2))
    same_choice = (mine.argmax(-1) == other.argmax(-1)).double().mean().item()
    return {"largest": gaps.max().item(), "by_position": gaps.tolist(), "argmax": same_choice, "tolerance": TOLERANCE}


def export(writer: Writer, source: Path, target: Path, card: str) -> dict[str, Any]:
    """Copy the model folder `source` to `target` with its card, behind the parity gate; returns the gate's figures."""
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    with aside(target) as scratch:
        shutil.copytree(source, scratch)
        write_text(scratch / "README.md", card)
        parity = logit_gaps(writer.model, AutoModelForCausalLM.from_pretrained(scratch))
        if not parity["largest"] <= TOLERANCE:
            raise UserError(f"transformers' logits differ from ours by {parity['largest']:.2g}; nothing was exported.")
        ids = writer.tokenizer.prefix(Register(slang=1)) + writer.tokenizer.encode(_AWKWARD_TEXT)
        if AutoTokenizer.from_pretrained(scratch)(writer.tokenizer.decode(ids))["input_ids"] != ids:
            raise UserError("transformers tokenizes text differently from us; nothing was exported.")
    return parity
