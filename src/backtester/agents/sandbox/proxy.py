"""The sandbox's one way to a model. It adds the key, and checks each request and reply.

A call is recorded as `{"path", "body"}`. Its reply is `{"status", "body"}`, or `{"status",
"events"}` for a stream, which is read to its end and checked before the agent gets any of it.
"""

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from backtester.agents.model import (
    ChatEndpoint,
    Model,
    ModelError,
    called_elsewhere,
    objects_in,
)
from backtester.agents.sandbox.hiding import SHORTEST_SECRET
from backtester.agents.sandbox.policy import (
    CHAT,
    FIELDS,
    MESSAGES,
    denials,
    has_reached_out,
    is_same_model,
)
from backtester.agents.tools.spec import Json
from backtester.agents.web.server import HttpReply, HttpRequest, Route, ServedBroker

# Makes a call: from the cassette, or else by calling its second argument. It raises TurnOver.
Exchange: TypeAlias = Callable[[Json, Callable[[Json], Json]], Json]

NO_KEY = "no-key-is-needed-here"
PREFIXES = {"OPENAI": "/openai/v1", "ANTHROPIC": "/anthropic"}
PROVIDERS = {"OPENAI": "https://api.openai.com/v1", "ANTHROPIC": "https://api.anthropic.com"}
PASSED_HEADERS = ("anthropic-version", "anthropic-beta")
OWN_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
AGENTS_FAULTS = (400, 413, 422)  # which it is told of, such as too long a prompt
LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete")
TIMEOUT_SECONDS = 600


class ModelProxy:
    """Serves one run's model calls.

    Args:
        model: The declared model, if any. No other may be called.
        earlier: The run's recorded model calls so far. None in live trading, where there is no
            future for a stored reply to hold.
        certified: In live trading, the models that answered in the certified run.
    """

    def __init__(
        self,
        model: Model | None,
        earlier: Iterable[Json] | None,
        certified: Collection[str] | None = None,
    ) -> None:
        self._model, self._certified = model, certified
        self._issued = None if earlier is None else {i for c in earlier for i in _ids(c["reply"])}
        self.last_denial: str | None = None

    def routes(self, exchange: Exchange) -> list[Route]:
        return [
            Route(
                f"{prefix}/",
                partial(self._handle, exchange, prefix),
                {f"{name}_BASE_URL": f"{{base}}{prefix}", f"{name}_API_KEY": NO_KEY},
            )
            for name, prefix in PREFIXES.items()
        ]

    def _handle(
        self, exchange: Exchange, prefix: str, request: HttpRequest, broker: ServedBroker
    ) -> HttpReply:
        call = {"path": request.path.removeprefix(prefix), "body": request.json()}
        reply = exchange(call, partial(self._answer, request.headers))
        self.last_denial = reply.get("denied", self.last_denial)
        if self._issued is not None:
            self._issued.update(_ids(reply))
        if "events" not in reply:
            return HttpReply(reply["status"], reply["body"])
        wants_usage = _as_dict(call["body"].get("stream_options")).get("include_usage")
        shown = (event for event in reply["events"] if wants_usage or not _is_only_usage(event))
        stream = "".join(map(_event_text, shown)).encode()
        return HttpReply(reply["status"], stream, {"Content-Type": "text/event-stream"})

    def _answer(self, headers: Mapping[str, str], call: Json) -> Json:
        path, body, model = call["path"], call["body"], self._model
        if path not in FIELDS or not isinstance(body, dict):
            return _denied(f"a call to {path[:80]}, which is no request for a model's reply")
        if denial := next(denials(path, body, self._issued), None) or self._undeclared(body):
            return _denied(denial[:200])
        body = {**(model.sampling if model else {}), **body}
        if model is None or model.call is called_elsewhere:
            reply = _posted(_endpoint_for(path, body["model"]), path, body, headers)
        elif isinstance(model.call, ChatEndpoint) and path != MESSAGES:
            reply = _posted(model.call, path, body, headers)
        elif path == CHAT:
            reply = _called(model, body)
        else:
            return _denied(f"a call to {path}, which the Agent's Model does not serve")
        self._require_sound(call, reply)
        return reply

    def _undeclared(self, body: Json) -> str | None:
        if self._certified is not None and not self._certified:
            return "a model, although it called none when it was certified"
        if (model := self._model) is None:
            return None
        if not is_same_model(body["model"], model.id):
            return f"the model {body['model']!r}, although {model.id!r} was declared"
        other = (name for name, value in model.sampling.items() if body.get(name, value) != value)
        return next((f"another {name} than was declared" for name in other), None)

    def _require_sound(self, call: Json, reply: Json) -> None:
        if has_reached_out(reply):
            raise ModelError(
                f"The reply of {call['body']['model']} shows that its provider searched or "
                "fetched for it, so it was not passed on. Use a model that does neither."
            )
        for name in models_in([{"request": call, "reply": reply}]):
            if self._model and not is_same_model(name, self._model.id):
                raise ModelError(
                    f"{self._model.id} was declared, but the reply came from {name}, whose cutoff "
                    "may be another. Make the agent call the model by that name, and declare it."
                )
            if self._certified is not None and name not in self._certified:
                raise ModelError(
                    f"The reply came from {name}, but the agent was certified with "
                    f"{', '.join(self._certified)}. Verify it again with this model."
                )


def models_in(calls: Iterable[Json]) -> list[str]:
    """Return the models that answered these calls, as their replies name them."""
    found: set[str] = set()
    for call in calls:
        if call["reply"].get("status") == 200:
            named = (part.get("model") for part in objects_in(call["reply"]))
            names = {name for name in named if name and isinstance(name, str)}
            found |= names or {call["request"]["body"]["model"]}
    return sorted(found)


def _endpoint_for(path: str, model: str) -> ChatEndpoint:
    """Return the provider that our own environment names, as its SDK would find it."""
    name = "ANTHROPIC" if path == MESSAGES else "OPENAI"
    url, key = (os.environ.get(f"{name}_{part}") or None for part in ("BASE_URL", "API_KEY"))
    if not (url or key):
        raise ModelError(
            f"The agent calls {model}, but Probation has no key for it. Set {name}_API_KEY, or "
            f"{name}_BASE_URL for a server of your own, where you run Probation. It reads no .env."
        )
    made = Model.openai_compatible(
        url or PROVIDERS[name], model, api_key=key, timeout=TIMEOUT_SECONDS
    )
    assert isinstance(made.call, ChatEndpoint)
    return replace(made.call, key_name=f"{name}_API_KEY")


def _posted(endpoint: ChatEndpoint, path: str, body: Json, given: Mapping[str, str]) -> Json:
    if path == MESSAGES:
        headers = {name: given[name] for name in PASSED_HEADERS if name in given}
        headers["x-api-key"] = endpoint.key or NO_KEY
    else:
        headers = {name: os.environ[own] for own, name in OWN_HEADERS.items() if own in os.environ}
    if path == CHAT and body.get("stream"):  # or the stream would not count its tokens
        body["stream_options"] = _as_dict(body.get("stream_options")) | {"include_usage": True}
    status, content = endpoint.send(path, json.dumps(body).encode(), headers)
    text = content.decode(errors="replace")
    # A local server takes any key, and hiding one such as "x" would garble the reply.
    if endpoint.key is None or len(endpoint.key) >= SHORTEST_SECRET:
        text = endpoint.without_keys(text)
    if isinstance(whole := _parsed(text), dict):
        if status in AGENTS_FAULTS or (status == 200 and not whole.get("error")):
            return {"status": status, "body": whole}
    elif status == 200 and body.get("stream") and _is_complete(events := _events(text)):
        return {"status": status, "events": events}
    raise endpoint.failure(status, content)


def _called(model: Model, body: Json) -> Json:
    """Ask a Model of the user's own, which gives whole replies. A stream is made of one chunk."""
    request = {name: value for name, value in body.items() if not name.startswith("stream")}
    try:
        reply = dict(_parsed(json.dumps(model.ask(request))))
        given = {"events": _as_stream(reply)} if body.get("stream") else {"body": reply}
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        raise ModelError(
            f"The reply of {model.id} is not a chat completion in plain JSON ({error!r}). "
            'Return one such as {"choices": [{"message": {"role": "assistant", "content": ""}}]}.'
        ) from None
    return {"status": 200, **given}


def _as_stream(reply: Json) -> list[Json]:
    choices = []
    for at, choice in enumerate(reply.get("choices", ())):
        delta = dict(choice["message"])
        if calls := delta.get("tool_calls"):
            delta["tool_calls"] = [{"index": index, **call} for index, call in enumerate(calls)]
        choices.append({"index": at, "delta": delta, "finish_reason": choice.get("finish_reason")})
    chunk = reply | {"object": "chat.completion.chunk", "choices": choices}
    return [{"data": chunk}, {"data": "[DONE]"}]


def _denied(what: str) -> Json:
    error = {"type": "permission_error", "message": f"Probation's sandbox denies {what}."}
    return {"status": 403, "body": {"type": "error", "error": error}, "denied": what}


def _events(text: str) -> list[Json]:
    """Parse server-sent events into their names and data."""
    events = []
    for block in re.sub(r"\r\n?", "\n", text).split("\n\n"):
        fields = re.findall(r"(?m)^(event|data): ?(.*)", block)
        if data := "\n".join(value for name, value in fields if name == "data"):
            event: Json = {name: value for name, value in fields if name == "event"}
            events.append(event | {"data": _parsed(data)})
    return events


def _is_complete(events: list[Json]) -> bool:
    """Whether a stream came to its end, rather than to an error or a lost connection."""
    parts = [_as_dict(event["data"]) for event in events]
    kinds = [part.get("type") for part in parts]
    if "error" in kinds or any(part.get("error") for part in parts):
        return False
    has_ended = any(kind in kinds for kind in LAST_EVENTS)
    is_done = any(event["data"] == "[DONE]" for event in events)
    return has_ended or is_done or any(part.get("finish_reason") for part in objects_in(parts))


def _event_text(event: Json) -> str:
    data = event["data"] if isinstance(event["data"], str) else json.dumps(event["data"])
    name = f"event: {event['event']}\n" if "event" in event else ""
    return name + "".join(f"data: {line}\n" for line in data.split("\n")) + "\n"


def _is_only_usage(event: Json) -> bool:
    return _as_dict(event["data"]).get("choices") == [] and bool(event["data"].get("usage"))


def _ids(reply: Json) -> set[str]:
    return {part["id"] for part in objects_in(reply) if isinstance(part.get("id"), str)}


def _parsed(text: str) -> Any:
    """Parse a reply. A number that no cassette could hold, such as -Infinity, stays as text."""
    try:
        return json.loads(
            text, parse_constant=str, parse_float=lambda s: s if math.isinf(float(s)) else float(s)
        )
    except (ValueError, RecursionError):
        return text


def _as_dict(value: object) -> Json:
    return value if isinstance(value, dict) else {}
