"""The `Agent` class: a decision function and the settings with which it is run."""

import json
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

from backtester.agents.broker.dispatch import EDITIONS, profile_named
from backtester.agents.containment.fence import Fence
from backtester.agents.containment.live_tools import require_simulated
from backtester.agents.masks import Masks
from backtester.agents.mcp.command import Command
from backtester.agents.model import Model, called_elsewhere
from backtester.agents.replay.cassette import Cassette, Recorder, json_sha256, mismatch
from backtester.agents.replay.recorder import Playback
from backtester.agents.sandbox.agent import Sandboxed
from backtester.agents.session import ExternalAgent, Session
from backtester.agents.tools.client import Tools, schemas
from backtester.agents.tools.spec import Json
from backtester.agents.turns import DayPhases, Every
from backtester.core.errors import UsageError, UsageTypeError
from backtester.core.money import positive, to_count, to_number
from backtester.core.paths import FilePath, to_path
from backtester.data import DataHandle, MarketData
from backtester.events import MarketEvent
from backtester.settings import Settings
from backtester.simulation import DirectStrategy, Simulation


@dataclass(frozen=True, eq=False)
class Agent(DirectStrategy):
    """A function that trades by calling a simulated broker's tools, once a turn.

    Pass it to `Engine` or `verify_agent` in place of a strategy. See docs/guides/agents.md.

    Args:
        decide: A sync or async function that takes the turn's `Tools`, or a `Command`.
        model: The language model that `tools.ask` calls.
        prompt: Text that the agent reads as `tools.prompt`. The certificate holds its hash.
        profile: Whose tools to imitate: "probation", "robinhood" or "alpaca".
        every: How often the agent gets turns: "bar", "day" or "week".
        phases: When in the day its turns come. For intraday bars only.
        masks: Which names, dates and price levels to hide from it.
        cassette: A file that records every call. If it exists, the run replays and resumes it.
        endpoints: URLs that `decide` calls itself, rather than through `tools.ask`. Connections
            to anything but these and the model's endpoints are refused.
        python: Whether to offer the `run_python` tool.
        max_tool_calls: Tool calls allowed in one turn. One more ends the turn.
        max_turn_seconds: Seconds that a turn may take before the run stops, or None for no limit.
        max_model_calls: Model calls allowed in the whole run.
        max_model_tokens: Tokens, sent and received, after which no further model call is made.

    Raises:
        UsageError: If `decide` is not callable, or a setting has the wrong type or value.

    Example:
        >>> from backtester import Agent, Engine, FixedBpsSlippage, BpsCommission, MarketData
        >>> from backtester.data.synthetic import random_walk
        >>> def decide(tools):
        ...     if tools.turn == 1:
        ...         symbol = tools.get_symbols()["symbols"][0]
        ...         tools.place_order(symbol=symbol, side="buy", quantity=10)
        >>> data = MarketData(random_walk(5, seed=1))
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> len(Engine(data, Agent(decide), initial_cash=10_000, **costs).run().orders)
        1
    """

    decide: Callable[[Tools], Any]
    _: KW_ONLY
    model: Model | None = None
    prompt: str | None = None
    profile: str = "probation"
    every: Every = "day"
    phases: DayPhases | None = None
    masks: Masks | None = None
    cassette: FilePath | None = None
    endpoints: Sequence[str] = ()  # that `decide` calls itself, rather than through `tools.ask`
    python: bool = False
    max_tool_calls: int = 100
    max_turn_seconds: float | None = 600
    max_model_calls: int = 10_000
    max_model_tokens: int | None = None

    def __post_init__(self) -> None:
        if isinstance(self.decide, type) or not callable(self.decide):
            raise UsageTypeError(f"An agent is a function or object decide(tools): {self.decide!r}")
        for name, kind in (
            ("model", Model),
            ("prompt", str),
            ("phases", DayPhases),
            ("masks", Masks),
        ):
            if not isinstance(value := getattr(self, name), kind | None):
                raise UsageTypeError(
                    f"{name} must be a {kind.__name__}, not {type(value).__name__}."
                )
        if self.every not in get_args(Every):
            raise UsageError(f'every is "bar", "day" or "week", not {self.every!r}.')
        profile_named(self.profile)
        listed = [self.endpoints] if isinstance(self.endpoints, str) else self.endpoints
        checked: Json = {"endpoints": tuple(listed), "python": bool(self.python)}
        tokens = ("max_model_tokens",) * (self.max_model_tokens is not None)
        for name in ("max_tool_calls", "max_model_calls", *tokens):
            checked[name] = to_count(getattr(self, name), name, least=1)
        if (seconds := self.max_turn_seconds) is not None:
            name = "max_turn_seconds"
            checked[name] = float(positive(to_number(seconds, name), name))
        self.__dict__.update(checked)

    def on_market_event(self, event: MarketEvent, data: DataHandle) -> None:
        raise UsageError("Pass an Agent to the Engine or to verify_agent itself, not wrapped.")

    @property
    def terms(self) -> Json:
        """The settings that identify this agent in a cassette or certificate, as plain JSON."""
        terms = {
            "model": self.model and self.model.id,
            "sampling": dict(self.model.sampling) if self.model else {},
            "prompt_sha256": self.prompt and json_sha256(self.prompt),
            "profile": profile_named(self.profile).name,
            "tools_sha256": json_sha256(schemas(self.profile, "mcp", self.python)),
            "every": self.every,
            "phases": self.phases and asdict(self.phases),
        }
        return dict(json.loads(json.dumps(terms)))

    # The engine calls these two methods of a DirectStrategy. They are not public.

    def adapted(self, settings: Settings) -> Settings:
        if not settings.account_terms.is_cash:
            raise UsageError("An agent trades shares for cash. Leave out margin= and instruments=.")
        fractional = settings.fractional is not False and settings.rules is None
        return replace(settings, on_reject="record", fractional=fractional)

    def start(self, run: Simulation) -> Session:
        return Session(*with_playback(self, run.data), run)


@dataclass(frozen=True, eq=False)
class PlayedAgent(DirectStrategy):
    """An agent whose Playback belongs to the caller, who can read it after the run."""

    agent: Agent
    playback: Playback

    def adapted(self, settings: Settings) -> Settings:
        return self.agent.adapted(settings)

    def start(self, run: Simulation) -> Session:
        return Session(self.agent, self.playback, run)

    def on_market_event(self, event: MarketEvent, data: DataHandle) -> None:
        self.agent.on_market_event(event, data)


def with_playback(
    agent: Agent, data: MarketData | None = None, private: Sequence[Path] = ()
) -> tuple[Agent, Playback]:
    """Open the agent's cassette, and return the agent with a Playback of it.

    A replay calls no model. If the agent has none, it gets a placeholder with the recorded model's
    id and sampling settings. A command for the sandbox gets its files, without the `private` ones.
    """
    path = None if agent.cassette is None else to_path(agent.cassette).resolve()
    old = recorded_at(path)
    agent = replace(agent, profile=edition_for(old, agent.profile, agent.python))
    if old and agent.model is None and isinstance(name := old.terms.get("model"), str):
        agent = replace(agent, model=Model(called_elsewhere, name, old.terms.get("sampling", {})))
    terms = {**agent.terms, "masks": agent.masks and agent.masks.disclosure()}
    if isinstance(agent.decide, Command) and agent.decide.sandbox:
        recorded = old.terms.get("sandbox") if old and old.turns else None
        agent = replace(agent, decide=Sandboxed.for_run(agent, data, private, recorded))
    if isinstance(agent.decide, Sandboxed):
        terms["sandbox"] = agent.decide.terms
        if old and not old.turns and "sandbox" in old.terms:  # mended before it finished a turn
            old.terms["sandbox"] = agent.decide.terms
    if old and old.terms != terms:
        raise mismatch("The cassette was recorded on other terms", old.terms, terms)
    endpoints = [*agent.endpoints, *(agent.model.endpoints if agent.model else ())]
    is_external = isinstance(agent.decide, ExternalAgent)
    if not is_external:
        require_simulated(agent, endpoints)
    by_calls = is_external or bool(agent.endpoints)
    recorder = Recorder(old or Cassette(terms), path)
    return agent, Playback(recorder, Fence(endpoints), by_calls=by_calls)


def recorded_at(path: Path | None) -> Cassette | None:
    return Cassette.load(path) if path and path.exists() and path.stat().st_size else None


def edition_for(cassette: Cassette | None, profile: str, python: bool) -> str:
    """Return the earlier edition of a profile that a cassette was recorded with, or the profile."""
    if cassette and cassette.terms.get("profile") == profile:
        for edition in (name for name in EDITIONS if name.startswith(profile)):
            if json_sha256(schemas(edition, "mcp", python)) == cassette.terms.get("tools_sha256"):
                return edition
    return profile
