"""A trained GRU and a conversation with it, on either back end. torch is loaded only if it is the back end."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from regdial.decoding.sampling import whole_seed
from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError, notice
from regdial.files import sha256
from regdial.gru.alphabet import DIALS, EOS, Slots, ids_of
from regdial.gru.folder import RELEASED, GruShape, Weights, load_gru
from regdial.gru.inference import Lanes, padded_windows
from regdial.gru.preparation import LONGEST_TURN, tidy
from regdial.gru.replies import (
    CANDIDATES,
    REPLY_CHARS,
    SILENCE,
    TEMPERATURE,
    Vetting,
    check_sampling,
    pick_nearest,
    write_turns,
)
from regdial.gru.saved_talks import SavedTalk, read_talk, write_talk
from regdial.gru.scoring import Scores, score_conversations
from regdial.gru.vulkan.device import shared_device
from regdial.gru.vulkan.inference import VulkanLanes
from regdial.gru.vulkan.window import Network
from regdial.reading.records import Turn

PARITY_LOSS = 0.005  # nats: a cheaper arithmetic is accepted only this close to fp32
_PROBE = [
    Turn("a", "Hi! How was your weekend? I finally saw that film everyone keeps talking about."),
    Turn("b", "It was good, thanks. We drove to the coast, but it rained, so we played cards until 2 am."),
]


def _clean_and_encode(turns: Sequence[Turn], slots: Slots) -> list[int]:
    """The ids of `turns`, cleaned as the training text was."""
    longest = max((len(turn.text) for turn in turns), default=0)
    if longest > LONGEST_TURN:
        raise UserError(f"a turn has {longest:,} characters; keep each under {LONGEST_TURN:,}.")
    (clean_turns,) = tidy([list(turns)], Counter())
    ids = []
    for turn in clean_turns:
        ids += slots.open_turn(turn.speaker)
        ids += ids_of(turn.text)
    return ids


def _resolve_register(shape: GruShape, register: Register | str | None) -> Register:
    """The levels to put before a turn. A preset loses its emoji, which ASCII lacks."""
    if register is None:
        return Register()
    if isinstance(register, str) and register in PRESETS:
        register = PRESETS[register]
    if not isinstance(register, Register):
        raise UserError(f"{register!r} is not a register; choose from {', '.join(PRESETS)}, or give a Register.")
    if register != Register() and not shape.dials:
        raise UserError("this GRU has no dials; leave the register out, or train one with --set turn_dials=true.")
    if register not in PRESETS.values():
        for dial, level in register.items():
            if dial not in DIALS and (dial, level) != ("emoji", 0):
                raise UserError(f"the dialogue GRU has no dial {dial}; choose among {', '.join(DIALS)}.")
    return Register.of((dial, level) for dial, level in register.items() if dial in DIALS)


def _count_candidates(registers: Sequence[Register], temperature: float, plain: bool) -> int:
    """How often each turn is written. Steering needs levels to aim at, and samples that differ."""
    has_levels = any(register != Register() for register in registers)
    return CANDIDATES if has_levels and temperature > 0 and not plain else 1


def _torch_lanes(shape: GruShape, weights: Weights) -> Callable[[int], Lanes]:
    import torch

    from regdial.gru.model import Gru, TorchLanes

    model = Gru(shape, weights).to("cuda" if torch.cuda.is_available() else "cpu")
    return partial(TorchLanes, model)


def _vulkan_lanes(shape: GruShape, weights: Weights, half: bool) -> Callable[[int], Lanes]:
    """Put `weights` on the Vulkan adapter. In fp16 they must first score a short conversation as in fp32."""
    lanes = partial(VulkanLanes, Network.of(shared_device(), shape, weights, half))
    if half:
        fp32_bits = Talker.of(shape, weights, "vulkan").score([_PROBE])["bits_per_char"]
        fp16_bits = Talker(shape, lanes).score([_PROBE])["bits_per_char"]
        gap = abs(fp16_bits - fp32_bits) * np.log(2)
        if np.isnan(gap) or gap > PARITY_LOSS:
            raise UserError(f"fp16 moves this model's loss by {gap:.3g}, past the gate of {PARITY_LOSS}; use fp32.")
    return lanes


@dataclass(frozen=True, repr=False)
class Talker:
    """A trained GRU. `lanes(n)` makes room for `n` conversations; `digest` ties a saved state to these weights."""

    shape: GruShape
    lanes: Callable[[int], Lanes]
    backend: str = "torch"
    half: bool = False
    digest: str = ""
    folder: Path | None = None

    @classmethod
    def of(cls, shape: GruShape, weights: Weights, backend: str = "torch", half: bool = False) -> Self:
        if backend == "vulkan":
            return cls(shape, _vulkan_lanes(shape, weights, half), backend, half)
        if backend != "torch":
            raise UserError(f"there is no backend '{backend}'; choose torch, or vulkan.")
        if half:
            raise UserError("there is no backend 'torch' in fp16; leave out --half, or choose vulkan.")
        return cls(shape, _torch_lanes(shape, weights))

    @classmethod
    def load(cls, folder: Path, backend: str = "torch", half: bool = False) -> Self:
        shape, weights = load_gru(folder)
        talker = cls.of(shape, weights, backend, half)
        return replace(talker, digest=sha256(folder / "model.safetensors"), folder=folder)

    def released(self) -> "Talker | None":
        """The model that shipped before this one, if this is the one that ships."""
        if self.folder and (self.folder / RELEASED).is_dir():
            return Talker.load(self.folder / RELEASED, self.backend, self.half)
        return None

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
        given: Any = register if isinstance(register, list | tuple) else [register] * len(conversations)
        if len(given) != len(conversations):
            raise UserError(f"{len(given)} registers do not fit {len(conversations)} conversations; give one each.")
        registers = [_resolve_register(self.shape, one) for one in given]
        openings = []
        for turns, asked in zip(conversations, registers, strict=True):
            slots = Slots()
            history = _clean_and_encode(turns, slots)
            openings.append(history + slots.open_turn(speaker, asked))
        candidates = _count_candidates(registers, temperature, plain)
        rng = np.random.default_rng(whole_seed(seed))

        def write(rows: np.ndarray, temperature: float) -> list[str]:
            repeated = [openings[row] for row in rows.repeat(candidates)]
            texts = write_turns(self.lanes(len(repeated)), repeated, rng, temperature, max_chars)
            if candidates == 1:
                return texts
            nearest = pick_nearest(texts, [registers[row] for row in rows], self.annotator)
            return [texts[place] for place in nearest]

        texts = Vetting(safety, profanity).draw_until_clean(write, len(openings), temperature)
        return [SILENCE[:max_chars] if text is None else text for text in texts]

    def score_each(self, conversations: Sequence[np.ndarray]) -> Scores:
        """The figures of each encoded conversation, read from a blank state."""
        return score_conversations(self.lanes, conversations)

    def score(self, conversations: Sequence[Sequence[Turn]]) -> dict[str, float]:
        """Bits per character and top-1 and top-5 accuracy. A change of speaker and an end count as one character."""
        encoded = []
        for turns in conversations:
            if ids := _clean_and_encode(turns, Slots()):
                encoded.append(np.array([*ids, EOS]))
        if not encoded:
            raise UserError("there is no turn to score; give at least one with a speaker and some text.")
        total = self.score_each(encoded).total()
        return {
            "bits_per_char": float(total.bits / total.symbols),
            "top1": float(total.top1 / total.symbols),
            "top5": float(total.top5 / total.symbols),
        }


class Talk:
    """One running conversation. However long it gets, it is a state of fixed size, eight names and their registers."""

    def __init__(self, talker: Talker, seed: int | None = None, safety: bool = True, profanity: bool = True) -> None:
        self._first_talker = talker
        self._talker = talker  # `restore` may switch it to the model that a file was saved with
        self._lanes = talker.lanes(1)
        self._slots = Slots()
        self._rng = np.random.default_rng(whole_seed(seed))
        self._vetting = Vetting(safety, profanity)
        self.registers: dict[str, Register] = {}

    def set_register(self, speaker: str, register: Register | str | None) -> None:
        """How `speaker` sounds from now on: levels, a preset's name, or None to leave it free."""
        self.registers[speaker] = _resolve_register(self._talker.shape, register)

    def _read(self, ids: list[int]) -> None:
        for window in padded_windows([ids]):
            self._lanes.read(window)

    def hear(self, speaker: str, text: str) -> None:
        self._read(_clean_and_encode([Turn(speaker, text)], self._slots))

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
        if register is None:
            register = self.registers.get(speaker)
        asked = _resolve_register(self._talker.shape, register)
        opening = self._slots.open_turn(speaker, asked)
        state_before = self._lanes.get_state()
        candidates = _count_candidates([asked], temperature, plain)
        lanes = self._talker.lanes(candidates) if candidates > 1 else self._lanes

        def write(rows: np.ndarray, temperature: float) -> list[str]:
            lanes.set_state(state_before.repeat(candidates, 1))  # so that a barred draw is forgotten
            texts = write_turns(lanes, [opening] * candidates, self._rng, temperature, max_chars)
            if candidates == 1:
                return texts
            (best,) = pick_nearest(texts, [asked], self._talker.annotator)
            self._lanes.set_state(lanes.get_state()[:, [best]])
            return [texts[best]]

        (text,) = self._vetting.draw_until_clean(write, 1, temperature)
        if text is None:
            text = SILENCE[:max_chars]
            self._lanes.set_state(state_before)
            self._read(opening + ids_of(text))
        return text

    def save(self, path: str | Path) -> None:
        """Write the whole state to a file. Only an earlier saved conversation is ever overwritten."""
        rng_state = self._rng.bit_generator.state
        write_talk(
            path, SavedTalk(self._lanes.get_state(), self._talker.digest, self._slots, rng_state, self.registers)
        )

    def restore(self, path: str | Path) -> None:
        """Go on from where `save` was called, on either back end, and with the weights that it was saved with."""
        saved = read_talk(path)
        talker = self._talker_that_saved(saved)
        if talker is None or saved.state.shape != (talker.shape.layers, 1, talker.shape.width):
            raise UserError(f"{path} was saved with another model; use that model, or begin a new conversation.")
        if talker is not self._first_talker:
            notice(f"{path} goes on with the model of release {RELEASED}, which saved it and has no dials.")
        self._talker = talker
        self._lanes = talker.lanes(1)
        self._lanes.set_state(saved.state)
        self._slots = saved.slots
        self.registers = saved.registers
        self._rng.bit_generator.state = saved.rng_state

    def _talker_that_saved(self, saved: SavedTalk) -> Talker | None:
        if saved.model_digest == self._first_talker.digest:
            return self._first_talker
        released = self._first_talker.released()
        return released if released and saved.model_digest == released.digest else None
