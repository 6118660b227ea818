"""The server's work: answers from a model here or upstream, and their rewriting. Cancelling a call frees its work."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, replace
from functools import cache
from threading import Event

import numpy as np

from regdial.decoding.drafts import Batch, Draft, next_batch
from regdial.decoding.guard import barred
from regdial.decoding.sampling import Sampling
from regdial.decoding.writer import whole_seed
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.rewriting.fluent import NUCLEUS, Fluent
from regdial.rewriting.rewriter import MAX_CHARS, Rewrite, Rewriter
from regdial.rewriting.upstream import Refused, Upstream, split_thinking
from regdial.rewriting.vetting import Vetted, Vetter
from regdial.server.api import ChatRequest, Json, Refusal, chunk, passed_on

MOST_REQUESTS = 64  # waiting or being answered
_REMEMBERED_REPLIES = 1000
_TEMPERATURE = 0.7  # as in `regdial chat`
_JSON = re.compile(r"""\s*(?:\{\s*"|\[\s*[{"\d]).*[}\]]\s*""", re.S)


@dataclass(frozen=True)
class _Interruptible(Vetter):
    left: Event

    def candidates(self, source: str, aim: Register, random: np.random.Generator) -> tuple[list[Vetted], str]:
        return ([], "") if self.left.is_set() else super().candidates(source, aim, random)


class Restyler:
    """One rewrite at a time, by a rewriter that is loaded for the first."""

    def __init__(self, load: Callable[[], Rewriter], annotator: Annotator | None = None) -> None:
        """`annotator` has the dials that requests may ask for."""
        self.annotator, self._thread = annotator or Annotator.shipped(), ThreadPoolExecutor(1)
        self._load = cache(lambda: load().with_dials(self.annotator.dials))

    async def rewrite(self, text: str, register: Register, seed: int) -> Rewrite:
        left = Event()

        def work() -> Rewrite:
            rewriter = self._load()
            vetter = rewriter.vetter and _Interruptible(**vars(rewriter.vetter), left=left)
            return replace(rewriter, vetter=vetter).rewrite(text, register, seed)

        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            left.set()

    async def restyle(self, choice: Json, register: Register, seed: int) -> None:
        """Set the register of a choice's prose. Its tool calls, and thinking or JSON in its content, stay."""
        content = choice["message"].get("content")
        if register == Register() or not isinstance(content, str):
            return
        thinking, answer = split_thinking(content)
        if len(answer) > MAX_CHARS or _JSON.fullmatch(answer):
            return
        result = await self.rewrite(answer, register, seed)
        if barred([result])[0] and not barred([answer])[0]:
            return
        choice["message"]["content"] = thinking + result
        choice["regdial"] = result.as_dict()


class Relayed:
    """Answers from another server, which gets the request as it came, but for the register and streaming."""

    def __init__(self, upstream: Upstream, restyler: Restyler) -> None:
        self._upstream, self.restyler, self._threads = upstream, restyler, ThreadPoolExecutor(MOST_REQUESTS)

    async def reply(self, asked: ChatRequest, body: Json) -> Json:
        register = asked.wanted(self.restyler.annotator)
        body = {key: value for key, value in body.items() if key not in ("register", "stream", "stream_options")}
        try:
            reply = await asyncio.wrap_future(self._threads.submit(self._upstream.complete, body))
        except Refused as error:
            raise passed_on(error) from None
        except UserError as error:
            raise Refusal(502, "upstream_error", str(error)) from None
        for choice in reply["choices"] if asked.wants_prose else ():
            await self.restyler.restyle(choice, register, whole_seed(asked.seed))
        return reply


class Local:
    """Answers from the fluent model. A request joins the running batch as soon as there is room."""

    def __init__(self, fluent: Fluent, restyler: Restyler) -> None:
        self._fluent, self.restyler, self._sources = fluent, restyler, dict[str, str]()
        self._waiting, self._stepped = list[Draft](), asyncio.Event()
        self._worker: asyncio.Task | None = None

    def drafts(self, asked: ChatRequest) -> list[Draft]:
        """A client sends back our rewritten replies as its history. The model reads its own, as in `FluentChat`."""
        turns = asked.turns()
        for turn in turns:
            if turn["role"] == "assistant":
                turn["content"] = self._sources.get(turn["content"], turn["content"])
        temperature = _TEMPERATURE if asked.temperature is None else asked.temperature
        top_p = NUCLEUS if asked.top_p is None else asked.top_p
        sampling = Sampling(asked.max_completion_tokens or asked.max_tokens, temperature, top_p=top_p)
        seed, stops = whole_seed(asked.seed), [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
        first = self._fluent.draft(turns, sampling, seed, stops)
        return [replace(first, ids=[], random=np.random.default_rng(seed + at)) for at in range(asked.n or 1)]

    async def _work(self) -> None:
        batch = Batch(self._fluent.decoder, self._fluent.tokenizer)

        def step(joining: list[Draft]) -> None:
            batch.feed()
            if joining:
                batch.join(joining)
            if batch.drafts:
                batch.draw()

        while self._waiting or batch.drafts:
            going, waiting = ([one for one in some if not one.finish] for some in (batch.drafts, self._waiting))
            joining = next_batch([*going, *waiting], self._fluent.decoder.context)[len(going) :]
            self._waiting = waiting[len(joining) :]
            try:
                await asyncio.to_thread(step, joining)
            except Exception:  # such as a lack of memory: this batch fails, and the next is tried
                logging.getLogger(__name__).exception("A batch failed.")
                for draft in (*going, *joining):
                    draft.finish = draft.finish or "failed"
            self._wake()

    def _wake(self) -> None:
        self._stepped.set()
        self._stepped.clear()

    async def _steps(self, drafts: list[Draft]) -> AsyncGenerator[None, None]:
        """Yield whenever `drafts` may have grown, and once more when all have ended."""
        self._waiting += drafts
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            while not all(draft.finish for draft in drafts):
                await self._stepped.wait()
                yield
            if any(draft.finish == "failed" for draft in drafts):
                raise Refusal(500, "model_failed", "the model failed; the server's log says why.")
            yield
        finally:
            for draft in drafts:
                draft.finish = draft.finish or "left"

    async def live(self, drafts: list[Draft]) -> AsyncIterator[Json]:
        """Chunks of the replies, as they are written."""
        sent = [0] * len(drafts)
        for index in range(len(drafts)):
            yield chunk(index, {"role": "assistant", "content": ""})
        async with aclosing(self._steps(drafts)) as steps:
            async for _ in steps:
                for index, draft in enumerate(drafts):
                    if more := draft.text[sent[index] :]:
                        sent[index] += len(more)
                        yield chunk(index, {"content": more})
        for index, draft in enumerate(drafts):
            yield chunk(index, {}, finish_reason=draft.finish)
        yield {"choices": [], "usage": _usage(drafts)}

    async def reply(self, asked: ChatRequest, body: Json) -> Json:
        register, drafts, choices = asked.wanted(self.restyler.annotator), self.drafts(asked), []
        async for _ in self._steps(drafts):
            pass
        for index, draft in enumerate(drafts):
            message = {"role": "assistant", "content": draft.text}
            choices.append({"index": index, "message": message, "finish_reason": draft.finish})
            await self.restyler.restyle(choices[-1], register, whole_seed(asked.seed) + index)
            if message["content"] != draft.text:
                self._sources[message["content"]] = draft.text
            if len(self._sources) > _REMEMBERED_REPLIES:
                del self._sources[next(iter(self._sources))]
        return {"choices": choices, "usage": _usage(drafts)}


def _usage(drafts: list[Draft]) -> Json:
    read, written = len(drafts[0].prompt), sum(len(draft.ids) for draft in drafts)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
