"""The server's work: answers from a model here or upstream, and their rewriting. Cancelling a call frees its work."""

import asyncio
import logging
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import replace
from functools import cache

import numpy as np

from regdial.decoding.completions import Batch, Completion
from regdial.decoding.guard import barred
from regdial.decoding.sampling import Sampling, whole_seed
from regdial.dials.annotator import Annotator
from regdial.dials.register import Register
from regdial.errors import UserError
from regdial.rewriting.fluent import NUCLEUS, Fluent
from regdial.rewriting.jobs import MAX_CHARS, Job, Rewrite
from regdial.rewriting.rewriter import Rewriter
from regdial.rewriting.upstream import Refused, Upstream, split_thinking
from regdial.server.api import ChatRequest, Json, Refusal, chunk, passed_on
from regdial.tone.audience import Audience

MOST_REQUESTS = 64  # waiting or being answered
_TEMPERATURE = 0.7  # as in `regdial chat`
_JSON = re.compile(r"""\s*(?:\{\s*"|\[\s*[{"\d]).*[}\]]\s*""", re.S)


class Restyler:
    """Rewrites for all requests. Those that arrive while one batch is written make up the next."""

    def __init__(
        self, load: Callable[[], Rewriter], annotator: Annotator | None = None, audience: Audience | None = None
    ) -> None:
        """`load` is called for the first rewrite, and `annotator` has the dials that requests may ask for.

        With an `audience`, texts are written in its voice, except on the dials that a request sets.
        """
        self.audience = audience
        self.annotator = annotator or Annotator.shipped()
        self._load = cache(lambda: load().with_dials(self.annotator.dials))
        self._waiting: list[tuple[Job, asyncio.Future]] = []
        self._worker: asyncio.Task | None = None

    async def _work(self) -> None:
        while batch := [(job, result) for job, result in self._waiting if not result.done()]:
            self._waiting = []
            jobs = [job for job, _ in batch]
            outcomes: Sequence[Rewrite | Exception]
            try:
                rewriter = await asyncio.to_thread(self._load)
                outcomes = await asyncio.to_thread(rewriter.rewrite_all, jobs)
            except Exception as error:
                outcomes = [error] * len(batch)
            for (_, result), outcome in zip(batch, outcomes, strict=True):
                if not result.done():  # its client may have left meanwhile
                    result.set_result(outcome)

    async def rewrite(self, text: str, register: Register, seed: int) -> Rewrite:
        job = self.audience.job(text, seed, register) if self.audience else Job(text, register, seed)
        result = asyncio.get_running_loop().create_future()
        self._waiting.append((job, result))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            outcome = await result
        finally:
            job.abandoned.set()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def restyle_all(self, choices: list[Json], register: Register, seed: int | None) -> None:
        await asyncio.gather(*(self._restyle(choice, register, seed or 0) for choice in choices))

    async def _restyle(self, choice: Json, register: Register, seed: int) -> None:
        """Set the register of a choice's prose. Its tool calls, and thinking or JSON in its content, stay."""
        content = choice["message"].get("content")
        if (register == Register() and not self.audience) or not isinstance(content, str):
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
        self.restyler = restyler
        self._upstream = upstream
        self._threads = ThreadPoolExecutor(MOST_REQUESTS)

    async def reply(self, asked: ChatRequest, body: Json) -> Json:
        register = asked.wanted(self.restyler.annotator)
        body = {key: value for key, value in body.items() if key not in ("register", "stream", "stream_options")}
        try:
            reply = await asyncio.wrap_future(self._threads.submit(self._upstream.complete, body))
        except Refused as error:
            raise passed_on(error) from None
        except UserError as error:
            raise Refusal(502, "upstream_error", str(error)) from None
        if asked.wants_prose:
            await self.restyler.restyle_all(reply["choices"], register, asked.seed)
        return reply


class Local:
    """Answers from the fluent model. A request joins the running batch as soon as there is room."""

    def __init__(self, fluent: Fluent, restyler: Restyler) -> None:
        self.restyler = restyler
        self._fluent = fluent
        self._waiting: list[Completion] = []
        self._stepped = asyncio.Event()
        self._worker: asyncio.Task | None = None

    def _register(self, asked: ChatRequest) -> Register:
        register = asked.wanted(self.restyler.annotator)
        return self.restyler.audience.register_with(register) if self.restyler.audience else register

    def can_stream(self, asked: ChatRequest) -> bool:
        """Whether the model writes in the register by itself. If not, its whole reply is rewritten first."""
        return not self.restyler.audience and self._fluent.unlearned(self._register(asked)) == Register()

    def completions(self, asked: ChatRequest) -> list[Completion]:
        temperature = _TEMPERATURE if asked.temperature is None else asked.temperature
        top_p = NUCLEUS if asked.top_p is None else asked.top_p
        sampling = Sampling(asked.max_completion_tokens or asked.max_tokens, temperature, top_p=top_p)
        stops = [asked.stop] if isinstance(asked.stop, str) else asked.stop or []
        seed = whole_seed(asked.seed)
        first = self._fluent.reply(asked.turns(), self._register(asked), sampling, seed, stops)
        return [replace(first, ids=[], rng=np.random.default_rng(seed + index)) for index in range(asked.n or 1)]

    async def _work(self) -> None:
        batch = Batch(self._fluent.decoder, self._fluent.tokenizer)

        while self._waiting or batch.completions:
            self._waiting = [one for one in self._waiting if not one.finish]
            offered = list(self._waiting)
            try:
                joined = await asyncio.to_thread(batch.step, offered)
                del self._waiting[:joined]
            except Exception:  # such as a lack of memory: this batch fails, and the next is tried
                logging.getLogger(__name__).exception("A batch failed.")
                for one in batch.completions:
                    one.finish = one.finish or "failed"
            self._stepped.set()
            self._stepped.clear()

    async def _steps(self, completions: list[Completion]) -> AsyncGenerator[None, None]:
        """Yield whenever `completions` may have grown, and once more when all have ended."""
        self._waiting += completions
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        try:
            while not all(one.finish for one in completions):
                await self._stepped.wait()
                yield
            if any(one.finish == "failed" for one in completions):
                raise Refusal(500, "model_failed", "the model failed; the server's log says why.")
            yield
        finally:
            for one in completions:
                one.finish = one.finish or "left"

    def _report(self, asked: ChatRequest, text: str) -> Json:
        """The key `regdial` of a choice that was written in a register, with the keys of a rewrite."""
        register = self._register(asked)
        if register == Register():
            return {}
        result = Rewriter(self.restyler.annotator).unchanged(text, register, "it was written in its register")
        return {"regdial": result.as_dict()}

    async def stream(self, asked: ChatRequest, completions: list[Completion]) -> AsyncIterator[Json]:
        """Chunks of the replies, as they are written."""
        sent = [0] * len(completions)
        for index in range(len(completions)):
            yield chunk(index, {"role": "assistant", "content": ""})
        async with aclosing(self._steps(completions)) as steps:
            async for _ in steps:
                for index, one in enumerate(completions):
                    if more := one.text[sent[index] :]:
                        sent[index] += len(more)
                        yield chunk(index, {"content": more})
        for index, one in enumerate(completions):
            yield chunk(index, {}, finish_reason=one.finish, **self._report(asked, one.text))
        yield {"choices": [], "usage": _usage(completions)}

    async def reply(self, asked: ChatRequest, body: Json) -> Json:
        completions = self.completions(asked)
        async for _ in self._steps(completions):
            pass
        audience = self.restyler.audience
        fixed = asked.wanted(self.restyler.annotator)
        choices = []
        for index, one in enumerate(completions):
            text = one.text
            if audience:
                question = asked.turns()[-1]["content"]
                text = await asyncio.to_thread(audience.retype, text, question, asked.seed or 0, fixed)
            choice = {
                "index": index,
                "message": {"role": "assistant", "content": text},
                "finish_reason": one.finish,
            }
            choices.append(choice | self._report(asked, text))
        unlearned = self._fluent.unlearned(self._register(asked))
        if unlearned != Register():
            await self.restyler.restyle_all(choices, fixed if audience else unlearned, asked.seed)
        return {"choices": choices, "usage": _usage(completions)}


def _usage(completions: list[Completion]) -> Json:
    read = len(completions[0].prompt)
    written = sum(len(one.ids) for one in completions)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
