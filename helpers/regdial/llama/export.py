"""Export a model for transformers. The folder appears only if transformers, reading it, agrees with us.

The logits must be within 1e-4 of ours. Pretrained bases and models over 10M parameters magnify rounding, so they are
allowed 1e-3, and 0.05 at one position in a hundred.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from regdial.dials.register import LEVELS, Register
from regdial.errors import UserError
from regdial.files import atomic_write, write_json, write_text
from regdial.llama.config import BEFORE, Parts, render_template
from regdial.llama.model import Llama
from regdial.tokens.tokenizer import Message

TOLERANCE = 1e-4  # on any logit; fp32 sums taken in another order differ by a few 1e-6
PRETRAINED_TOLERANCE = 1e-3  # a large or pretrained model has far larger activations, and so larger rounding
_SMALL = 10**7  # parameters; a sound model of 135M was 1.5e-4 away, and one of 4M 1.7e-5
_GATE_POSITIONS = 1024
_COPYING_SENTENCE = " of the plain samples repeat ten tokens in a row of the training text."
_FREE = {"licence": "license: mit", "terms": "The weights are MIT-licensed; keep the credits above with them."}
_RESEARCH_ONLY = {
    "licence": "license: other\nlicense_name: research-only",
    "terms": "For research only: the training text keeps its own licences.",
}
_AWKWARD_TEXT = "Sooo good 👩🏽‍🚀  naïve\n#1, isn't it ?"


def _render_snippet(levels: Mapping[str, int], chats: bool) -> str:
    """Return the card's example program. It sets those of a few shipped dials that the model has."""
    example = {"slang": 2 if chats else 0, "emoji": 2, "formal": 0}
    asked = [(dial, example[dial]) for dial in levels if dial in example]
    if chats:
        return render_template("reply.txt", levels="".join(f"{dial}={level}, " for dial, level in asked))
    return render_template("continue.txt", levels="".join(f"<|{dial}_{level}|>" for dial, level in asked))


CHAT_SNIPPET = _render_snippet(LEVELS, chats=True)


def render_card(
    writer: Parts,
    command: str,
    requests: int,
    errors: dict[str, Any],
    copying: Any,
    credits: list[str],
    kind: str,
    is_free: bool = False,
) -> str:
    """`errors` has the intervals `plain`, `shuffled` and `steered`; `copying` is one too, or None.

    `is_free` says that the training text's licences leave the weights free to use.
    """
    formatted = {way: "{mean:.3f} ({low:.3f} to {high:.3f})".format(**interval) for way, interval in errors.items()}
    levels = writer.annotator.levels
    return render_template(
        "card.md",
        parameters=f"{writer.model.shape.parameters:,}",
        context=f"{writer.model.shape.context:,}",
        command=command,
        dials=", ".join(f"`<|{dial}_0|>` to `<|{dial}_{count - 1}|>`" for dial, count in levels.items()),
        snippet=_render_snippet(levels, writer.chats),
        requests=requests,
        kind=kind,
        copying=f"\n{copying['mean']:.1%}{_COPYING_SENTENCE}\n" if copying else "",
        sources="\n".join(f"- {line}" for line in credits),
        **formatted,
        **(_FREE if is_free else _RESEARCH_ONLY),
    )


def model_card(
    writer: Parts,
    command: str,
    evaluation: dict[str, Any],
    card: dict[str, Any],
    credits: list[str],
    is_free: bool = False,
) -> str:
    """Return the model card for a run's stored evaluation and scorecard."""
    generation = evaluation["generation"]
    rows = card["held_out"]["rows"]
    errors = {"plain": generation["rce"], "shuffled": generation["shuffled"], "steered": rows["steered"]["rce"]}
    errors = {way: by_dial["all"] for way, by_dial in errors.items()}
    kind = "texts from the prefix alone"
    copying = rows["plain"]["copying"]
    return render_card(writer, command, generation["requests"], errors, copying, credits, kind, is_free)


@torch.no_grad()
def logit_gaps(ours: Llama, theirs: Any, tolerance: float = TOLERANCE) -> dict[str, Any]:
    """Compare logits on random ids over the context, up to 1,024, since a wrong RoPE shows only at late positions.

    The result's `tolerance` is the one to judge it by. `TOLERANCE` holds for small models only.
    """
    if tolerance == TOLERANCE and ours.shape.parameters > _SMALL:
        tolerance = PRETRAINED_TOLERANCE
    size = (2, min(ours.shape.context, _GATE_POSITIONS))
    ids = torch.randint(ours.shape.vocab_size, size, generator=torch.Generator().manual_seed(0))
    device = ours.embedding.device
    our_logits = ours.cpu().logits(ids)
    their_logits = theirs(ids).logits
    ours.to(device)
    gaps = (our_logits - their_logits).abs().amax(dim=(0, 2))
    same_choice = (our_logits.argmax(-1) == their_logits.argmax(-1)).double().mean().item()
    return {"largest": gaps.max().item(), "by_position": gaps.tolist(), "argmax": same_choice, "tolerance": tolerance}


def passes(gaps: list[float], tolerance: float) -> bool:
    """A large or pretrained model may have one position in a hundred at up to fifty times the tolerance.

    A rare token of random text lands where such a model magnifies rounding: there transformers' own two ways of
    attending disagree as well. A real fault shows at most positions, or is far larger.
    """
    limits = np.full(len(gaps), tolerance)
    if tolerance >= PRETRAINED_TOLERANCE:
        limits[: len(gaps) // 100] *= 50
    largest_first = np.sort(gaps)[::-1]
    return bool((largest_first <= limits).all())


def _check_tokenizer(writer: Parts, theirs: Any) -> None:
    """Raise unless transformers' tokenizer, and its chat template if the model chats, give our ids."""
    ours = writer.tokenizer
    levels: dict[str, Any] = {writer.annotator.names[0]: 1}
    ids = ours.prefix(Register.of(levels)) + ours.encode(_AWKWARD_TEXT)
    if theirs(ours.decode(ids))["input_ids"] != ids:
        raise UserError("transformers tokenizes text differently from us; nothing was exported.")
    if writer.chats:
        messages = [{"role": "user", "content": _AWKWARD_TEXT}]
        text = theirs.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **levels)
        if theirs(text)["input_ids"] != ours.opening([Message(_AWKWARD_TEXT)], Register.of(levels)):
            raise UserError("the chat template does not give the ids that we train on; nothing was exported.")


def export(
    writer: Parts, source: Path, target: Path, card: str, tolerance: float = TOLERANCE, copying: Any = None
) -> dict[str, Any]:
    """Copy the model folder `source` to `target` with its card, behind the parity gate; returns the gate's figures.

    `copying` is the interval that the card states, which is stored for `publish` to warn of.
    """
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    with atomic_write(target) as scratch:
        shutil.copytree(source, scratch, ignore=shutil.ignore_patterns(BEFORE))
        write_text(scratch / "README.md", card)
        write_json(scratch / "copying.json", {"share": copying["mean"] if copying else None})
        parity = logit_gaps(writer.model, AutoModelForCausalLM.from_pretrained(scratch), tolerance)
        if not passes(parity["by_position"], parity["tolerance"]):
            raise UserError(f"transformers' logits differ from ours by {parity['largest']:.2g}; nothing was exported.")
        _check_tokenizer(writer, AutoTokenizer.from_pretrained(scratch))
    return parity
