"""Talking with the GRU, and scoring text under it, on either back end. torch is loaded only if it is the back end."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..errors import NewerFormat, UserError
from ..files import FORMAT, aside, sha256
from . import alphabet, preparation
from .alphabet import BOS, EOS, FIRST_SPEAKER, PAD, UNK, Slots, Turn, log_chances
from .folder import GruShape, Weights, load_gru
from .vulkan.device import shared_device
from .vulkan.inference import VulkanLanes
from .vulkan.window import Network

TEMPERATURE, TOP_P, REPLY_CHARS = 0.7, 0.9, 400
PARITY_LOSS = 0.005  # nats: a cheaper arithmetic is accepted only this close to fp32
_LANES, _WINDOW = 64, 128  # conversations read at once, and how far at a time
_PROBE = [
    Turn("a", "Hi! How was your weekend? I finally saw that film everyone keeps talking about."),
    Turn("b", "It was good, thanks. We drove to the coast, but it rained, so we played cards until 2 am."),
]


class Lanes(Protocol):
    """What a back end offers: see `model.TorchLanes`."""

    def read(self, ids: np.ndarray) -> np.ndarray: ...
    def get_state(self) -> np.ndarray: ...
    def set_state(self, state: np.ndarray) -> None: ...


def _dice(seed: int | None) -> np.random.Generator:
    """Any whole number is a seed, also a negative one or one of NumPy's."""
    return np.random.default_rng(None if seed is None else int(seed) % 2**64)


def _windows(rows: Sequence[Sequence[int] | np.ndarray]) -> Iterator[np.ndarray]:
    """`rows` side by side, filled up with PAD, a window at a time."""
    for at in range(0, max(map(len, rows)), _WINDOW):
        parts = [row[at : at + _WINDOW] for row in rows]
        width = max(map(len, parts))
        yield np.array([[*part, *[PAD] * (width - len(part))] for part in parts], np.int64)


def _heard(turns: Sequence[Turn], slots: Slots) -> list[int]:
    """The ids of `turns`, cleaned as the training text was."""
    if (longest := max((len(turn.text) for turn in turns), default=0)) > preparation.LONGEST_TURN:
        raise UserError(f"a turn has {longest:,} characters; keep each under {preparation.LONGEST_TURN:,}.")
    (turns,) = preparation.tidy([list(turns)], Counter())
    return [id_ for speaker, text in turns for id_ in slots.open_turn(speaker) + alphabet.ids_of(text)]


def _fill(
    lanes: Lanes, openings: Sequence[list[int]], random: np.random.Generator, heat: float, most: int
) -> list[str]:
    """Read each lane's opening, then write until the model hands the turn on. That marker is left for the caller."""
    if not (0 <= heat < np.inf and most >= 1):
        raise UserError(f"temperature={heat} or max_chars={most} is out of range; choose 0 or more, and 1 or more.")
    logits = np.zeros((len(openings), len(alphabet.SYMBOLS)))
    for window in _windows(openings):
        counts, read = (window != PAD).sum(1), lanes.read(window)
        logits[counts > 0] = read[counts > 0, counts[counts > 0] - 1]
    written, going = np.zeros((len(openings), most), np.uint8), np.ones(len(openings), bool)
    for place in range(most):
        logits[:, [PAD, BOS, UNK] if place else [PAD, BOS, UNK, EOS, *range(FIRST_SPEAKER, logits.shape[1])]] = -np.inf
        chances = np.exp(log_chances((logits - logits.max(-1, keepdims=True)) / max(heat, 1e-6)))
        order = np.argsort(-chances, kind="stable")
        totals = np.take_along_axis(chances, order, 1).cumsum(1)
        kept = totals[np.arange(len(totals)), (totals < TOP_P).sum(1)]  # the symbol that crosses TOP_P stays
        ids = order[np.arange(len(order)), (totals < (random.random(len(order)) * kept)[:, None]).sum(1)]
        going &= (ids != EOS) & (ids < FIRST_SPEAKER)
        if not going.any():
            break
        written[going, place] = ids[going]
        logits = lanes.read(written[:, place : place + 1])[:, 0].astype(np.float64)
    return [alphabet.spell(row[row != PAD]).strip() for row in written]


@dataclass(frozen=True, repr=False)
class Talker:
    """A trained GRU. `lanes(n)` makes room for `n` conversations; `digest` ties a saved state to these weights."""

    shape: GruShape
    lanes: Callable[[int], Lanes]
    digest: str = ""

    @classmethod
    def of(
        cls, shape: GruShape, weights: Weights, backend: str = "torch", half: bool = False, digest: str = ""
    ) -> Self:
        if backend == "vulkan":
            return cls(shape, open_lanes(shape, weights, half), digest)
        if backend != "torch" or half:
            raise UserError(f"there is no backend '{backend}'{' in fp16' * half}; choose torch, or vulkan.")
        import torch

        from .model import Gru, TorchLanes

        model = Gru(shape, weights).to("cuda" if torch.cuda.is_available() else "cpu")
        return cls(shape, partial(TorchLanes, model), digest)

    @classmethod
    def load(cls, folder: Path, backend: str = "torch", half: bool = False) -> Self:
        return cls.of(*load_gru(folder), backend, half, sha256(folder / "model.safetensors"))

    def __repr__(self) -> str:
        return f"Talker({self.shape.parameters:,} parameters)"

    def conversation(self, seed: int | None = None) -> "Talk":
        return Talk(self, seed)

    def reply_all(
        self,
        conversations: Sequence[Sequence[Turn]],
        speaker: str,
        seed: int | None = None,
        temperature: float = TEMPERATURE,
        max_chars: int = REPLY_CHARS,
    ) -> list[str]:
        """What `speaker` says next in each conversation, all in one batch."""
        openings = [_heard(turns, slots := Slots()) + slots.open_turn(speaker) for turns in conversations]
        return _fill(self.lanes(len(openings)), openings, _dice(seed), temperature, max_chars) if openings else []

    def sums(self, conversations: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each encoded conversation, read from a blank state.

        The columns count its symbols after BOS, their bits, those ranked first, those ranked in the first five, its
        changes of speaker from the third turn on, and those of them where the model favoured the right speaker.
        """
        sums, order = np.zeros((len(conversations), 6)), np.argsort([len(ids) for ids in conversations], kind="stable")
        for rows in (order[at : at + _LANES] for at in range(0, len(order), _LANES)):
            batch, lanes, turns = [conversations[row] for row in rows], self.lanes(len(rows)), np.zeros((len(rows), 1))
            for inputs, targets in zip(*(_windows([ids[cut] for ids in batch]) for cut in np.s_[:-1, 1:]), strict=True):
                chances = log_chances(lanes.read(inputs))
                own = np.take_along_axis(chances, targets[..., None], -1)
                rank, marker = (chances > own).sum(-1), targets >= FIRST_SPEAKER
                turns = turns[:, -1:] + marker.cumsum(1)
                change = marker & (turns > 2)
                named = change & (chances[..., FIRST_SPEAKER:].argmax(-1) + FIRST_SPEAKER == targets)
                columns = np.ones_like(rank), -own[..., 0] / np.log(2), rank < 1, rank < 5, change, named
                sums[rows] += np.stack([(column * (targets != PAD)).sum(1) for column in columns], axis=1)
        return sums

    def score(self, conversations: Sequence[Sequence[Turn]]) -> dict[str, float]:
        """Bits per character and top-1 and top-5 accuracy. A change of speaker and an end count as one character."""
        encoded = [np.array([*ids, EOS]) for turns in conversations if (ids := _heard(turns, Slots()))]
        if not encoded:
            raise UserError("there is no turn to score; give at least one with a speaker and some text.")
        count, bits, first, five = self.sums(encoded).sum(0)[:4].tolist()
        return {"bits_per_char": bits / count, "top1": first / count, "top5": five / count}


def open_lanes(shape: GruShape, weights: Weights, half: bool = False) -> Callable[[int], Lanes]:
    """Put `weights` on the Vulkan adapter. In fp16 they must first score a short conversation as in fp32."""
    lanes = partial(VulkanLanes, Network.of(shared_device(), shape, weights, half))
    if half:
        full = Talker(shape, open_lanes(shape, weights)).score([_PROBE])["bits_per_char"]
        rounded = Talker(shape, lanes).score([_PROBE])["bits_per_char"]
        if not (gap := abs(rounded - full) * np.log(2)) <= PARITY_LOSS:
            raise UserError(f"fp16 moves this model's loss by {gap:.3g}, past the gate of {PARITY_LOSS}; use fp32.")
    return lanes


def _saved(path: str | Path, cure: str) -> tuple[np.ndarray, str, list, dict]:
    """A saved conversation's state, the digest of its model, its slots and its dice."""
    try:
        with safe_open(path, "numpy") as file:
            facts, state = json.loads(file.metadata()["regdial"]), file.get_tensor("state")
        if facts["format"] <= FORMAT:
            return state, facts["model"], facts["slots"], facts["random"]
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a saved conversation{cure}.") from None
    raise NewerFormat(f"{path} was written by a later release; upgrade regdial.")


class Talk:
    """One running conversation. However long it gets, it is a state of fixed size and eight names."""

    def __init__(self, talker: Talker, seed: int | None = None) -> None:
        self._talker, self._lanes, self._slots = talker, talker.lanes(1), Slots()
        self._random = _dice(seed)

    def hear(self, speaker: str, text: str) -> None:
        for window in _windows([_heard([Turn(speaker, text)], self._slots)]):
            self._lanes.read(window)

    def reply(self, speaker: str, temperature: float = TEMPERATURE, max_chars: int = REPLY_CHARS) -> str:
        """Set the marker of `speaker`, and let the model fill the turn."""
        return _fill(self._lanes, [self._slots.open_turn(speaker)], self._random, temperature, max_chars)[0]

    def save(self, path: str | Path) -> None:
        """Write the whole state to a file. Only an earlier saved conversation is ever overwritten."""
        if Path(path).exists():
            _saved(path, "; it is left as it is, so choose another name")
        facts = {"format": FORMAT, "model": self._talker.digest, "slots": list(self._slots.held.items())}
        facts["random"] = self._random.bit_generator.state
        state = np.ascontiguousarray(self._lanes.get_state())
        with aside(Path(path)) as scratch:
            scratch.write_bytes(save({"state": state}, {"regdial": json.dumps(facts)}))

    def restore(self, path: str | Path) -> None:
        """Go on from where `save` was called, on either back end."""
        state, model, slots, random = _saved(path, "; give a file that `save` wrote")
        if model != self._talker.digest or state.shape != self._lanes.get_state().shape:
            raise UserError(f"{path} was saved with another model; use that model, or begin a new conversation.")
        self._lanes.set_state(state)
        self._slots, self._random.bit_generator.state = Slots(slots), random
