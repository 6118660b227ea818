"""A chat with a Llama that has learned to reply. The dials may change at every turn."""

from collections.abc import Iterator

from regdial.decoding.sampling import Sampling, whole_seed
from regdial.decoding.steering import Steering
from regdial.decoding.writer import Writer
from regdial.dials import reach
from regdial.dials.register import Register
from regdial.errors import UserError, notice
from regdial.tokens.tokenizer import Message

REPLY_TOKENS = 96
_REMEMBERED_TOKENS = 512  # of the turns before; older ones are forgotten
_FREE = Register()


class Chat:
    def __init__(self, writer: Writer, seed: int | None = None) -> None:
        if not writer.chats:
            tuning = "`regdial run --base MODEL --set chats=reference --out DIR`"
            raise UserError(f"this model has not learned to reply; use --model dialogue, or tune it with {tuning}.")
        self.writer = writer
        self.messages: list[Message] = []
        self._seed = seed

    def only_grows(self, register: Register, plain: bool) -> bool:
        """Whether each text that `stream` gives goes on from the one before, so that it can be printed as it comes."""
        return False

    def matching(self, text: str, register: Register = _FREE) -> Register:
        """The register of `text`, except for the dials that `register` sets."""
        wanted = Register.of([*self.writer.annotator.measure(text).levels.items(), *register.items()])
        return reach.nearest_possible(self.writer.annotator, wanted)

    def _recent(self, text: str, register: Register) -> list[Message]:
        """The new message, after as many whole exchanges as leave room for a reply."""
        messages = [*self.messages, Message(text)]
        context = self.writer.decoder.context
        room = min(_REMEMBERED_TOKENS, context - min(REPLY_TOKENS, context // 2))
        while len(messages) > 1 and len(self.writer.tokenizer.opening(messages, register)) > room:
            del messages[:2]
        if (tokens := len(self.writer.tokenizer.opening(messages, register))) > room:
            raise UserError(f"that message takes {tokens:,} tokens, and this model reads {room}; shorten it.")
        return messages

    def stream(
        self, text: str, register: Register = _FREE, temperature: float = 0.7, plain: bool = False
    ) -> Iterator[str]:
        """The reply so far. Once it is whole it joins `messages`, under the register that it turned out to have."""
        seed = None if self._seed is None else whole_seed(self._seed) + len(self.messages)
        sampling = Sampling(REPLY_TOKENS, temperature)
        steering = None if plain else Steering()
        reply = ""
        for reply in self.writer.stream(self._recent(text, register), register, sampling, seed, steering):
            yield reply.strip()
        self.messages += [Message(text), Message(reply.strip(), self.writer.annotator.measure(reply).levels)]

    def reply(self, text: str, register: Register = _FREE, *, temperature: float = 0.7, plain: bool = False) -> str:
        reason = "" if plain else reach.obstacle(self.writer.annotator, register)
        if reason:
            notice(f"{reason}; this is the nearest that can be written.")
        return list(self.stream(text, register, temperature, plain))[-1]
