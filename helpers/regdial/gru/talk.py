"""Talking with the GRU, and scoring text under it, on either back end. torch is loaded only if it is the back end."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.errors import NewerFormat, UserError, notice
from regdial.files import FORMAT, atomic_write, sha256
from regdial.gru import alphabet, preparation
from regdial.gru.alphabet import DIALS, EOS, FIRST_SPEAKER, PAD, Slots, Turn, log_chances
from regdial.gru.folder import RELEASED, GruShape, Weights, load_gru
from regdial.gru.replies import (
    CANDIDATES,
    REPLY_CHARS,
    SILENCE,
    TEMPERATURE,
    Lanes,
    Vetting,
    check_sampling,
    fill,
    nearest,
    windows,
)
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.inference import VulkanLanes
from regdial.gru.vulkan.window import Network

PARITY_LOSS = 0.005  # nats: a cheaper arithmetic is accepted only this close to fp32
_LANES = 64  # conversations scored at once
_PROBE = [
    Turn("a", "Hi! How was your weekend? I finally saw that film everyone keeps talking about."),
    Turn("b", "It was good, thanks. We drove to the coast, but it rained, so we played cards until 2 am."),
]


def _dice(seed: int | None) -> np.random.Generator:
    """Any whole number is a seed, also a negative one or one of NumPy's."""
    return np.random.default_rng(None if seed is None else int(seed) % 2**64)


def _heard(turns: Sequence[Turn], slots: Slots) -> list[int]:
    """The ids of `turns`, cleaned as the training text was."""
    if (longest := max((len(turn.text) for turn in turns), default=0)) > preparation.LONGEST_TURN:
        raise UserError(f"a turn has {longest:,} characters; keep each under {preparation.LONGEST_TURN:,}.")
    (turns,) = preparation.tidy([list(turns)], Counter())
    return [id_ for speaker, text in turns for id_ in slots.open_turn(speaker) + alphabet.ids_of(text)]


def _asked(shape: GruShape, register: Register | str | None) -> Register:
    """The levels to put before a turn. A preset loses its emoji, which ASCII lacks."""
    if not isinstance(register, Register | None) and register not in list(PRESETS):
        raise UserError(f"{register!r} is not a register; choose from {', '.join(PRESETS)}, or give a Register.")
    register = PRESETS[register] if isinstance(register, str) else register or Register()
    if register != Register() and not shape.dials:
        raise UserError("this GRU has no dials; leave the register out, or train one with --set turn_dials=true.")
    for dial, level in register.items():
        if dial not in DIALS and (dial, level) != ("emoji", 0) and register not in PRESETS.values():
            raise UserError(f"the dialogue GRU has no dial {dial}; choose among {', '.join(DIALS)}.")
    return Register.of(pair for pair in register.items() if pair[0] in DIALS)


@dataclass(frozen=True, repr=False)
class Talker:
    """A trained GRU. `lanes(n)` makes room for `n` conversations; `digest` ties a saved state to these weights."""

    shape: GruShape
    lanes: Callable[[int], Lanes]
    digest: str = ""
    folder: Path | None = None
    backend: tuple[str, bool] = ("torch", False)  # as `load` was asked for it

    @classmethod
    def of(
        cls, shape: GruShape, weights: Weights, backend: str = "torch", half: bool = False, digest: str = ""
    ) -> Self:
        if backend == "vulkan":
            return cls(shape, open_lanes(shape, weights, half), digest)
        if backend != "torch" or half:
            raise UserError(f"there is no backend '{backend}'{' in fp16' * half}; choose torch, or vulkan.")
        import torch

        from regdial.gru.model import Gru, TorchLanes

        model = Gru(shape, weights).to("cuda" if torch.cuda.is_available() else "cpu")
        return cls(shape, partial(TorchLanes, model), digest)

    @classmethod
    def load(cls, folder: Path, backend: str = "torch", half: bool = False) -> Self:
        talker = cls.of(*load_gru(folder), backend, half, sha256(folder / "model.safetensors"))
        return replace(talker, folder=folder, backend=(backend, half))

    def released(self) -> "Talker | None":
        """The model that shipped before this one, if this is the one that ships."""
        folder = self.folder and self.folder / RELEASED
        return Talker.load(folder, *self.backend) if folder and folder.is_dir() else None

    @cached_property
    def annotator(self) -> Annotator:
        """The one that measured its training text, without the emoji dial."""
        own = Annotator.load(self.folder / "annotator") if self.folder and self.shape.dials else Annotator.shipped()
        return Annotator(own.terms, own.weights, [dial for dial in own.dials if dial.name in DIALS])

    def __repr__(self) -> str:
        return f"Talker({self.shape.parameters:,} parameters)"

    def conversation(self, seed: int | None = None, safety: bool = True, profanity: bool = True) -> "Talk":
        """With `safety` a reply holds no listed slur or sexual term; without `profanity`, no swearing either."""
        return Talk(self, seed, safety, profanity)

    def reply_all(
        self,
        conversations: Sequence[Sequence[Turn]],
        speaker: str,
        seed: int | None = None,
        temperature: float = TEMPERATURE,
        max_chars: int = REPLY_CHARS,
        register: Register | str | Sequence[Register | str | None] | None = None,
        safety: bool = True,
        profanity: bool = True,
        plain: bool = False,
    ) -> list[str]:
        """What `speaker` says next in each conversation, all in one batch: in one `register`, or in one for each."""
        check_sampling(temperature, max_chars)
        registers: Any = register if isinstance(register, list | tuple) else [register] * len(conversations)
        if len(registers) != len(conversations):
            raise UserError(f"{len(registers)} registers do not fit {len(conversations)} conversations; give one each.")
        random, openings, registers = _dice(seed), [], [_asked(self.shape, one) for one in registers]
        for turns, asked in zip(conversations, registers, strict=True):
            openings.append(_heard(turns, slots := Slots()) + slots.open_turn(speaker, asked))
        each = 1 if plain or not temperature or set(registers) <= {Register()} else CANDIDATES

        def write(rows: np.ndarray, heat: float) -> list[str]:
            texts = fill(
                self.lanes(len(rows) * each), [openings[row] for row in rows.repeat(each)], random, heat, max_chars
            )
            if each == 1:
                return texts
            return [texts[place] for place in nearest(texts, [registers[row] for row in rows], self.annotator)]

        texts = Vetting(safety, profanity).passed(write, len(openings), temperature)
        return [SILENCE[:max_chars] if text is None else text for text in texts]

    def sums(self, conversations: Sequence[np.ndarray]) -> np.ndarray:
        """A row for each encoded conversation, read from a blank state.

        The columns count its symbols after BOS, their bits, those ranked first, those ranked in the first five, its
        changes of speaker from the third turn on, and those of them where the model favoured the right speaker.
        """
        sums, order = np.zeros((len(conversations), 6)), np.argsort([len(ids) for ids in conversations], kind="stable")
        for rows in (order[at : at + _LANES] for at in range(0, len(order), _LANES)):
            batch, lanes, turns = [conversations[row] for row in rows], self.lanes(len(rows)), np.zeros((len(rows), 1))
            for inputs, targets in zip(*(windows([ids[cut] for ids in batch]) for cut in np.s_[:-1, 1:]), strict=True):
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


def _saved(path: str | Path, cure: str) -> tuple[np.ndarray, str, Slots, dict, dict[str, Register]]:
    """A saved conversation's state, the digest of its model, its slots, its dice and its speakers' registers."""
    try:
        with safe_open(path, "numpy") as file:
            facts, state = json.loads(file.metadata()["regdial"]), file.get_tensor("state")
        if facts["format"] <= FORMAT:
            registers = {speaker: Register.of(levels) for speaker, levels in facts.get("registers", [])}
            return state, facts["model"], Slots(facts["slots"]), facts["random"], registers
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a saved conversation{cure}.") from None
    raise NewerFormat(f"{path} was written by a later release; upgrade regdial.")


class Talk:
    """One running conversation. However long it gets, it is a state of fixed size, eight names and their registers."""

    def __init__(self, talker: Talker, seed: int | None = None, safety: bool = True, profanity: bool = True) -> None:
        self._talker, self._lanes, self._slots = talker, talker.lanes(1), Slots()
        self._loaded, self._random, self._vetting = talker, _dice(seed), Vetting(safety, profanity)
        self.registers: dict[str, Register] = {}

    def set_register(self, speaker: str, register: Register | str | None) -> None:
        """How `speaker` sounds from now on: levels, a preset's name, or None to leave it free."""
        self.registers[speaker] = _asked(self._talker.shape, register)

    def _read(self, ids: list[int]) -> None:
        for window in windows([ids]):
            self._lanes.read(window)

    def hear(self, speaker: str, text: str) -> None:
        self._read(_heard([Turn(speaker, text)], self._slots))

    def reply(
        self,
        speaker: str,
        temperature: float = TEMPERATURE,
        max_chars: int = REPLY_CHARS,
        register: Register | str | None = None,
        plain: bool = False,
    ) -> str:
        """Set the marker and levels of `speaker`, and let the model fill the turn. `register` holds for this turn.

        With levels the annotator steers: it keeps the nearest of several candidates, unless `plain` or greedy.
        """
        check_sampling(temperature, max_chars)
        asked = _asked(self._talker.shape, self.registers.get(speaker) if register is None else register)
        opening, start = self._slots.open_turn(speaker, asked), self._lanes.get_state()
        each = 1 if plain or not temperature or asked == Register() else CANDIDATES
        lanes = self._talker.lanes(each) if each > 1 else self._lanes

        def write(_: np.ndarray, heat: float) -> list[str]:
            lanes.set_state(start.repeat(each, 1))  # so that a barred draw is forgotten
            texts = fill(lanes, [opening] * each, self._random, heat, max_chars)
            best = nearest(texts, [asked], self._talker.annotator)[0] if each > 1 else 0
            self._lanes.set_state(lanes.get_state()[:, [best]])
            return [texts[best]]

        if (text := self._vetting.passed(write, 1, temperature)[0]) is None:
            self._lanes.set_state(start)
            self._read(opening + alphabet.ids_of(text := SILENCE[:max_chars]))
        return text

    def save(self, path: str | Path) -> None:
        """Write the whole state to a file. Only an earlier saved conversation is ever overwritten."""
        if Path(path).exists():
            _saved(path, "; it is left as it is, so choose another name")
        facts = {"format": FORMAT, "model": self._talker.digest, "slots": list(self._slots.held.items())}
        facts["random"] = self._random.bit_generator.state
        facts["registers"] = [(speaker, dict(register.items())) for speaker, register in self.registers.items()]
        state = np.ascontiguousarray(self._lanes.get_state())
        with atomic_write(Path(path)) as scratch:
            scratch.write_bytes(save({"state": state}, {"regdial": json.dumps(facts)}))

    def restore(self, path: str | Path) -> None:
        """Go on from where `save` was called, on either back end, and with the weights that it was saved with."""
        state, model, slots, random, registers = _saved(path, "; give a file that `save` wrote")
        talker = self._loaded if model == self._loaded.digest else self._loaded.released()
        if not talker or model != talker.digest or state.shape != (talker.shape.layers, 1, talker.shape.width):
            raise UserError(f"{path} was saved with another model; use that model, or begin a new conversation.")
        if talker is not self._loaded:
            notice(f"{path} goes on with the model of release {RELEASED}, which saved it and has no dials.")
        self._talker, self._lanes, self._slots, self.registers = talker, talker.lanes(1), slots, registers
        self._lanes.set_state(state)
        self._random.bit_generator.state = random
