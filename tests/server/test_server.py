"""The real server on a loopback port, with the real `openai` client. The small shipped model does the answering."""

import io
import json
import re
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import openai
import pytest
import requests
from serving import ASKED, asker, quick_restyler, running, text_of
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from regdial import Audience, Register, measure, rewrite
from regdial.llama.finding import find_llama
from regdial.rewriting import upstream
from regdial.rewriting.fluent import Fluent
from regdial.rewriting.loading import meaning_check
from regdial.rewriting.rewriter import Rewriter
from regdial.server import app as server
from regdial.server.answering import Local, Relayed, Restyler


class Watched:
    """The real decoder. It notes each batch and step, and starts none while it is not `open`."""

    def __init__(self, decoder):
        self.decoder, self.context, self.vocab_size = decoder, decoder.context, decoder.vocab_size
        self.shape = decoder.shape
        self.batches, self.steps, self.open = [], 0, threading.Event()
        self.open.set()

    def start(self, prompts, max_tokens):
        self.batches.append(len(prompts))
        assert self.open.wait(30)
        rows = self.decoder.start(prompts, max_tokens)
        feed = rows.feed

        def counted(ids, guess):
            self.steps += 1
            feed(ids, guess)

        rows.feed = counted
        return rows


class Small(Fluent):
    decoder = property(lambda self: self.model)


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def small():
    return Fluent.load(find_llama())


@pytest.fixture
def decoder(small):
    return Watched(small.decoder)


@pytest.fixture
def local(small, decoder):
    return Local(Small(decoder, small.tokenizer, small.annotator), quick_restyler())


@pytest.fixture
def gate(local):
    return server.application(local)


@pytest.fixture
def url(gate):
    with running(gate) as address:
        yield address


@pytest.fixture
def ask(url):
    return asker(url)


def test_a_reply_obeys_seed_n_stop_and_max_tokens(ask):
    reply = ask(n=3, max_tokens=4)
    assert len({one.message.content for one in reply.choices}) == 3 and reply.choices[0].finish_reason == "length"
    assert reply.usage.completion_tokens == 12 == reply.usage.total_tokens - reply.usage.prompt_tokens
    whole, pieces = text_of(ask()), [{"role": "user", "content": [{"type": "text", "text": "I think that"}]}]
    assert whole.startswith(text_of(reply)) and whole == text_of(ask(messages=pieces)) != text_of(ask(seed=9))
    stopped = ask(stop=whole[8:14])
    assert text_of(stopped) == whole[:8].rstrip() and stopped.choices[0].finish_reason == "stop"


@pytest.mark.parametrize("model", ["regdial", "regdial:excited"])
def test_a_stream_carries_the_same_reply(ask, model):
    whole = ask(model=model, n=2)
    *chunks, last = ask(model=model, n=2, stream=True, stream_options={"include_usage": True})
    for choice in whole.choices:
        own = [one for chunk in chunks for one in chunk.choices if one.index == choice.index]
        assert "".join(one.delta.content or "" for one in own) == choice.message.content
        assert own[0].delta.role == "assistant" and own[-1].finish_reason == choice.finish_reason
    assert last.usage == whole.usage and (len(chunks) > 8) == (model == "regdial")


def test_levels_come_from_the_name_and_the_body_and_an_untuned_models_answer_is_rewritten(ask):
    styled, free = ask(model="regdial:excited", extra_body={"register": {"elong": 0}}), ask()
    found = styled.choices[0].regdial
    assert Register(**found["request"]) == Register(0, 3, 0, 0, 0) and found["source"] == text_of(free)
    assert measure(text_of(styled)).levels.emoji == 3


def test_a_tuned_model_streams_in_a_register_from_its_first_word(toy_adapter):
    with running(server.application(Local(Fluent.load(toy_adapter), quick_restyler()))) as url:
        whole = asker(url)(model="regdial:excited")
        chunks = list(asker(url)(model="regdial:excited", stream=True))
        assert whole.usage.prompt_tokens > asker(url)().usage.prompt_tokens  # by the words for its levels
    pieces = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices[0].delta.content]
    assert len(pieces) > 2 and "".join(pieces) == text_of(whole)
    assert chunks[-1].choices[0].regdial == whole.choices[0].regdial


def test_with_an_audience_replies_and_rewrites_are_in_its_voice(toy_adapter):
    fans = Audience(["u dont see a finish like that every day 👀", "what a round that was 🎉"] * 100)
    restyler = Restyler(lambda: Rewriter(fans.annotator), audience=fans)
    with running(server.application(Local(Fluent.load(toy_adapter), restyler))) as url:
        found = requests.post(f"{url}/rewrite", json={"text": "You don't need a ticket."}).json()
        whole = asker(url)()
        chunks = list(asker(url)(stream=True))
    assert found["text"] == "u dont need a ticket 👀"
    assert whole.choices[0].regdial["request"] == dict(fans.register.items())
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text_of(whole)


def test_models_measure_and_rewrite(url):
    assert "regdial:casual" in [one.id for one in openai.OpenAI(base_url=f"{url}/v1", api_key="-").models.list()]
    text = "cant make it tmrw 😭"
    assert Register(**requests.post(f"{url}/measure", json={"text": text}).json()["levels"]) == measure(text).levels
    found = requests.post(f"{url}/rewrite", json={"text": text, "register": "formal"}).json()
    assert found == rewrite(text, "formal", quick=True).as_dict()


def test_one_model_can_be_looked_up(url):
    models = openai.OpenAI(base_url=f"{url}/v1", api_key="-").models
    assert [models.retrieve(one.id) for one in models.list()] == models.list().data
    with pytest.raises(openai.NotFoundError, match="not a model"):
        models.retrieve("some/other")


def test_top_p_0_is_greedy(ask):
    assert text_of(ask(top_p=0)) == text_of(ask(temperature=0)) != text_of(ask())


def test_too_long_a_context_is_a_bad_request(ask):
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(messages=[{"role": "user", "content": "word " * 300}])
    assert (refusal.value.code, refusal.value.param) == ("context_length_exceeded", "messages")


def test_a_mistake_gets_its_status_in_openais_shape(url):
    chat, picture = "/v1/chat/completions", [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]
    bad_fields = [{"messages": []}, {"messages": picture}, {"messages": [{"role": []}]}, {"n": 0}, {"stop": ""}]
    bad_fields += [{"register": one} for one in ({"slang": 9}, {"slang": True}, {"polite": 1}, "loud", 3)]
    for status, path, request in [
        *((400, chat, {"json": ASKED | field}) for field in [*bad_fields, {"tools": [{}]}]),
        (400, chat, {"data": "{half", "headers": {"Content-Type": "application/json"}}),
        (400, "/rewrite", {"json": {"text": "no register"}}),
        (403, chat, {"json": ASKED, "headers": {"Host": "localhost.example.org"}}),
        (404, chat, {"json": ASKED | {"model": "regdial:loud", "stream": True}}),
        (404, "/v1/embeddings", {"json": {}}),
        (400, chat, {"json": ASKED | {"messages": [{"role": "user", "content": "word " * 300}], "stream": True}}),
        (413, chat, {"json": ASKED | {"user": "x" * server.MOST_BYTES}}),
        (413, "/measure", {"json": {"text": "x" * 20_001}}),
        (415, chat, {"data": json.dumps(ASKED), "headers": {"Content-Type": "text/plain"}}),
    ]:
        reply = requests.post(url + path, **request)
        assert (reply.status_code, set(reply.json()["error"])) == (status, {"message", "type", "param", "code"}), (
            request
        )


def test_another_host_needs_a_key_and_a_key_is_checked(local, command, monkeypatch):
    monkeypatch.delenv(server.KEY_VARIABLE, raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would have listened"))
        done = command("serve", "--host", "0.0.0.0")
    assert done.returncode == 2 and server.KEY_VARIABLE in done.stderr
    with running(server.application(local, "secret")) as url:
        assert text_of(asker(url, "secret")())
        with pytest.raises(openai.AuthenticationError):
            asker(url, "wrong")()
        assert "choose another --port" in command("serve", "--port", url.rpartition(":")[2]).stderr


def test_requests_join_a_running_batch_and_one_too_many_is_refused(ask, local, decoder, monkeypatch):
    each = [{"messages": [{"role": "user", "content": "so " * n + "we"}], "max_tokens": 4 + n} for n in range(5)]
    alone = [text_of(ask(**one)) for one in each]
    monkeypatch.setattr(server, "MOST_REQUESTS", 5)
    decoder.batches.clear()
    decoder.open.clear()
    with ThreadPoolExecutor(5) as pool:
        replies = [pool.submit(ask, **each[0])]
        until(lambda: decoder.batches)
        replies += [pool.submit(ask, **one) for one in each[1:]]
        until(lambda: len(local._waiting) == 5)  # the first waits too, until its step is done
        with pytest.raises(openai.RateLimitError):
            ask()
        decoder.open.set()
    assert [text_of(reply.result()) for reply in replies] == alone and decoder.batches == [1]


@contextmanager
def leaving(url, gate, path, body):
    """A client that posts, and hangs up at the end of the block."""
    with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as client:
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        client.sendall(f"{head}Content-Length: {len(json.dumps(body))}\r\n\r\n{json.dumps(body)}".encode())
        yield
    until(lambda: not gate._open_requests)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_rows(url, gate, local, decoder, stream):
    decoder.open.clear()
    with leaving(url, gate, "/v1/chat/completions", ASKED | {"stream": stream}):
        until(lambda: decoder.batches)
    requests.get(f"{url}/v1/models")
    decoder.open.set()
    until(local._worker.done)
    assert decoder.steps == 0


class Held:
    """A proposer that notes each batch, and proposes nothing once it may go on."""

    def __init__(self):
        self.batches, self.go_on = [], threading.Event()

    def propose(self, asks):
        if asks:
            self.batches.append([ask.text for ask in asks])
            self.go_on.wait(30)
        return [[] for _ in asks]


@pytest.fixture
def held(local, small):
    proposer = Held()
    local.restyler = Restyler(lambda: Rewriter(small.annotator, proposer, meaning_check()))
    return proposer


def test_a_client_that_leaves_frees_the_rewriter(url, gate, held):
    with leaving(url, gate, "/rewrite", {"text": "this is the first", "register": "formal"}):
        until(lambda: held.batches)
    requests.get(f"{url}/v1/models")
    held.go_on.set()
    assert requests.post(f"{url}/rewrite", json={"text": "", "register": "formal"}).ok
    assert len(held.batches) == 1  # it was not tried again


def test_rewrites_that_wait_are_written_in_one_batch(url, local, held):
    def post(text):
        return requests.post(f"{url}/rewrite", json={"text": text, "register": "formal"}).json()["source"]

    texts = [f"this is number {number}" for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        answers = [pool.submit(post, texts[0])]
        until(lambda: held.batches)
        answers += [pool.submit(post, text) for text in texts[1:]]
        until(lambda: len(local.restyler._waiting) == 3)
        held.go_on.set()
    assert [answer.result() for answer in answers] == texts and sorted(held.batches[-1]) == texts[1:]


def test_a_failed_batch_is_an_error_and_the_server_goes_on(ask, decoder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(decoder, "start", lambda *_: 1 / 0)
        for stream in (False, True):
            with pytest.raises(openai.APIError, match="the model failed"):
                list(ask(stream=stream))
    assert text_of(ask())


def test_an_upstreams_prose_is_restyled_and_the_rest_passes(monkeypatch):
    monkeypatch.delenv(upstream.KEY_VARIABLE, raising=False)
    code, seen = "```sh\necho u r late tmrw\n```", []
    call = {"id": "1", "type": "function", "function": {"name": "note", "arguments": '{"text": "see u tmrw"}'}}
    message = {"role": "assistant", "content": f"<think>ok u go</think>see u tmrw\n{code}", "tool_calls": [call]}

    async def complete(request):
        seen.append(await request.json())
        return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": "tool_calls"}]})

    tools = [{"type": "function", "function": {"name": "note"}}]
    with (
        socket.socket() as unheard,
        running(Starlette(routes=[Route("/v1/chat/completions", complete, methods=["POST"])])) as theirs,
    ):
        relay = upstream.Upstream(theirs, "large")
        with running(server.application(Relayed(relay, quick_restyler()))) as url:
            ask = asker(url)
            whole = ask(model="regdial:formal", tools=tools).choices[0].message
            assert re.fullmatch(f"<think>ok u go</think>[Ss]ee you tomorrow.?\n{code}", whole.content)
            first, last = (one.choices[0] for one in ask(tools=tools, stream=True, extra_body={"register": "formal"}))
            assert whole.tool_calls[0].to_dict() == call and first.delta.tool_calls[0].to_dict() == call | {"index": 0}
            assert (first.delta.content, last.finish_reason) == (whole.content, "tool_calls")
            assert seen == [ASKED | {"model": "large", "tools": tools}] * 2
            message["content"] = '{"note": "see u tmrw"}'
            assert text_of(ask(model="regdial:formal")) == message["content"]

            monkeypatch.setattr(upstream, "TIMEOUT", (1, 0.2))
            unheard.bind(("127.0.0.1", 0))
            relay.url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
            for said in ("no server answers", "gave no reply"):
                with pytest.raises(openai.InternalServerError, match=f"502.*{said}"):
                    ask(stream=True)
                unheard.listen()


def test_the_manuals_bot_runs(url, monkeypatch, capsys):
    (bot,) = re.findall(r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs/writing.md").read_text("utf-8"))
    monkeypatch.setenv("REGDIAL_URL", url)
    monkeypatch.setattr("sys.stdin", io.StringIO("How much is a sword?\nomg so cheap 😭😭\n"))
    exec(bot, names := {})
    assert len(bot.splitlines()) <= 20 and len(names["history"]) == 5
    assert names["reply"].choices[0].regdial["request"]["emoji"] == 3
    assert capsys.readouterr().out.endswith(text_of(names["reply"]) + "\n")


def test_a_connection_sends_each_reply_without_waiting_for_the_clients_acknowledgement():
    listener, _ = server.listen("127.0.0.1", 0)
    with listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
