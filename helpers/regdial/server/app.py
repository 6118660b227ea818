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
from regdial.rewriting.rewriter import MAX_CHARS
from regdial.server import api
from regdial.server.answering import MOST_REQUESTS, Local, Relayed
from regdial.server.api import Refusal

KEY_VARIABLE = "REGDIAL_API_KEY"
MOST_BYTES = 2**20  # of a request
_UPLOAD_SECONDS = 30


def _json(content: api.Json, status: int = 200) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")


async def _refused(request: Request, error: Exception) -> Response:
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


class _Gate:
    """Who may ask, and how much. It reads each request's body, and cancels the work of a client that leaves."""

    def __init__(self, app: ASGIApp, key: str) -> None:
        self._app, self._key, self._open = app, key, 0

    async def _admit(self, request: Request) -> bytes:
        """A web page can post a form to loopback, or point its own name at it. It can do neither with these checks."""
        given = request.headers.get("authorization", "").encode("latin-1")
        if self._key and not hmac.compare_digest(given, f"Bearer {self._key}".encode()):
            raise Refusal(401, "invalid_api_key", f"the key is wrong or missing; send the server's {KEY_VARIABLE}.")
        host = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]").lower()
        if not self._key and not _is_loopback(host):
            raise Refusal(403, "foreign_host", f"with no {KEY_VARIABLE}, this server answers only as localhost.")
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if request.method == "POST" and kind != "application/json":
            raise Refusal(415, "not_json", "the body must be JSON; send the header Content-Type: application/json.")
        if self._open > MOST_REQUESTS:
            raise Refusal(429, "queue_full", f"{MOST_REQUESTS} requests are waiting; try again soon.", retry_after="1")
        body = bytearray()
        async for piece in request.stream():
            if len(body := body + piece) > MOST_BYTES:
                raise Refusal(413, "request_too_large", f"a request may have {MOST_BYTES:,} bytes; send less.")
        return bytes(body)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, self._open = Request(scope, receive), self._open + 1
        try:
            scope["body"] = await asyncio.wait_for(self._admit(request), _UPLOAD_SECONDS)
            work = asyncio.ensure_future(self._app(scope, asyncio.Future, send))  # only the gate hears the client
            left = asyncio.ensure_future(receive())
            await asyncio.wait((work, left), return_when=asyncio.FIRST_COMPLETED)
            left.cancel()
            work.result() if work.done() else work.cancel()
        except Refusal as error:
            await (await _refused(request, error))(scope, receive, send)
        except TimeoutError:
            await (await _refused(request, Refusal(408, "timeout", "the body came too slowly.")))(scope, receive, send)
        except ClientDisconnect:
            return  # nobody is left to tell
        finally:
            self._open -= 1


def _text_request(request: Request) -> api.TextRequest:
    if len((asked := api.TextRequest.model_validate_json(request.scope["body"])).text) > MAX_CHARS:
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
        asked = api.ChatRequest.model_validate_json(body := request.scope["body"])
        if asked.stream and isinstance(source, Local) and source.can_stream(asked):
            chunks = source.stream(asked, source.completions(asked))
        else:
            reply = await source.reply(asked, json.loads(body))
            if not asked.stream:
                return _json(reply | asked.head("chat.completion"))
            chunks = api.chunks_of(reply)
        return StreamingResponse(api.events(asked, chunks), media_type="text/event-stream")

    async def measure(request: Request) -> Response:
        found = annotator.measure(text := _text_request(request).text)
        return _json({"text": text, "levels": dict(found.levels.items()), "raw": found.raw, "tokens": found.tokens})

    async def rewrite(request: Request) -> Response:
        asked = _text_request(request)
        return _json((await source.restyler.rewrite(asked.text, asked.wanted(annotator), asked.seed)).as_dict())

    posts = {"/v1/chat/completions": complete, "/measure": measure, "/rewrite": rewrite}
    routes = [Route("/v1/models", models), Route("/v1/models/{name:path}", model)]
    routes += [Route(path, call, methods=["POST"]) for path, call in posts.items()]
    errors = dict.fromkeys((UserError, ValidationError, HTTPException, Exception), _refused)
    return _Gate(Starlette(routes=routes, exception_handlers=errors), key)


def listen(host: str, port: int) -> tuple[socket.socket, str]:
    """The server's socket and its key. They come before the model, so that a mistake is named at once."""
    if not (key := os.environ.get(KEY_VARIABLE, "").strip()) and not _is_loopback(host):
        raise UserError(f"--host {host} lets other machines in; set {KEY_VARIABLE} to a secret that clients must send.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET), key
    except (OSError, OverflowError) as error:
        raise UserError(f"cannot listen on {host}, port {port} ({error}); choose another --port or --host.") from None


def server_of(app: ASGIApp) -> uvicorn.Server:
    quiet = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=5)
    return uvicorn.Server(quiet)
