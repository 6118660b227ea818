"""`regdial serve`: OpenAI's chat API with dials, on Starlette and uvicorn."""

import asyncio
import hmac
import json
import os
import re
import socket
from contextlib import suppress
from ipaddress import ip_address

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from regdial.errors import UserError
from regdial.rewriting.jobs import MAX_CHARS
from regdial.server import api
from regdial.server.answering import MOST_REQUESTS, Local, Relayed
from regdial.server.api import Refusal

KEY_VARIABLE = "REGDIAL_API_KEY"
MOST_BYTES = 2**20  # of a request
_UPLOAD_SECONDS = 30


def _json(content: api.Json, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


async def _error_response(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, "unknown_url", "no such call; chat at POST /v1/chat/completions.")
    elif not isinstance(error, UserError | ValidationError):  # Starlette raises it again, for the log
        error = Refusal(500, "server_failed", "the server failed; its log says why.")
    status, content = api.error_reply(error)
    response = _json(content, status)
    if isinstance(error, Refusal) and error.retry_after:
        response.headers["Retry-After"] = error.retry_after
    return response


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def _host_name(request: Request) -> str:
    """The Host header, without its port or the brackets of an IPv6 address."""
    host = re.sub(r":\d+$", "", request.headers.get("host", ""))
    return host.strip("[]").lower()


class _Gate:
    """Who may ask, and how much. It reads each request's body, and cancels the work of a client that leaves."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app = app
        self._key = key
        self._open_requests = 0

    def _check_sender(self, request: Request) -> None:
        """A web page can post a form to loopback, or point its own name at it. It can do neither with these checks."""
        if self._key:
            given = request.headers.get("authorization", "").encode("latin-1")
            if not hmac.compare_digest(given, f"Bearer {self._key}".encode()):
                raise Refusal(401, "invalid_api_key", f"the key is wrong or missing; send the server's {KEY_VARIABLE}.")
        elif not _is_loopback(_host_name(request)):
            raise Refusal(403, "foreign_host", f"with no {KEY_VARIABLE}, this server answers only as localhost.")
        media_type, _, _ = request.headers.get("content-type", "").partition(";")
        if request.method == "POST" and media_type.strip().lower() != "application/json":
            raise Refusal(415, "not_json", "the body must be JSON; send the header Content-Type: application/json.")

    async def _admit(self, request: Request) -> bytes:
        """Return the body of a request that may go on."""
        self._check_sender(request)
        if self._open_requests > MOST_REQUESTS:
            raise Refusal(429, "queue_full", f"{MOST_REQUESTS} requests are waiting; try again soon.", retry_after="1")
        body = bytearray()
        async for piece in request.stream():
            body += piece
            if len(body) > MOST_BYTES:
                raise Refusal(413, "request_too_large", f"a request may have {MOST_BYTES:,} bytes; send less.")
        return bytes(body)

    async def _serve_until_client_leaves(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.ensure_future(self._app(scope, asyncio.Future, send))  # only the gate hears the client
        client_left = asyncio.ensure_future(receive())
        await asyncio.wait((work, client_left), return_when=asyncio.FIRST_COMPLETED)
        client_left.cancel()
        if work.done():
            work.result()  # which raises what the work raised
        else:
            work.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        self._open_requests += 1
        try:
            scope["body"] = await asyncio.wait_for(self._admit(request), _UPLOAD_SECONDS)
            await self._serve_until_client_leaves(scope, receive, send)
        except Refusal as error:
            response = await _error_response(request, error)
            await response(scope, receive, send)
        except TimeoutError:
            response = await _error_response(request, Refusal(408, "timeout", "the body came too slowly."))
            await response(scope, receive, send)
        except ClientDisconnect:
            return  # nobody is left to tell
        finally:
            self._open_requests -= 1


def _text_request(request: Request) -> api.TextRequest:
    asked = api.TextRequest.model_validate_json(request.scope["body"])
    if len(asked.text) > MAX_CHARS:
        message = f"that text has {len(asked.text):,} characters; send at most {MAX_CHARS:,} at a time."
        raise Refusal(413, "context_length_exceeded", message)
    return asked


def application(source: Local | Relayed, key: str = "") -> ASGIApp:
    annotator = source.restyler.annotator

    async def models(request: Request) -> Response:
        return _json({"object": "list", "data": [api.model_card(name) for name in api.MODELS]})

    async def model(request: Request) -> Response:
        return _json(api.model_card(request.path_params["name"]))

    async def complete(request: Request) -> Response:
        body = request.scope["body"]
        asked = api.ChatRequest.model_validate_json(body)
        if asked.stream and isinstance(source, Local) and source.can_stream(asked):
            chunks = source.stream(asked, source.completions(asked))
        else:
            reply = await source.reply(asked, json.loads(body))
            if not asked.stream:
                return _json(reply | asked.head("chat.completion"))
            chunks = api.chunks_of(reply)
        return StreamingResponse(api.events(asked, chunks), media_type="text/event-stream")

    async def measure(request: Request) -> Response:
        text = _text_request(request).text
        found = annotator.measure(text)
        return _json({"text": text, "levels": dict(found.levels.items()), "raw": found.raw, "tokens": found.tokens})

    async def rewrite(request: Request) -> Response:
        asked = _text_request(request)
        register = asked.wanted(annotator, has_audience=source.restyler.audience is not None)
        rewritten = await source.restyler.rewrite(asked.text, register, asked.seed)
        return _json(rewritten.as_dict())

    routes = [
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/measure", measure, methods=["POST"]),
        Route("/rewrite", rewrite, methods=["POST"]),
    ]
    errors = dict.fromkeys((UserError, ValidationError, HTTPException, Exception), _error_response)
    return _Gate(Starlette(routes=routes, exception_handlers=errors), key)


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The server's socket and its key. They come before the model, so that a mistake is named at once."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key and not _is_loopback(host):
        raise UserError(f"--host {host} lets other machines in; set {KEY_VARIABLE} to a secret that clients must send.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host}, port {port} ({error}); choose another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a reply's body follows its head by 40 ms
    return listener, key


def server_of(app: ASGIApp) -> uvicorn.Server:
    quiet = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=5)
    return uvicorn.Server(quiet)
