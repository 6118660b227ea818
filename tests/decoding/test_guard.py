"""No way of writing gives a placeholder or a term of the safety list, even from a model that wants nothing else."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest

from regdial import Register, load
from regdial.corpus.filters import is_unsafe
from regdial.decoding.chat import Chat
from regdial.decoding.sampling import Sampling
from regdial.display import widgets
from regdial.llama.config import read_shape
from regdial.llama.finding import find_llama
from regdial.rewriting.fluent import Fluent, FluentChat
from regdial.server.answering import Local, Restyler
from regdial.server.api import ChatRequest

SHORT = Sampling(12, temperature=0)


class Insistent:
    """A decoder that favours the ids of one phrase, over and over."""

    context = 256
    shape = read_shape(find_llama())

    def __init__(self, tokenizer, phrase):
        self.vocab_size = tokenizer.size
        self.ids = tokenizer.encode(phrase)

    def start(self, prompts, max_tokens):
        self.room = min(max_tokens, 12)
        self.rows = len(prompts)
        self.step = 0
        return self

    def logits(self):
        logits = np.tile(np.linspace(0, 1, self.vocab_size, dtype=np.float32), (self.rows, 1))
        logits[:, self.ids[self.step % len(self.ids)]] = 50
        return logits

    def feed(self, ids, guess=()):
        self.step += 1

    def keep(self, rows):
        self.rows = len(rows)

    def score(self, prompts, continuations):
        raise NotImplementedError


def offends(text):
    return "<|url|>" in text or is_unsafe(text, profanity=False)


@pytest.fixture(scope="module")
def reference():
    return load("reference-0.1.0")  # which swears readily, and is the toy adapter's base


@pytest.fixture(scope="module")
def small_fluent(toy_adapter):
    return Fluent.load(toy_adapter)


@pytest.fixture(params=[" see <|url|>", " oh shit ,", " the porn ,"])
def phrase(request):
    return request.param


def test_a_llama_writes_none_plainly_in_a_chat_or_in_the_playground(reference, phrase):
    writer = replace(reference, model=Insistent(reference.tokenizer, phrase), chats=True)
    assert offends(writer.write_all([("", Register())], replace(SHORT, guarded=False), steering=None)[0])
    texts = [
        writer.write("so", plain=True, seed=0),
        *writer.stream("so", Register(), SHORT, steering=None),
        *Chat(writer, 0).stream("hi", plain=True),
        *widgets.side_by_side(writer, "so", {"free": Register()}, plain=True),
    ]
    assert all(texts) and not any(offends(text.replace("&lt;", "<").replace("&gt;", ">")) for text in texts)


def test_the_fluent_model_writes_none_alone_in_a_chat_or_in_the_server(small_fluent, reference, phrase):
    decoder = Insistent(reference.tokenizer, phrase)
    decoder.ids = [id_ for sign in phrase for id_ in small_fluent.tokenizer.encode(sign)]  # spelled out
    fluent = replace(small_fluent, model=decoder)
    server = Local(fluent, Restyler(lambda: None))
    asked = ChatRequest(messages=[{"role": "user", "content": "hi"}], max_tokens=12, n=2)
    texts = [
        *(choice["message"]["content"] for choice in asyncio.run(server.reply(asked, {}))["choices"]),
        *fluent.stream("so", Register(), SHORT),
        *FluentChat(fluent, 0).stream("hi"),
    ]
    assert phrase[:4].strip() in texts[0] and not any(map(offends, texts))


def test_a_term_is_not_finished_across_the_end_of_the_prompt(reference):
    writer = replace(reference, model=Insistent(reference.tokenizer, "it "))
    assert not offends("oh sh" + writer.write("oh sh", plain=True, temperature=0))


def test_a_model_that_swears_writes_none_where_it_would_unguarded(command, reference):
    requests = [("what the", Register(formal=0))] * 40
    assert any(map(offends, reference.write_all(requests, Sampling(8, guarded=False), 0, None)))
    options = ("--model", "reference-0.1.0", "--plain", "--formal", 0, "-n", 40, "--max-tokens", 8, "--seed", 0)
    lines = command("say", "what the", *options).stdout.splitlines()
    assert len(lines) >= 40 and not any("<|" in line or offends(line) for line in lines)
