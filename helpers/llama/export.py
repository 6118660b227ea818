"""Export a model for transformers. The folder appears only if transformers, reading it, agrees with us."""

import re
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..dials.register import Register
from ..errors import UserError
from ..files import aside, write_text
from ..tokens.tokenizer import Message
from ..writing.writer import Writer
from .model import Llama

TOLERANCE = 1e-4  # on any logit; fp32 sums taken in another order differ by a few 1e-6
PRETRAINED_TOLERANCE = 1e-3  # a deep pretrained model has far larger activations, and so larger rounding
_GATE_POSITIONS = 1024
_COPYING = " of the plain samples repeat ten tokens in a row of the training text."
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

CHAT_SNIPPET = """\
from transformers import AutoModelForCausalLM, AutoTokenizer

folder = "export"  # where this card lies
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder)

messages = [{"role": "user", "content": "What is the capital of France?"}]
inputs = tokenizer.apply_chat_template(  # a dial left out is free
    messages, slang=2, emoji=2, formal=0, add_generation_prompt=True, return_dict=True, return_tensors="pt"
)
output = model.generate(**inputs, max_new_tokens=40)
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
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
`annotator/`. On {requests} requests taken from held-out documents, for {kind}, with
95% intervals:

| Sampling | Error |
|---|---|
| Plain | {plain} |
| The same texts against other documents' requests | {shuffled} |
| Steered, as by the `regdial` command | {steered} |
{copying}
## Data

{sources}

Training may also have read copies of these documents, rewritten by rule towards rare registers.

## Limits

For research only: the training text keeps its own licences. The model imitates a register, and is no source of facts.
It may repeat its training text, in which names and street addresses remain, and it may write something offensive: only
steering applies the safety list. Its context is {context:,} tokens.
"""


def card_of(
    writer: Writer, command: str, requests: int, errors: dict[str, Any], copying: Any, credits: list[str], kind: str
) -> str:
    """`errors` has the intervals `plain`, `shuffled` and `steered`; `copying` is one too, or None."""
    shown = {
        way: "{mean:.3f} ({low:.3f} to {high:.3f})".format(**errors[way]) for way in ("plain", "shuffled", "steered")
    }
    return _CARD.format(
        parameters=writer.model.shape.parameters,
        context=writer.model.shape.context,
        command=command,
        snippet=CHAT_SNIPPET if writer.chats else SNIPPET,
        requests=requests,
        kind=kind,
        copying=f"\n{copying['mean']:.1%}{_COPYING}\n" if copying else "",
        sources="\n".join(f"- {line}" for line in credits),
        **shown,
    )


def model_card(
    writer: Writer, command: str, evaluation: dict[str, Any], card: dict[str, Any], credits: list[str]
) -> str:
    """From the stored evaluation and scorecard."""
    generation, rows = evaluation["generation"], card["held_out"]["rows"]
    errors = {"plain": generation["rce"], "shuffled": generation["shuffled"], "steered": rows["steered"]["rce"]}
    errors = {way: by_dial["all"] for way, by_dial in errors.items()}
    return card_of(
        writer,
        command,
        generation["requests"],
        errors,
        rows["plain"]["copying"],
        credits,
        "texts from the prefix alone",
    )


def copying_share(card: str) -> float | None:
    """The share of plain samples that copied the training text, if the card states it."""
    found = re.search(rf"([\d.]+)%{re.escape(_COPYING)}", card)
    return float(found[1]) / 100 if found else None


def card_at(card: str, place: str) -> str:
    """`card` with a snippet that loads the model from `place`, a folder or a Hub repo."""
    return re.sub(r'(?m)^folder = ".*?"', lambda _: f'folder = "{place}"', card)


@torch.no_grad()
def logit_gaps(ours: Llama, theirs: Any, tolerance: float = TOLERANCE) -> dict[str, Any]:
    """Compare logits on random ids over the context, up to 1,024, since a wrong RoPE shows only at late positions."""
    size = 2, min(ours.shape.context, _GATE_POSITIONS)
    ids = torch.randint(ours.shape.vocab_size, size, generator=torch.Generator().manual_seed(0))
    device = ours.embedding.device
    mine, other = ours.cpu().logits(ids), theirs(ids).logits
    ours.to(device)
    gaps = (mine - other).abs().amax(dim=(0, 2))
    same_choice = (mine.argmax(-1) == other.argmax(-1)).double().mean().item()
    return {"largest": gaps.max().item(), "by_position": gaps.tolist(), "argmax": same_choice, "tolerance": tolerance}


def passes(gaps: list[float], tolerance: float) -> bool:
    """A pretrained model may have one position in a hundred at up to fifty times the tolerance.

    A rare token of random text lands where such a model magnifies rounding: there transformers' own two ways of
    attending disagree as well. A real fault shows at most positions, or is far larger.
    """
    limits = np.full(len(gaps), tolerance)
    limits[: len(gaps) // 100] *= 50 if tolerance >= PRETRAINED_TOLERANCE else 1
    return bool((np.sort(gaps)[::-1] <= limits).all())


def export(writer: Writer, source: Path, target: Path, card: str, tolerance: float = TOLERANCE) -> dict[str, Any]:
    """Copy the model folder `source` to `target` with its card, behind the parity gate; returns the gate's figures."""
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    with aside(target) as scratch:
        shutil.copytree(source, scratch)
        write_text(scratch / "README.md", card)
        parity = logit_gaps(writer.model, AutoModelForCausalLM.from_pretrained(scratch), tolerance)
        if not passes(parity["by_position"], tolerance):
            raise UserError(f"transformers' logits differ from ours by {parity['largest']:.2g}; nothing was exported.")
        ids = writer.tokenizer.prefix(Register(slang=1)) + writer.tokenizer.encode(_AWKWARD_TEXT)
        if (theirs := AutoTokenizer.from_pretrained(scratch))(writer.tokenizer.decode(ids))["input_ids"] != ids:
            raise UserError("transformers tokenizes text differently from us; nothing was exported.")
        if writer.chats:
            asked = [{"role": "user", "content": _AWKWARD_TEXT}]
            text = theirs.apply_chat_template(asked, add_generation_prompt=True, tokenize=False, slang=1)
            if theirs(text)["input_ids"] != writer.tokenizer.opening([Message(_AWKWARD_TEXT)], Register(slang=1)):
                raise UserError("the chat template does not give the ids that we train on; nothing was exported.")
    return parity
