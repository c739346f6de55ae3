"""Run an agent once, record it, and judge the recording."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import pandas as pd

from backtester import Agent, FeeModel, MarketData, Result, SlippageModel, UsageError
from backtester.agents.agent import PlayedAgent, with_playback
from backtester.agents.budget import AgentError
from backtester.agents.model import ModelError
from backtester.agents.replay.cassette import CassetteError
from backtester.agents.replay.recorder import Playback
from backtester.agents.sandbox.agent import Sandboxed
from backtester.agents.session import ExternalAgent
from backtester.core.options import lists_options
from backtester.core.paths import to_path
from backtester.core.times import END_OF_TIME, TimeLike, first_after, to_timestamp
from backtester.data.market import DataLike
from backtester.engine import muted
from backtester.isolation.lock import process_lock
from backtester.isolation.snapshot import Snapshot
from backtester.isolation.watch.recording import Access, watching
from backtester.results.result import Inputs, name_of, with_fresh_models
from backtester.settings import Settings
from backtester.simulation import Simulation
from backtester.strategies.prepare import Headers
from verify.checks import run_checks, skill
from verify.checks.check import verdict_of
from verify.checks.evidence import AgentRun, AgentText, Evidence
from verify.curves.curve import Curve
from verify.curves.replay import DecisionReplayer
from verify.identity.documents import describe_strategy, plain, trial_key
from verify.identity.hashes import sha256_of
from verify.report.report import Report
from verify.subjects.adapters.agent import AgentSubject
from verify.subjects.crash import USER_FAULTS, Crash
from verify.subjects.loading import MemorySource
from verify.subjects.runner import Runner
from verify.subjects.subject import Description
from verify.tables.shuffled import Shuffled
from verify.trials.windows import FEWEST_BARS
from verify.verification import agent_text, sandboxed
from verify.verification.gather import gather
from verify.verification.judge import conclude
from verify.verification.request import Request, VerifyOptions
from verify.verification.shuffling import ROUNDS, with_shuffles

PROBES = 20  # each replays the agent from its first turn
KEPT_WITHOUT_MODEL = 0.5  # of its score
# A placeholder for `decide`, where the recorded calls are replayed without the agent's code.
NO_CODE: Snapshot[Any] = Snapshot.take((print, {}))
NOT_FOR_AGENTS = ("trained_until", "rebalance", "timeout", "sandbox", "max_memory_mb", "jobs")


@process_lock
@lists_options
def verify_agent(
    agent: Agent | Any,
    data: DataLike,
    *,
    fees: FeeModel,
    slippage: SlippageModel,
    model_cutoff: TimeLike | None = None,
    **options: Unpack[VerifyOptions],
) -> Report:
    """Run an agent once, record its calls, and judge the recording. See docs/guides/agents.md.

    Args:
        agent: An Agent, or a bare function `decide(tools)`.
        data: The bars, as a MarketData, a DataFrame, or the path of a file or folder.
        fees: The commission model, such as `BpsCommission(1)`.
        slippage: The slippage model, such as `FixedBpsSlippage(5)`.
        model_cutoff: The last date that its model may know. The dates up to it and those after it
            are run separately, each on a fresh account, and only the later ones are judged.
        **options: As for `verify_strategy`, but `max_calls` is 20 by default. An agent takes no
            `trained_until`, `rebalance`, `timeout`, `sandbox`, `max_memory_mb` or `jobs`.
            {options}

    Returns:
        A Report. Its `save` keeps the recording too, so that `recheck` can replay it.

    Raises:
        UsageError: An option is unknown, out of bounds, or not for agents.
        ProbationError: The model failed, or the run left its cassette. It can be resumed.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import verify_agent
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def decide(tools):
        ...     pass  # an agent that never trades
        >>> verify_agent(decide, random_walk(20), **costs, max_calls=10).verdict.passed
        False
    """
    if given := [name for name in NOT_FOR_AGENTS if options.get(name)]:
        raise UsageError(
            f"{given[0]}= is not for agents. See model_cutoff= and the Agent's bounds."
        )
    request = Request.checked(data, fees, slippage, {"max_calls": PROBES, **options})
    cutoff = None if model_cutoff is None else to_timestamp(model_cutoff, "model_cutoff")
    private = [to_path(data).absolute()] if isinstance(data, str | os.PathLike) else []
    agent = agent if isinstance(agent, Agent) else Agent(agent)
    return judge_agent(agent, request, cutoff, private=private)


def judge_agent(
    agent: Agent,
    request: Request,
    cutoff: pd.Timestamp | None,
    replay: bool = False,
    private: Sequence[Path] = (),
) -> Report:
    """Do the work of `verify_agent`. With `replay`, every turn must come from the cassette.

    `private` are files that a sandboxed agent must not see.
    """
    agent, playback = with_playback(agent, request.data, private)
    recorded = len(playback.recorder.cassette.turns)
    playback.replay_until = END_OF_TIME if replay else None
    whole = replace(request, settings=agent.adapted(request.settings))
    later, split = _split(whole, cutoff)
    source = agent_source(agent)
    by_calls = playback.by_calls or bool(source.stale)
    runs = _Runs(agent, playback, source, later)
    if isinstance(agent.decide, Sandboxed) and not replay:
        sandboxed.announce(agent.decide, runs.text, later)
    earlier = runs.run(whole.data.until(split), whole.settings) if split else None
    turns_before = playback.turns
    result = None if runs.crash else runs.run(later.data, later.settings)

    subject = AgentSubject(
        MemorySource(NO_CODE, source.name, None, {}) if by_calls else source,
        None,
        later.settings,
        Headers.of(later.data),
        agent=agent,
        description=runs.description or Description(runs.identity),
        cassette=playback.recorder.cassette,
        turns_before=turns_before,
        by_calls=by_calls,
    )
    evidence = _replayed(subject, later, result, runs)
    calls = playback.recorder.digest(playback.turns)
    taken = [call for turn in playback.recorder.cassette.turns[: playback.turns] for call in turn]
    sandbox = sandboxed.certified_terms(agent, taken)
    calls_model = runs.is_outside or agent.endpoints or any(c["kind"] == "model" for c in taken)
    recording = AgentRun(
        runs.identity,
        {
            "masks": agent.masks and agent.masks.disclosure(),
            "model_cutoff": plain(cutoff),
            "start": plain(request.settings.start),
            "calls": calls,
            "outside": runs.is_outside,
            **({"sandbox": sandbox} if sandbox else {}),
        },
        playback.recorder.cassette,
        runs.is_outside,
        by_calls,
        has_model=bool(sandbox["models"] if sandbox else agent.model or agent.endpoints),
        has_unseen=later.probing.trained_until is not None,
        turns=playback.turns,
        cut_short=len(playback.cut_short),
        misses=playback.misses,
        earlier=(Curve.of(earlier), Curve.of(earlier.baseline)) if earlier else None,
        text=runs.text,
        calls_model=bool(sandbox["models"] if sandbox else calls_model),
        replayed=min(recorded, playback.turns),
    )
    # A model may answer otherwise the next time, so each recording is a trial of its own.
    made = later.trial(sha256_of([runs.identity, calls]), source.name, agent.terms, whole.scored)
    is_draw = recording.has_model or runs.is_outside
    made = replace(made, strategy=next(iter(runs.keys), None), recording=is_draw)
    trials = request.trial_counter.settle(
        request.data, [made], 1, request.holdout, runs.description
    )
    evidence = replace(evidence, trials=trials, agent=recording)
    has_passed = recording.has_code and verdict_of(run_checks(evidence)).passed
    if has_passed and (recording.can_be_rerun or _edge_is_in_its_code(subject, later, evidence)):
        evidence = _with_shuffles(subject, later, evidence)
    return conclude(source, {}, evidence, later)


def _edge_is_in_its_code(subject: AgentSubject, request: Request, evidence: Evidence) -> bool:
    """Whether it keeps much of its score on the real bars when its model's replies are canned.

    If so it is a coded rule, whatever else it asks a model, and it must beat shuffles as one.
    """
    in_order = Shuffled((0, 0), first=len(request.data.timeline))
    with Runner(subject, request.data.bar_table, request.probing) as runner:
        decisions = runner.varied(edit=in_order).decisions
    replayer = DecisionReplayer(*in_order.apply(request.data, subject.settings))
    curve, start = replayer.curve_or_none(decisions), evidence.first_judged
    canned = skill.score(evidence, curve, evidence.market, start)
    return canned >= KEPT_WITHOUT_MODEL * skill.run_score(evidence, start)


def _with_shuffles(subject: AgentSubject, request: Request, evidence: Evidence) -> Evidence:
    if not isinstance(subject.agent.decide, Sandboxed):
        return with_shuffles(subject, request, evidence)
    print(
        f"It has passed so far. It now takes all its turns again on at least {ROUNDS[0]} shuffled "
        "markets, with its output hidden and no call to a model.",
        file=sys.stderr,
    )
    # The watch sees only our own starting of the sandbox.
    return replace(with_shuffles(subject, request, evidence), accesses=evidence.accesses)


def _split(request: Request, cutoff: pd.Timestamp | None) -> tuple[Request, int | None]:
    """Return the request for the bars after the cutoff, and the time at which the earlier run ends.

    That time is None if too few bars come before the cutoff to be worth a run.
    """
    if cutoff is None or first_after(cutoff, request.data.zone) > request.data.index[-1]:
        return request, None
    later = request.trained_until(cutoff)
    is_worth_a_run = later.scored.start - request.scored.start >= FEWEST_BARS
    return later, int(request.data.timeline[later.scored.start - 1]) if is_worth_a_run else None


def agent_source(agent: Agent) -> MemorySource:
    decide = agent.decide
    if isinstance(decide, ExternalAgent):
        return MemorySource(Snapshot(None, "it is another process"), decide.name, decide, {})
    return MemorySource(Snapshot.take((decide, {})), name_of(decide), decide, {})


class _Runs:
    """Runs the agent itself, rather than a replay, and notes the files and hosts that it uses."""

    def __init__(
        self, agent: Agent, playback: Playback, source: MemorySource, judged: Request
    ) -> None:
        self._allowed = judged.probing.model_files
        self._agent, self._playback, self._source = agent, playback, source
        self._seen: list[Access] = []
        self.is_outside = isinstance(agent.decide, ExternalAgent)
        self.crash: Crash | None = None
        self.description: Description | None = None
        self.keys: tuple[str, ...] = ()
        self.identity: Mapping[str, Any] = describe_strategy(source.name, agent.terms, None)
        self.text = AgentText()
        if isinstance(agent.decide, Sandboxed):
            self.text = agent_text.of_command(agent.decide, judged)
            self.description = Description(self.identity, self.text.held)
        elif not self.is_outside:
            # Hash it before it runs: an agent that cannot be copied changes as it trades.
            with source.fresh() as (decide, _):
                found = Description.of(decide, agent.terms, len(judged.data.timeline))
                self.text = agent_text.of_function(decide, agent.prompt, judged)
                self.description = replace(found, held=found.held + self.text.held)
                fresh = replace(agent, decide=decide)
                self.keys = trial_key(fresh), trial_key(fresh, compiled=True)
            self.identity = self.description.identity

    @property
    def accesses(self) -> list[Access]:
        fence = self._playback.fence
        return [*fence.refused, *(seen for seen in self._seen if not fence.is_endpoint(seen))]

    def run(self, data: MarketData, settings: Settings) -> Result | None:
        watch: Any = nullcontext([]) if self.is_outside else watching(self._allowed)
        # An outside agent replaces nothing in this process, and may take hours.
        turn = process_lock.released() if self.is_outside else nullcontext()
        with turn, muted(), self._source.fresh() as (decide, _), watch as seen:
            played = PlayedAgent(replace(self._agent, decide=decide), self._playback)
            run = Simulation(data, played, with_fresh_models(settings))
            try:
                run.run()
            except (AgentError, CassetteError, ModelError):
                raise  # the run can be resumed, so there is nothing to judge yet
            except USER_FAULTS as error:
                if self.is_outside or not self._playback.turns:
                    raise
                self.crash = Crash.of(error)
            finally:
                self._seen += seen
        no_code: Any = Snapshot(None, "it is an agent's run")
        return None if self.crash else Result(run, Inputs(data, "", no_code, settings, {}))


def _replayed(
    subject: AgentSubject, request: Request, result: Result | None, runs: _Runs
) -> Evidence:
    """Probe the recording of a run that finished."""
    if result is None:
        return replace(request.evidence(), crash=runs.crash, accesses=tuple(runs.accesses))
    evidence = gather(subject, request)
    evidence = replace(evidence, description=runs.description, keys=runs.keys)
    if evidence.result is None:  # it ran once, but not again
        evidence = replace(evidence, result=result, replay_crash=evidence.crash, crash=None)
    return replace(evidence, accesses=tuple(dict.fromkeys([*runs.accesses, *evidence.accesses])))
