"""Servers that speak OpenAI's API, each with its own habits, as stand-ins on loopback."""

from contextlib import contextmanager

import numpy as np
import openai
import pytest
from serving import ASKED, asker, quick_restyler, running, text_of
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from regdial.dials.register import PRESETS
from regdial.errors import UserError
from regdial.rewriting.proposing import Ask
from regdial.rewriting.upstream import KEY_VARIABLE, Upstream, key_for
from regdial.server import app as server
from regdial.server.answering import Relayed

ANSWER = "see u tmrw"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")


def reply(content, finish="stop"):
    message = {"role": "assistant", "content": content}
    return JSONResponse({"choices": [{"index": 0, "message": message, "finish_reason": finish}]})


def refusal(message, **more):
    return JSONResponse({"error": {"message": message, **more}}, 400)


@contextmanager
def standing_in(answer, models=("large",)):
    """The address of a server whose replies are `answer(body)`, and the requests that it has had."""
    seen = []

    async def complete(request):
        seen.append(request)
        return answer(await request.json())

    async def listed(request):
        seen.append(request)
        return JSONResponse({"data": [{"id": name} for name in models]})

    routes = [Route("/v1/chat/completions", complete, methods=["POST"]), Route("/v1/models", listed)]
    with running(Starlette(routes=routes)) as url:
        yield url, seen


@contextmanager
def relaying(answer, models=("large",)):
    with standing_in(answer, models) as (theirs, seen):
        app = server.application(Relayed(Upstream(theirs), quick_restyler()))
        with running(app) as url:
            yield url, seen


def candidates(url):
    ask = Ask("See you tomorrow.", PRESETS["casual"], "", np.random.default_rng(0), count=4)
    return Upstream(url).propose([ask])[0]


@pytest.mark.parametrize(
    "url, is_openai",
    [
        ("https://api.openai.com/v1", True),
        ("https://EU.api.openai.com", True),
        ("http://api.openai.com/v1", False),
        ("https://api.openai.com.example.org/v1", False),
        ("https://example.org/api.openai.com", False),
        ("https://example.org\\.api.openai.com/v1", False),
        ("http://localhost:11434/v1", False),
    ],
)
def test_openais_key_is_chosen_only_for_openai(url, is_openai, monkeypatch):
    assert key_for(url) == ("sk-for-openai" if is_openai else "")
    monkeypatch.setenv(KEY_VARIABLE, "ours")
    assert key_for(url) == "ours"


def test_another_server_is_sent_no_key_by_rewrite_or_serve():
    with standing_in(lambda body: reply(ANSWER)) as (url, by_rewrite):
        candidates(url)
    with relaying(lambda body: reply(ANSWER)) as (url, by_serve):
        asker(url, "the clients own")()
    assert {request.headers.get("authorization") for request in by_rewrite + by_serve} == {None}


def reasoning_model(body):
    for name in ("max_tokens", "temperature", "reasoning_effort"):
        if name in body:
            return refusal(f"Unsupported parameter: '{name}' is not supported with this model.", param=name)
    return reply(ANSWER)


def ollama(body):
    return reply(ANSWER) if body.get("reasoning_effort") == "none" else reply("", "length")


def ollama_that_must_think(body):
    if "reasoning_effort" in body:
        return refusal('invalid think value: "none"')
    return reply("", "length") if "max_tokens" in body else reply(ANSWER)


def vllm(body):
    if "max_tokens" in body:
        return reply("They want it", "length")
    return reply(f"They want it short.\n</think>\n\n{ANSWER}")


@pytest.mark.parametrize("answer", [reasoning_model, ollama, ollama_that_must_think, vllm])
def test_a_model_that_thinks_gives_its_answers_alone(answer):
    with standing_in(answer) as (url, seen):
        assert candidates(url) == [ANSWER] * 4
    assert len(seen) <= 8  # what a server refuses is learned once


def test_a_refusal_that_no_option_explains_is_an_error():
    with standing_in(lambda body: refusal("it is full")) as (url, _), pytest.raises(UserError, match="400.*it is full"):
        candidates(url)


def test_models_that_cannot_chat_are_passed_over():
    def answer(body):
        return reply(ANSWER) if body["model"] == "llama" else refusal(f'"{body["model"]}" does not support chat')

    models = ("nomic-embed-text:latest", "vectors:latest", "llama")
    with standing_in(answer, models) as (url, _):
        assert candidates(url) == [ANSWER] * 4
    with relaying(answer, models) as (url, _):
        assert text_of(asker(url)()) == ANSWER
    with standing_in(answer, models[:1]) as (url, _), pytest.raises(UserError, match="no model that can chat"):
        Upstream(url)


@pytest.mark.parametrize("thinking", ["ok u go\n</think>\n", "<think>ok u go</think>"])
def test_the_server_leaves_thinking_alone_and_json_after_it(thinking):
    answers = iter([ANSWER, '{"note": "see u tmrw"}'])
    with relaying(lambda body: reply(thinking + next(answers))) as (url, _):
        assert text_of(asker(url)(model="regdial:neutral")) == f"{thinking}See you tomorrow."
        assert text_of(asker(url)(model="regdial:neutral")) == thinking + '{"note": "see u tmrw"}'


def test_an_upstreams_400_reaches_the_client_as_it_was_and_is_sent_once():
    too_long = {"code": "context_length_exceeded", "param": "messages"}
    with relaying(lambda body: refusal("Too long.", **too_long)) as (url, seen):
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="-")  # with its usual retries
        with pytest.raises(openai.BadRequestError) as refused:
            client.chat.completions.create(**ASKED)
    assert refused.value.body == {"message": "Too long.", "type": "invalid_request_error", **too_long}
    assert [request.method for request in seen].count("POST") == 1


def test_an_upstreams_429_keeps_its_wait_and_loses_the_key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "sk-ours")
    busy = JSONResponse({"error": "slow, sk-ours"}, 429, {"Retry-After": "7"})
    with relaying(lambda body: busy) as (url, _), pytest.raises(openai.RateLimitError, match="slow") as refused:
        asker(url)(stream=True)
    assert refused.value.response.headers["Retry-After"] == "7" and "sk-ours" not in refused.value.response.text
