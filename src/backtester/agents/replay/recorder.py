"""One turn's calls to the broker and the model: bounded, and recorded or replayed."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from backtester.agents.broker.dispatch import Misses
from backtester.agents.broker.today import without_times
from backtester.agents.budget import ModelBudget
from backtester.agents.containment.fence import Fence
from backtester.agents.masks.fields import Field, field_of
from backtester.agents.model import ModelError
from backtester.agents.replay.cassette import CassetteError, Recorder, mismatch
from backtester.agents.tools.catalogue import PYTHON, RESEARCH
from backtester.agents.tools.client import TurnOver
from backtester.agents.tools.spec import Json
from backtester.agents.turns import Turn

if TYPE_CHECKING:
    from backtester.agents.session import Session

_UUID = re.compile(r"[\da-f]{8}(-?)[\da-f]{4}\1[\da-f]{4}\1[\da-f]{4}\1[\da-f]{12}", re.IGNORECASE)


@dataclass
class Playback:
    """The progress of recording or replaying a cassette, which may span more than one run."""

    recorder: Recorder
    fence: Fence
    turns: int = 0  # taken so far
    by_calls: bool = False  # replay recorded turns without calling the agent
    replay_until: int | None = None  # the close at which a probe ends; if set, nothing is recorded
    # The broker runs recorded tool calls again, and must give the recorded results. It can also run
    # them unchecked, or run only those for research, which keep memos but place no order.
    redo: Literal["checked", "unchecked", "research"] = "checked"
    canned: Callable[[Json], Json] | None = None  # answers in place of the model
    budget: ModelBudget = field(default_factory=ModelBudget)
    cut_short: list[int] = field(default_factory=list)  # turns that ran out of tool calls
    misses: Misses = field(default_factory=Misses)


class TurnRecorder:
    """Records or replays one turn's calls.

    Calls are matched by content rather than order, since an agent's threads may make them at once.
    """

    def __init__(self, session: "Session") -> None:
        self._session, self._playback, self._agent = session, session.playback, session.agent
        self._number, self._recorder = session.playback.turns, session.playback.recorder
        finished = self._recorder.cassette.turns
        self.is_replay = self._number <= len(finished)
        if self._playback.replay_until is not None and not self.is_replay:
            raise CassetteError(f"The cassette ends before turn {self._number}.")
        # The recorded calls not yet matched. A finished turn must repeat them all, and a second
        # attempt at an interrupted turn may reuse them.
        self._recorded = (
            list(finished[self._number - 1]) if self.is_replay else self._recorder.reopen()
        )
        self._lock, self._tool_calls = threading.RLock(), 0
        self._redone: set[int] = set()  # the ids of recorded calls that the broker has run again
        self._is_open, self._is_cut_short = True, False
        self._failure: Exception | None = None
        self.ending: Json = {}  # further facts for the record of the turn's end

    def tool(self, name: object, arguments: object) -> Json:
        with self._lock:
            self._require_open()
            self._tool_calls += 1
            if self._tool_calls > self._agent.max_tool_calls:
                self._is_open, self._is_cut_short = False, True
                raise TurnOver
            try:
                request = self._dated(name, _parsed(arguments))
            except RecursionError:
                request = self._request(name, "(nested too deeply)")  # which the broker refuses
            if self.is_replay:
                self._session.order_ids.pair(request, (c["request"] for c in self._left("tool")))
            return self._guarded(self._tool, request)

    def model(self, request: Json) -> Json:
        return self.proxied(self._session.boundary.scrub(request), self._ask)

    def proxied(self, request: Json, live: Callable[[Json], Json]) -> Json:
        """Make a model call that `live` answers, unless the cassette does. Nothing is redacted."""
        return self._guarded(partial(self._model, self._playback.canned or live), request)

    def repeat_tool_calls(self) -> None:
        for call in list(self._recorded):
            if call["kind"] == "tool":
                self._tool_calls += 1
                self._tool(call["request"])
            elif call["kind"] == "model" and self.is_replay:
                self._recorded.remove(call)
                self._playback.budget.calls += 1
                self._playback.budget.spend(call["request"], call["reply"])
            elif call["kind"] == "end":
                self._is_cut_short = bool(call["reply"].get("cut_short"))

    def close(self) -> None:
        """End the turn, and raise any failure of ours again, even if the agent caught it."""
        with self._lock:
            self._is_open = False
        if self._failure:
            raise self._failure

    def finish(self, turn: Turn) -> None:
        ending = self._session.boundary.outward({"now": turn.now, "phase": turn.phase})
        if self.is_replay and len(self._recorded) > 1:
            left = self._recorded[0]["request"]
            raise mismatch(f"Turn {self._number} leaves out a recorded call", left, None)
        self._exchange("end", ending, lambda: {"cut_short": self._is_cut_short, **self.ending})
        self._playback.cut_short += [self._number] * self._is_cut_short

    def _guarded(self, step: Callable[[Json], Json], request: Json) -> Json:
        self._require_open()
        ids = self._session.order_ids
        try:
            return ids.as_drawn(step(ids.as_recorded(request)))
        except Exception as error:
            self._failure, self._is_open = self._failure or error, False
            raise TurnOver from None  # the agent must not see our errors, which are not masked

    def _dated(self, name: object, arguments: object) -> Json:
        """Return a request whose dates from the machine's clock are moved to the simulated one.

        A replay comes on another day, so it takes such dates from the recorded call.
        """
        moved = self._session.today.moved(arguments)
        request = self._request(name, moved)
        if not self.is_replay or (
            moved == arguments and not self._session.today.are_foreign(arguments)
        ):
            return request
        alike = [
            other
            for other in (call["request"] for call in self._left("tool"))
            if other["name"] == request["name"]
            and without_times(other["arguments"]) == without_times(request["arguments"])
        ]
        return request if request in alike or not alike else alike[0]

    def _request(self, name: object, arguments: object) -> Json:
        """Redact a request, but keep its two keys even if one of them is also a firm's alias."""
        given = {"name": name, "arguments": arguments}
        return dict(zip(given, self._session.boundary.scrub(given).values(), strict=True))

    def _require_open(self) -> None:
        if not self._is_open:
            raise TurnOver

    def _tool(self, request: Json) -> Json:
        broker = self._session.broker
        if request["name"] == PYTHON.name:
            return self._exchange("tool", request, lambda: broker.call(**request))
        if self.is_replay:
            self._redo(request)
            return self._exchange("tool", request, dict)
        result = broker.call(**request)
        self._recorder.add("tool", request, result)
        return result

    def _redo(self, request: Json) -> None:
        """Run a recorded call on the broker again, and check that it gives the recorded result.

        An agent's threads or tasks may arrive in any order, so for them any earlier recorded calls
        are run first.
        """
        calls = [call for call in self._left("tool") if call["request"]["name"] != PYTHON.name]
        if self._playback.redo == "research":
            calls = [c for c in calls if any(c["request"]["name"] == t.name for t in RESEARCH)]
        requests = [call["request"] for call in calls]
        if request not in requests:
            return
        at = requests.index(request)
        for call in calls[0 if self._session.thread.is_concurrent() else at : at + 1]:
            if id(call) not in self._redone:
                self._redone.add(id(call))
                result = self._session.broker.call(**call["request"])
                if result != call["reply"] and self._playback.redo == "checked":
                    what = (
                        f"In turn {self._number}, {call['request']['name']} gives another result, "
                        "as when the bars, start, model cutoff, costs or limits have changed"
                    )
                    raise mismatch(what, call["reply"], result)

    def _left(self, kind: str) -> list[Json]:
        return [call for call in self._recorded if call["kind"] == kind]

    def _model(self, live: Callable[[Json], Json], request: Json) -> Json:
        with self._lock:
            self._playback.budget.admit(self._agent)
        try:
            reply = self._exchange("model", request, lambda: live(json.loads(json.dumps(request))))
        except ModelError as error:
            where = f"The run stopped in turn {self._number}. With a cassette, it resumes there."
            raise ModelError(f"{error} {where}") from error.__cause__
        with self._lock:
            self._playback.budget.spend(request, reply)
        return reply

    def _ask(self, request: Json) -> Json:
        if (model := self._agent.model) is None:
            raise ModelError("The agent asks a model, but has none. Pass Agent(..., model=).")
        return dict(self._session.boundary.scrub(model.ask(request)))

    def _exchange(self, kind: str, request: Json, live: Callable[[], Json]) -> Json:
        """Return the recorded reply to this request, or else call `live()` and record that."""
        with self._lock:
            alike = self._left(kind)
            match = next((call for call in alike if call["request"] == request), None)
            if match:
                self._recorded.remove(match)
            elif self.is_replay:
                nearest = alike[0]["request"] if alike else None
                raise mismatch(f"Turn {self._number} departs from the cassette", nearest, request)
        reply: Json = json.loads(json.dumps(match["reply"])) if match else live()
        with self._lock:
            if not self.is_replay and (self._is_open or kind == "end"):
                self._recorder.add(kind, request, reply)
        return reply


def _parsed(arguments: Any) -> Any:
    """Parse a call's arguments.

    Malformed ones are returned as they are, for the broker to refuse.
    """
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            return arguments
    if not isinstance(arguments, Mapping):
        return {} if arguments is None else arguments
    # In JSON, a NaN for a limit price would become null, and so no limit.
    return {
        name: str(value) if _is_no_number(value) else value for name, value in arguments.items()
    }


def _is_no_number(value: Any) -> bool:
    if isinstance(value, Decimal):
        return not value.is_finite()
    return value is pd.NA or (isinstance(value, float | np.floating) and not np.isfinite(value))


class OrderIds:
    """Matches the random UUIDs that a replayed agent gives its orders to the recorded ones."""

    def __init__(self) -> None:
        self._recorded: dict[str, str] = {}
        self._drawn: dict[str, str] = {}

    def pair(self, request: Json, recorded: Iterable[Json]) -> None:
        """If the request equals a recorded one but for a new UUID, pair the two UUIDs for good."""
        if (new := _id_in(request)) is None or new in self._recorded:
            return
        alike = [
            old
            for other in recorded
            if (old := _id_in(other))
            and old not in self._drawn
            and _renamed(request, {new: old}) == other
        ]
        if alike:
            old = new if new in alike else alike[0]
            self._recorded[new], self._drawn[old] = old, new

    def as_recorded(self, request: Json) -> Json:
        return _renamed(request, self._recorded)

    def as_drawn(self, reply: Json) -> Json:
        return _renamed(reply, self._drawn)


def _id_in(request: Json) -> str | None:
    arguments = request["arguments"] if isinstance(request["arguments"], dict) else {}
    own = (str(value) for key, value in arguments.items() if field_of(key) is Field.OWN_ID)
    return next((found[0] for found in map(_UUID.search, own) if found), None)


def _renamed(value: Json, names: Mapping[str, str]) -> Json:
    if not names:
        return value
    return dict(json.loads(_UUID.sub(lambda id_: names.get(id_[0], id_[0]), json.dumps(value))))
