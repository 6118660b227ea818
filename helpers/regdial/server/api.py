"""What the server reads and writes, in the shapes of OpenAI's API."""

import json
import time
from collections.abc import AsyncIterator
from secrets import token_hex
from typing import Annotated, Any

from pydantic import BaseModel, Field, StrictInt, ValidationError

from regdial.dials.annotator import Annotator
from regdial.dials.register import PRESETS, Register
from regdial.errors import UserError
from regdial.llama.chat_template import TooLong, Turn
from regdial.rewriting.jobs import register_of
from regdial.rewriting.upstream import Refused

Json = dict[str, Any]
MODELS = {"regdial": Register()} | {f"regdial:{name}": preset for name, preset in PRESETS.items()}
_CLIENTS_TO_MEND = (400, 413, 422, 429)
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_Levels = Annotated[str | dict[str, StrictInt | None] | None, Field(alias="register")]
_Stop = Annotated[str, Field(min_length=1, max_length=200)]


class Refusal(UserError):
    """A mistake with its own HTTP status. Any other `UserError` is a 400."""

    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param
        self.retry_after = retry_after  # the header's value


class _Fault(BaseModel):
    message: str
    code: Any = None
    param: str | None = None


class _ErrorBody(BaseModel):
    error: _Fault


def passed_on(refused: Refused) -> Refusal:
    """An upstream's error for our client. One that the client can mend keeps its status: clients send a 502 again."""
    if refused.status not in _CLIENTS_TO_MEND:
        return Refusal(502, "upstream_error", str(refused))
    try:
        fault = _ErrorBody.model_validate_json(refused.said).error
    except ValidationError:  # it is not in OpenAI's shape
        fault = _Fault(message=refused.said[:1000])
    code = fault.code if isinstance(fault.code, str) else "upstream_error"
    return Refusal(refused.status, code, fault.message, fault.param, refused.retry_after)


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ValidationError):
        fault = error.errors()[0]
        param = str(fault["loc"][0]) if fault["loc"] else None
        return Refusal(400, "invalid_request", f"{param or 'the body'}: {fault['msg']}.", param)
    if isinstance(error, TooLong):
        return Refusal(400, "context_length_exceeded", str(error), "messages")
    return Refusal(400, "invalid_request", str(error))


def _error_type(status: int) -> str:
    if status >= 500:
        return "server_error"
    if status == 429:
        return "rate_limit_error"
    return "invalid_request_error"


def error_reply(error: Exception) -> tuple[int, Json]:
    """The HTTP status and the body that tell a client of `error`."""
    refusal = _as_refusal(error)
    body = {"message": str(refusal), "type": _error_type(refusal.status), "param": refusal.param, "code": refusal.code}
    return refusal.status, {"error": body}


def check_model(name: str) -> None:
    if name not in MODELS:
        raise Refusal(404, "model_not_found", f"{name[:80]} is not a model; choose from {', '.join(MODELS)}.")


def model_card(name: str) -> Json:
    check_model(name)
    return {"id": name, "object": "model", "created": 0, "owned_by": "regdial"}


def _combine_registers(annotator: Annotator, *asked: str | Register | dict[str, int | None] | None) -> Register:
    """Each is a preset or levels, and a later one wins."""
    levels: list[tuple[str, int | None]] = []
    for one in asked:
        if isinstance(one, dict):
            levels += one.items()
        elif one is not None:
            levels += register_of(one).items()
    return annotator.check(Register.of(levels))


def _text_of(content: Any) -> str | None:
    """A message's content is a string or a list of parts. This is None unless all of it is text."""
    parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
    if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
        return None
    return "\n".join(part["text"] for part in parts)


class TextRequest(BaseModel):
    text: str
    levels: _Levels = None
    seed: int = 0

    def wanted(self, annotator: Annotator, has_audience: bool) -> Register:
        register = _combine_registers(annotator, self.levels)
        if register == Register() and not has_audience:
            raise UserError('no register was asked for; add "register", as a preset\'s name or as levels.')
        return register


class ChatRequest(BaseModel):
    """Fields that are not named here go to an upstream server, and are otherwise ignored."""

    model: str = "regdial"
    messages: list[Json] = Field(min_length=1)
    levels: _Levels = None
    stream: bool | None = None
    stream_options: Json | None = None
    seed: int | None = None
    n: int | None = Field(None, ge=1, le=16)
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] | None = None
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    tools: list[Any] | None = None
    response_format: Json | None = None

    def wanted(self, annotator: Annotator) -> Register:
        check_model(self.model)
        return _combine_registers(annotator, MODELS[self.model], self.levels)

    @property
    def wants_prose(self) -> bool:
        return (self.response_format or {}).get("type", "text") == "text"

    def turns(self) -> list[Turn]:
        """The messages, for a model that reads only text."""
        if self.tools or not self.wants_prose:
            raise UserError("tools and response_format need a larger model; start the server with --upstream URL.")
        turns = []
        for number, message in enumerate(self.messages):
            role = _ROLES.get(str(message.get("role")))
            text = _text_of(message.get("content"))
            if role is None or text is None:
                raise UserError(f"messages[{number}] needs text as its content, and a role among {', '.join(_ROLES)}.")
            turns.append({"role": role, "content": text})
        return turns

    def head(self, kind: str) -> Json:
        """The fields that open a reply, or each of its chunks."""
        return {"id": f"chatcmpl-{token_hex(12)}", "object": kind, "created": int(time.time()), "model": self.model}


def chunk(index: int, delta: Json, **more: Any) -> Json:
    return {"choices": [{"index": index, "delta": delta, "finish_reason": None} | more]}


async def chunks_of(reply: Json) -> AsyncIterator[Json]:
    """A whole reply, as a stream would have carried it."""
    for index, choice in enumerate(reply["choices"]):
        delta = choice.pop("message")
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [call | {"index": number} for number, call in enumerate(calls)]
        yield chunk(index, delta)
        yield chunk(index, {}, **{key: value for key, value in choice.items() if key != "index"})
    yield {"choices": [], "usage": reply.get("usage")}


async def events(asked: ChatRequest, chunks: AsyncIterator[Json]) -> AsyncIterator[str]:
    """The chunks as server-sent events."""
    head = asked.head("chat.completion.chunk")
    include_usage = (asked.stream_options or {}).get("include_usage")
    try:
        async for one in chunks:
            if one["choices"] or include_usage:
                yield f"data: {json.dumps(head | one)}\n\n"
    except UserError as error:  # the status has been sent already
        _, body = error_reply(error)
        yield f"data: {json.dumps(body)}\n\n"
    yield "data: [DONE]\n\n"
