"""Route an agent's tool calls through the masks to the handlers, and mask their results."""

from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import Any

from backtester.agents.broker.history import HistoryHandlers
from backtester.agents.broker.market import MarketHandlers
from backtester.agents.broker.research import ResearchHandlers
from backtester.agents.broker.today import ENDS, STARTS
from backtester.agents.broker.trading import TradingHandlers
from backtester.agents.broker.view import TurnView
from backtester.agents.containment.python_tool import PythonTool
from backtester.agents.masks.fields import EngineText
from backtester.agents.masks.text import DATE
from backtester.agents.tools import catalogue
from backtester.agents.tools.spec import Json, Native, Profile, Tool, ToolError
from backtester.core.errors import UsageError
from backtester.core.times import MINUTE, in_zone, nanos_of

PROFILES = {
    "probation": "tools.catalogue",
    "robinhood": "profiles.robinhood",
    "alpaca": "profiles.alpaca.tools",
}
# A profile's earlier tools. They are used only by a cassette that was recorded with them.
EDITIONS = {"alpaca (first edition)": "profiles.alpaca.first_edition"}


def profile_named(name: str) -> Profile:
    if name not in [*PROFILES, *EDITIONS]:
        raise UsageError(f"profile is one of {', '.join(PROFILES)}, not {name!r}.")
    profile: Profile = import_module(f"backtester.agents.{(PROFILES | EDITIONS)[name]}").PROFILE
    return profile


@cache
def offered(profile: str, python: bool) -> dict[str, Tool]:
    """Return the tools that an agent with this profile may call, by name."""
    own = {tool.name: tool for tool in profile_named(profile).tools}
    others = (*catalogue.RESEARCH, *[catalogue.PYTHON] * python)
    return own | {tool.name: tool for tool in others if tool.name not in own}


@dataclass
class Misses:
    """What an agent asked for that its run does not have. It is for the owner, not the agent."""

    symbols: set[str] = field(default_factory=set)  # as it wrote them, once redacted
    later_dates: int = 0  # calls for bars that begin after the simulated clock
    hidden_dates: int = 0  # calls with a real date that the masks redacted
    refused: int = 0  # calls that were answered with an error
    last_refusal: str = ""  # its tool and message, as the agent saw them


class SimulatedBroker:
    def __init__(
        self, view: TurnView, profile: str, python: PythonTool | None, misses: Misses
    ) -> None:
        self._view, self._boundary, self._python, self._misses = view, view.boundary, python, misses
        self._is_listed = view.run.handle.count
        self.profile, self._offered = profile_named(profile), offered(profile, python is not None)
        self._research, self.trading = ResearchHandlers(view), TradingHandlers(view)
        self._handlers = MarketHandlers(view), self.trading, self._research, HistoryHandlers(view)
        self._native = Native(lambda name, given: self._ours(catalogue.NATIVE[name], given))

    def call(self, name: Any, arguments: Any) -> Json:
        """Run one tool call. A refusal is returned as an error result in the profile's format."""
        try:
            if not isinstance(name, str) or name not in self._offered:
                raise ToolError("unknown_tool", f"The tools are {', '.join(self._offered)}.")
            tool = self._offered[name]
            arguments = tool.checked(arguments)
            times = (str(arguments.get(key)) for key in (*STARTS, *ENDS))
            self._misses.hidden_dates += any(DATE in time for time in times)
            if tool.run is None:
                return self.profile.result(name, self._ours(tool, arguments))
            return self.profile.result(name, tool.run(self._native, arguments))
        except ToolError as error:
            self._misses.refused += 1
            self._misses.last_refusal = f"{name!r:.40}: {error!s:.300}"
            return self.profile.error(str(name), error)

    def _ours(self, tool: Tool, arguments: Json) -> Json:
        name, arguments = tool.name, tool.checked(arguments)
        if self._python and tool is catalogue.PYTHON:
            printed = self._python.run(arguments["code"], self._research.variables())
            return dict(self._boundary.scrub(printed))
        handler = next(getattr(group, name) for group in self._handlers if hasattr(group, name))
        self._misses.symbols.update(self._boundary.strangers(arguments))
        real = self._boundary.inward(arguments, self._is_listed)
        if name == "get_bars" and "start" in real:
            now = self._view.turn.now
            ahead = nanos_of(in_zone(real["start"], now.tz)) - now.value
            self._misses.later_dates += ahead >= MINUTE  # a next page begins just after a bar
        try:
            return dict(self._boundary.outward(handler(**real)))
        except ToolError as error:  # a handler's message may hold real symbols, dates and prices
            raise ToolError(error.code, self._boundary.outward(EngineText(error))) from None
