"""A broker's tools, with every order held to the certified limits."""

import contextlib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from backtester.agents.agent import Agent
from backtester.agents.broker.dispatch import offered
from backtester.agents.guarded.brokers import READERS
from backtester.agents.guarded.poller import AccountPoller
from backtester.agents.guarded.reader import Call
from backtester.agents.guarded.relay import Relay
from backtester.agents.guarded.turns import MEMORY_TOOLS, LiveMemory, LiveTurn, ask
from backtester.agents.profiles.common import invalid
from backtester.agents.sandbox.agent import Sandboxed
from backtester.agents.session import AgentThread, ExternalAgent
from backtester.agents.tools.client import Tools, schemas
from backtester.agents.tools.spec import Json, ToolError, strict_json
from backtester.core.errors import UsageError, UsageTypeError
from backtester.core.paths import to_path
from backtester.core.times import to_duration
from backtester.events import CancelEvent
from backtester.live import LiveGuard
from backtester.live.account import UNDATED, to_equity, to_previous_equity
from backtester.risk import RiskLimitError, RiskLimits


class GuardedTools:
    """A real broker's tools, with every order checked against risk limits before it is sent.

    Give it to the agent in place of the broker's own tools. A refused order comes back as an error
    result, in the broker's format. See docs/reference/broker-profiles.md.

    Args:
        call: A plain function `call(name, arguments)` that calls one of the broker's tools.
        limits: The limits to enforce, normally those of the certificate.
        state: The file in which the guard keeps its state between restarts.
        profile: Whose tools these are: "probation", "robinhood" or "alpaca".
        allow: Further tools that cannot trade and, as "tool.argument", order arguments to send
            on unchecked.
        account_number: The Robinhood account to guard, if more than one allows agents.
        agent: The Agent that trades. With it, these tools also have its `prompt`, `ask`, `turn` and
            memory, and `take_turn` runs it. `Approval.guard` first checks that it is certified.
        symbols: What `get_symbols` lists, since a real broker has no such tool.
        **guard_options: Options of `LiveGuard`. `clock` defaults to the broker's clock.

    Raises:
        UsageError: If `call` is async, the profile is unknown, or `allow` would let an order
            through unchecked.

    Example:
        >>> from backtester import GuardedTools, RiskLimits
        >>> def broker(name, arguments):
        ...     return {"symbols": ["AAA"], "now": "2030-01-02T15:00:00Z"}
        >>> tools = GuardedTools(broker, RiskLimits(max_drawdown=0.1), state="guard.json")
        >>> tools.get_symbols()["symbols"]
        ['AAA']
        >>> tools.call("wire_money", {"amount": 100})["error"]["code"]
        'denied'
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
        agent: Agent | None = None,
        symbols: Sequence[str] = (),
        **guard_options: Any,
    ) -> None:
        if agent is not None:
            _require_fit(agent, profile)
        if not callable(call) or inspect.iscoroutinefunction(call):
            raise UsageTypeError(f"call must be a plain function (name, arguments), not {call!r}.")
        self._tools = offered(profile, False)
        self._call, self._reader = call, READERS[profile](call, account_number)
        self._allowed = frozenset([allow] if isinstance(allow, str) else allow)
        self._require_harmless()
        options = {"state": state, "clock": self._reader.now, **guard_options}
        self._relay = Relay(
            call, self._reader, lambda account: LiveGuard(None, limits, account=account, **options)
        )
        self._guard, self._poller = self._relay.guard, AccountPoller(self._relay, limits.liquidate)
        self._agent, self._state = agent, to_path(state).absolute()
        self._memory = LiveMemory(self._guard, self._state)
        self._thread: AgentThread | None = None
        self._own: dict[str, Callable[..., Json]] = {}  # the tools that need no broker
        self._own |= {name: getattr(self._memory, name) for name in MEMORY_TOOLS if agent}
        self._own |= {"get_symbols": lambda: {"symbols": list(symbols)}} if symbols else {}

    @property
    def prompt(self) -> str | None:
        """The agent's prompt. Nothing is masked in live trading."""
        return self._agent.prompt if self._agent else None

    @property
    def turn(self) -> int:
        """The number of the turn that `take_turn` takes next, counting from 1 across restarts."""
        return self._memory.turn

    def ask(self, messages: Sequence[Mapping[str, Any]], **request: Any) -> Json:
        """Send messages to the agent's model and return its reply."""
        return ask(self._agent, {"messages": messages, **request})

    def take_turn(self) -> None:
        """Run the agent once, as in a backtest. Its bounds on calls and tokens hold for each turn.

        Raises AgentError if it passes a bound, ModelError if its model fails, or its own error.
        """
        if (agent := self._agent) is None:
            raise UsageError("There is no agent to run. Pass agent=, or use Approval.guard.")
        turn = LiveTurn(agent, self.call)
        tools = Tools(turn, agent.profile, False, self.turn, agent.prompt, self.is_error)
        thread = self._thread = self._thread or AgentThread()
        try:
            turn.play(tools, thread, Path(f"{self._state}.agent"))
        finally:
            self._memory.count_turn()
            if thread.is_busy:
                thread.close(wait=True)
                self._thread = None

    @property
    def guard(self) -> LiveGuard:
        return self._guard

    def call(self, name: str, arguments: Mapping[str, Any] | str | None = None) -> Json:
        """Return the broker's result, or a refusal in its format. `arguments` may be JSON text."""
        try:
            result = self._passed_on(name, arguments)
        except (RiskLimitError, ToolError) as error:
            self._guard.log("refusal", tool=str(name), reason=str(error))
            refusal = error if isinstance(error, ToolError) else ToolError("denied", str(error))
            result = self._reader.profile.error(str(name), refusal)
        self._poller.act_on_a_new_trip()
        return result

    def poll(self) -> None:
        """Read the account and check the loss limits. After a trip, cancel and liquidate.

        It raises nothing if the broker fails: that is logged, and the next poll tries again.
        """
        self._poller.poll()

    def watching(
        self, every: timedelta | str | float = "15s"
    ) -> contextlib.AbstractContextManager[None]:
        """Within this block, a thread polls at this interval, and within a second of a kill.

        That thread uses `call`, which must be safe to use from two threads.
        """
        return self._poller.running(to_duration(every, "The time between polls").total_seconds())

    def _passed_on(self, name: str, arguments: object) -> Json:
        if not self.permits(name):
            raise ToolError(
                "denied",
                f"The guard does not know the tool {name!r}, so it was not called. "
                "If it cannot trade, its owner may list it in allow=.",
            )
        given, reader = _as_dict(arguments), self._reader
        if name in self._own:
            return reader.profile.result(name, self._own[name](**self._judged(name, given)))
        if name in reader.ordering:
            judged = self._judged(name, given)
            if judged.get("preview"):
                return self._call(name, given)
            return self._relay.order(name, given, judged)
        if reader.close_all and name == reader.close_all.name:
            self._judged(name, given)
            return self._relay.close_all(name, given)
        if name in reader.cancelling:
            with self._guard.sending(CancelEvent(UNDATED)):
                return self._call(name, given)
        result = self._call(name, given)
        if name == reader.valuing:
            self._count_equity(given, result)
        return result

    def _judged(self, name: str, arguments: Json) -> Json:
        """Validate and return the arguments that are not listed in `allow`."""
        tool = self._tools[name]
        judged = {
            key: value
            for key, value in arguments.items()
            if f"{name}.{key}" not in self._allowed
            and (value is not None or key not in tool.properties)
        }
        checked = tool.checked(judged)
        if unknown := sorted(judged.keys() - tool.properties.keys()):  # a server may know it
            raise invalid(f"{name} has no argument {unknown[0]!r} that the guard could judge.")
        return checked

    def _count_equity(self, arguments: Json, result: Json) -> None:
        """Count the equity in the agent's own account query towards the loss limits."""
        with contextlib.suppress(Exception):  # the agent gets the result even if it is unreadable
            if not self.is_error(result) and self._reader.whose().items() <= arguments.items():
                money = self._reader.money_in(self._reader.body(result))
                previous = to_previous_equity(money.get("previous_equity"))
                self._guard.count_equity(to_equity(money["equity"]), previous)

    def permits(self, name: str) -> bool:
        """Whether a call to this tool can ever reach the broker."""
        # end_turn is the simulated broker's, when it is served over MCP.
        return isinstance(name, str) and name in (*self._tools, *self._allowed, "end_turn")

    def is_error(self, result: Json) -> bool:
        return self._reader.profile.is_error(result)

    def schemas(self, style: str = "openai") -> list[Json]:
        """Return the profile's tool schemas, as `Tools.schemas` does."""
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


def _require_fit(agent: Agent, profile: str) -> None:
    if not isinstance(agent, Agent):
        raise UsageTypeError(f"agent must be an Agent, not a {type(agent).__name__}.")
    if agent.profile != profile:
        raise UsageError(
            f"The agent uses {agent.profile}'s tools. Pass profile={agent.profile!r} (--profile)."
        )
    if agent.python:
        raise UsageError("There is no run_python in live trading. Certify the agent without it.")
    if isinstance(agent.decide, ExternalAgent) and not isinstance(agent.decide, Sandboxed):
        raise UsageError(
            "A command is run live only as certified in the sandbox, by Approval.guard. Any other "
            "reaches its broker through `probation guard -- SERVER`."
        )


def _as_dict(arguments: object) -> Json:
    """Return the arguments as a new dict, so that they cannot change after they are checked."""
    if isinstance(arguments, str):
        with contextlib.suppress(ValueError):
            arguments = strict_json(arguments.strip() or "{}")
    if not isinstance(arguments, Mapping | None):
        raise invalid("The arguments must be a JSON object.")
    return dict(arguments or {})
