"""The adapter for a recorded agent. Probes replay it from its cassette, and call no model."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from backtester import MarketData
from backtester.agents.agent import Agent, PlayedAgent
from backtester.agents.containment.fence import Fence
from backtester.agents.replay.canned import CannedReplies
from backtester.agents.replay.cassette import Cassette, CassetteError, Recorder
from backtester.agents.replay.recorder import Playback
from backtester.agents.sandbox.agent import Sandboxed
from backtester.core.times import END_OF_TIME
from backtester.data.bar_table import BarTable
from backtester.results.result import with_fresh_models
from backtester.settings import Settings
from backtester.simulation import Simulation
from verify.subjects.adapters.strategies import StrategySubject, orders_of
from verify.subjects.channels import decision_output
from verify.subjects.decisions import Decisions
from verify.subjects.output import Output, OutputChannel
from verify.subjects.subject import Description

DEPARTS = "whether it departs from its cassette"
SPARE_CALLS = 10_000


@dataclass(frozen=True, kw_only=True)
class AgentSubject(StrategySubject):
    """The source holds the agent's `decide` function.

    If later bars change only a prompt, the cassette has no reply for it. That departure from the
    recording is a channel too, so the probes see the leak even though no order changed.
    """

    agent: Agent
    description: Description  # from before the recorded run
    cassette: Cassette
    turns_before: int
    by_calls: bool

    can_be_edited: ClassVar[bool] = False  # judge_agent decides whether it is shuffled

    def describe(self, bar_table: BarTable) -> Description:
        return self.description

    def decide(self, data: MarketData, settings: Settings, until: int) -> Decisions:
        """Run the agent afresh on other bars. Its model is not called: the replies are canned."""
        canned = CannedReplies(self.cassette)
        playback = Playback(Recorder(Cassette({})), Fence(()), self.turns_before, canned=canned)
        with self.source.fresh() as (decide, _):
            own = self.agent.decide
            decide = own.for_rerun() if isinstance(own, Sandboxed) else decide
            agent = replace(self.agent, decide=decide, model=None, cassette=None)
            # Canned replies cost nothing, so a limit is only needed to end a loop of retries.
            calls = agent.max_model_calls + SPARE_CALLS
            agent = replace(agent, max_model_calls=calls, max_model_tokens=None)
            run = Simulation(data, PlayedAgent(agent, playback), with_fresh_models(settings))
            return orders_of(run.run())

    def observe(self, bar_table: BarTable, until: int) -> Output:
        if self.edit:
            return super().observe(bar_table, until)
        data = MarketData.of_bar_table(bar_table)
        playback = Playback(
            Recorder(self.cassette), Fence(()), self.turns_before, self.by_calls, replay_until=until
        )
        stop, departs = int(data.timeline.searchsorted(until, "right")), False
        with self.source.fresh() as (decide, _):
            played = PlayedAgent(replace(self.agent, decide=decide), playback)
            run = Simulation(data, played, with_fresh_models(self.settings))
            try:
                with run.at_end:
                    run.run_until(stop)
            except CassetteError:
                if until == END_OF_TIME:
                    raise
                departs = True
        orders = orders_of(run)
        if not departs:
            return decision_output(orders, data, run.first, until)
        output = decision_output(replace(orders, stop=None), data, run.first, until)
        departure = (np.arange(run.first, stop) == run.clock.tick).astype(float)
        return Output(output.times, {**output.channels, DEPARTS: OutputChannel(departure)})
