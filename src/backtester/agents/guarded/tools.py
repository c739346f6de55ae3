"""A broker's tools, with every order held to the certified limits."""

import contextlib
import copy
import inspect
import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from backtester.agents.broker import offered
from backtester.agents.guarded.brokers import READERS
from backtester.agents.guarded.reader import Call, shares_for
from backtester.agents.profiles.spelling import invalid, text
from backtester.agents.tool import Json, ToolError
from backtester.agents.tools import schemas
from backtester.errors import UsageError, UsageTypeError
from backtester.events import CancelEvent, OrderEvent
from backtester.live import LiveGuard
from backtester.live.account import UNDATED
from backtester.live.quotes import denying
from backtester.live.send import Send
from backtester.risk import RiskLimitError, RiskLimits

_DEAD = "rejected", "denied", "failed", "voided"
_UNREADABLE = LookupError, TypeError, AttributeError


@dataclass(frozen=True)
class _Attempt:
    """An order that was sent with a client id. It has no reply while it is in doubt."""

    terms: Json
    send: Send
    reply: Json | None = None


class _NotAccepted(Exception):
    """Leaves `sending` as a send that failed."""


class GuardedTools:
    """Passes calls on to `call(name, arguments)`, and orders only if they are within `limits`.

    `allow` lists further tools that cannot trade, and as "tool.argument", order arguments to send
    unjudged. `account_number` chooses among Robinhood accounts. Other options are LiveGuard's;
    `clock` defaults to the broker's. See docs/broker-profiles.md.
    """

    def __init__(
        self,
        call: Call,
        limits: RiskLimits,
        *,
        state: str | os.PathLike[str],
        profile: str = "probation",
        allow: Iterable[str] = (),
        account_number: str | None = None,
        **guard_options: Any,
    ) -> None:
        if not callable(call) or inspect.iscoroutinefunction(call):
            raise UsageTypeError(f"call must be a plain function (name, arguments), not {call!r}.")
        self._tools = offered(profile, False)
        self._call, self._reader = call, READERS[profile](call, account_number)
        self._allowed = frozenset([allow] if isinstance(allow, str) else allow)
        self._require_harmless()
        self._lock = threading.RLock()
        self._ordered: list[str] = []
        self._attempts: dict[str, _Attempt] = {}
        self._guard = LiveGuard(
            None,
            limits,
            account=lambda: self._reader.account(self._ordered),
            state=state,
            **{"clock": self._reader.now, **guard_options},
        )

    @property
    def guard(self) -> LiveGuard:
        return self._guard

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Json:
        """The broker's result, or a refusal in its shape. `arguments` may be JSON text."""
        try:
            if not self.permits(name):
                raise ToolError(
                    "denied",
                    f"The guard does not know the tool {name!r}, so it was not called. "
                    "If it cannot trade, its owner may list it in allow=.",
                )
            given = _as_dict(arguments)
            if name in self._reader.ordering:
                with self._lock:
                    return self._order(name, given)
        except RiskLimitError as denial:
            return self._reader.profile.error(name, ToolError("denied", str(denial)))
        except ToolError as error:
            return self._reader.profile.error(str(name), error)
        if name in self._reader.cancelling:
            with self._guard.sending(CancelEvent(UNDATED)):
                return self._call(name, given)
        return self._call(name, given)

    def permits(self, name: str) -> bool:
        """Whether a call to this tool can ever reach the broker."""
        # end_turn is the simulated broker's, when it is served over MCP.
        return isinstance(name, str) and name in (*self._tools, *self._allowed, "end_turn")

    def is_error(self, result: Json) -> bool:
        return self._reader.profile.is_error(result)

    def schemas(self, style: str = "openai") -> list[Json]:
        """Those of the profile, as `Tools.schemas` gives them."""
        return schemas(self._reader.profile.name, style)

    def __getattr__(self, name: str) -> Callable[..., Json]:
        if name.startswith("_") or not self.permits(name):
            raise AttributeError(f"There is no tool {name!r}. If it cannot trade, use allow=.")
        return lambda **arguments: self.call(name, arguments)

    def _require_harmless(self) -> None:
        for entry in self._allowed:
            if not isinstance(entry, str):
                raise UsageTypeError(f"allow must list tools by name, not {entry!r}.")
            name, _, argument = entry.partition(".")
            if name in self._reader.ordering:
                priced = set(self._tools[name].properties) - set(self._reader.waivable)
                if not argument or argument in priced:
                    raise UsageError(f"allow cannot list {entry}: orders would go unjudged.")

    def _order(self, name: str, arguments: Json) -> Json:
        tool = self._tools[name]
        judged = {
            key: value
            for key, value in arguments.items()
            if f"{name}.{key}" not in self._allowed
            and (value is not None or key not in tool.properties)
        }
        tool.require_valid(judged)
        if judged.get("preview"):
            return self._call(name, arguments)
        terms = self._reading(lambda: self._reader.terms(name, judged))
        if client_id := terms.get("client_order_id"):
            attempt = self._attempts.get(client_id)
            if attempt and attempt.terms != terms:
                raise _reused(client_id)
            if attempt and attempt.reply:
                return self._reader.repeated(name, copy.deepcopy(attempt.reply))
            # A known order is never sent again: the broker may have forgotten the id by now.
            if listed := self._reading(lambda: self._reader.earlier(terms)):
                if _essence(listed[0]) != _essence(terms):
                    raise _reused(client_id)
                return self._reader.repeated(name, listed[1])
            if attempt and attempt.send.renew():
                # A refusal now says nothing of the first attempt, which stays in doubt.
                with contextlib.suppress(_NotAccepted), attempt.send.underway():
                    reply = self._call(name, arguments)
                    if not self._is_accepted(reply):
                        raise _NotAccepted
                    self._note(terms, attempt.send, reply)
                return reply
        return self._send(name, arguments, terms)

    def _send(self, name: str, arguments: Json, terms: Json) -> Json:
        event, send = self._event(terms), None
        reply: Json = {}
        self._ordered = [event.symbol]
        try:
            with contextlib.suppress(_NotAccepted), self._guard.sending(event) as send:
                reply = self._call(name, arguments)
                if not self._is_accepted(reply):
                    raise _NotAccepted
        finally:
            self._ordered = []
            if send and self._is_accepted(reply) is False:
                send.withdraw()
            elif send:
                self._note(terms, send, reply if self._is_accepted(reply) else None)
        return reply

    def _note(self, terms: Json, send: Send, reply: Json | None) -> None:
        if client_id := terms.get("client_order_id"):
            self._attempts[client_id] = _Attempt(terms, send, copy.deepcopy(reply))

    def _is_accepted(self, reply: Json) -> bool | None:
        """None if the reply leaves it in doubt."""
        with contextlib.suppress(*_UNREADABLE):
            if not self.is_error(reply):
                return self._reader.state_in(reply) not in _DEAD
            if self._reader.is_refusal(self._reader.error_in(reply)):
                return False
        return None

    def _event(self, terms: Json) -> OrderEvent:
        symbol = terms["symbol"]
        quantity = terms.get("quantity") or self._reading(
            lambda: shares_for(terms["notional"], self._reader.quotes([symbol])[symbol][0])
        )
        prices = {name: terms.get(f"{name}_price") for name in ("limit", "stop")}
        exits = {name: terms.get(name) for name in ("stop_loss", "take_profit")}
        try:
            return OrderEvent(UNDATED, symbol, terms["side"], quantity, **prices, **exits)  # type: ignore[arg-type]
        except UsageError as error:
            raise invalid(str(error)) from None

    def _reading(self, read: Callable[[], Any]) -> Any:
        """A failure is a denial, but a refusal stays one."""
        with denying("account"):
            try:
                return read()
            except ToolError as error:
                refusal = error
        raise refusal


def _as_dict(arguments: object) -> Json:
    """A copy, so that what is sent is what was judged."""
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments.strip() or "{}")
    if not isinstance(arguments, Mapping | None):
        raise invalid("The arguments must be a JSON object.")
    return dict(arguments or {})


def _essence(order: Json) -> list[object]:
    size = "notional" if order.get("notional") else "quantity"
    amounts = [text(order.get(name)) for name in (size, "limit_price", "stop_price")]
    return [order["symbol"], order["side"], size, *amounts]


def _reused(client_id: str) -> ToolError:
    return ToolError("duplicate_order", f"The id {client_id!r} was used for another order.")
