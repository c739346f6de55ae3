"""Show that an event strategy is causal with one run, in a worker that is never given the future.

The simulation stays in this process. The worker gets each bar's event, and the answers of the
DataHandle to what the strategy asks, and its next message must come before anything later is sent.
If it decides there as it did in the judged run, no decision of that run rests on later data.

A fed run never accuses. A strategy that it does not clear is probed, and the probes name the leak.
If they find none, a departure that nothing harmless explains leaves causality unchecked.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any

from backtester import DataHandle, MarketData, MarketEvent
from backtester.core.times import END_OF_TIME, format_nanos
from backtester.isolation.snapshot import Snapshot
from backtester.isolation.worker import Worker, WorkerError, WorkerStartError
from backtester.results.result import with_fresh_models
from backtester.simulation import Simulation
from verify.curves.replay import KINDS
from verify.feeding.guest import ACCOUNT, ErrorParts, FedStrategy, Question
from verify.feeding.prepared import Column, Preparation
from verify.probing.prober import Findings, planned_edits, probe
from verify.probing.wording import unvouched
from verify.subjects.adapters.strategies import StrategySubject, orders_of
from verify.subjects.calls import PLAIN_TYPES, Reply
from verify.subjects.channels import decision_output
from verify.subjects.crash import Crash
from verify.subjects.decisions import Orders
from verify.subjects.output import Output, format_value
from verify.subjects.runner import NO_ATTRIBUTE, Runner
from verify.subjects.subject import TradingSubject

# Probes times bars, below which the probes cost less than starting a worker does.
WORTH_A_WORKER = 100_000
# Names that suggest random numbers. If those seldom change an order, one rerun may agree by luck.
CHANCE = {
    *("random", "Random", "default_rng", "RandomState", "rand", "randn", "randint", "uniform"),
    *("gauss", "normal", "choice", "shuffle", "sample", "rvs", "fit"),
}


@dataclass(frozen=True)
class Fed:
    """What a fed run showed."""

    obstacle: str | None = None  # why it did not clear the strategy, as a clause; None if it did
    is_doubt: bool = False  # the obstacle stands even if the probes find nothing
    bar: int | None = None  # the time at which it departed from the judged run
    where: str | None = None  # the likely line or, if it agreed, why it is probed too
    findings: Findings | None = None  # if it needs no more probes; any made are of `prepare`


class _CannotFeed(Exception):
    """The run cannot go on, for a reason that honest code may have too."""


class _Crashed(Exception):
    """The strategy raised an error in the worker."""

    def __init__(self, crash: Crash) -> None:
        self.crash = crash


def feed(runner: Runner, subject: TradingSubject, real: Output, data: MarketData) -> Fed | None:
    """Feed an event strategy its bars, and compare its decisions with those in `real`.

    Return None for other code, and where the few probes that were asked for are quicker.
    """
    orders, description = real.decisions, runner.description
    # An agent is not rerun, and a walk-forward's later legs were chosen on later bars.
    if type(subject) is not StrategySubject or not isinstance(orders, Orders):
        return None
    holds_data = unvouched(description.held, runner.options, len(data.timeline))
    if holds_data or runner.accesses or not _is_wanted(runner):
        return None
    findings, notes = None, dict[str, Any]()
    if orders.saw_whole_table:
        findings, notes = _probe_prepare(runner, subject, real)
        if findings is None:
            line = description.introspects
            return Fed("what `prepare` keeps could not be cleared alone", bool(line), where=line)
    fed = _Feed(runner, subject, data, notes).compared_with(real)
    if line := description.introspects:
        # It is probed even if it agrees, as it may use the future only on prices that never came.
        return replace(fed, is_doubt=fed.obstacle is not None, where=line)
    if fed.obstacle:
        # The stand-ins for what `prepare` made may be the cause.
        return replace(fed, is_doubt=fed.is_doubt and not findings)
    if names := description.names & CHANCE:
        return Fed(where=f"`{min(names)}` in its code, which may draw random numbers")
    cuts = set(real.times[:-1].tolist())
    return Fed(findings=findings or Findings(len(real.times), cuts=cuts, prefixes=cuts))


def _is_wanted(runner: Runner) -> bool:
    options = runner.options
    if options.fed_before is not None:
        return options.fed_before
    is_long = options.max_calls * len(runner.bar_table.timeline) >= WORTH_A_WORKER
    wants_every_bar = options.exhaustive or options.sweep_seconds
    return bool(is_long or wants_every_bar or runner.description.introspects)


def _probe_prepare(
    outer: Runner, subject: StrategySubject, orders: Output
) -> tuple[Findings | None, dict[str, Any]]:
    """Return the findings on `prepare` alone, if they are clean, and what it made of the table.

    It gets the probes that the whole strategy would, since those are aimed at its orders.
    """
    if outer.process_per_call:  # it may keep values on a library, where they are not compared
        return None, {}
    preparation = Preparation(subject, outer.description)
    with Runner(preparation, outer.bar_table, outer.options) as runner:
        runner.describe()
        real = runner.real(subject.settings.first_bar(MarketData.of_bar_table(outer.bar_table)))
        made = real.output
        findings = probe(runner, made, edits=planned_edits(outer, orders)) if made else None
    outer.accesses.update(runner.accesses)
    if findings is None or made is None or not (findings.repeats and findings.enough_ran):
        return None, {}
    is_clean = not (findings.witness or findings.last_row or findings.rounding)
    return findings if is_clean else None, dict(made.notes)


class _Feed:
    """The strategy as the simulation sees it. Each turn is taken in the worker."""

    def __init__(
        self, runner: Runner, subject: StrategySubject, data: MarketData, notes: Mapping[str, Any]
    ) -> None:
        self._runner, self._data = runner, data
        self._columns = {names: Column(*own) for names, own in notes.get("columns", {}).items()}
        nothing: Any = None
        code = replace(subject, settings=nothing, headers=nothing)
        made = tuple({names[0]: None for names in self._columns})
        guest = FedStrategy(code, runner.options.model_files, made, notes.get("constants", {}))
        frozen: Any = Snapshot.take(guest, max_bytes=math.inf)
        limits = replace(runner.limits, process_per_call=False, preload=())
        self._worker = Worker(frozen, limits, PLAIN_TYPES)
        self._standing: list[Question] = []  # answered with each bar, since it last asked them
        self._run = Simulation(data, self, with_fresh_models(subject.settings))

    def compared_with(self, real: Output) -> Fed:
        stopped = None
        try:
            self._play()
        except _Crashed as error:
            crash = error.crash
            # What a notebook added to pandas or to the builtins is missing in any other process.
            is_missing = NO_ATTRIBUTE.match(crash.message) or crash.kind == "NameError"
            is_set_up = is_missing or self._run.clock.time is None
            stopped = Fed(f"it stops with {crash}", not is_set_up, where=crash.where)
        except (WorkerError, WorkerStartError) as error:
            stopped = Fed(f"it could not be run in a worker ({str(error).rstrip('.')})")
        except _CannotFeed as error:
            stopped = Fed(str(error))
        except Exception as error:  # the engine refused what the worker sent
            stopped = Fed(f"it stops with {type(error).__name__}: {error}", is_doubt=True)
        finally:
            self._worker.close()
        return self._departure(real, stopped) or Fed()

    def _departure(self, real: Output, stopped: Fed | None) -> Fed | None:
        run, zone = self._run, self._data.zone
        if run.clock.time is None:
            return stopped
        now = run.clock.time.value
        until = END_OF_TIME if stopped is None else now - 1
        output = decision_output(orders_of(run), self._data, run.first, until)
        if seen := next(iter(real.differences(output, until)), None):
            obstacle = (
                f"on {format_nanos(seen.time, zone)}, {seen.channel} is "
                f"{format_value(seen.second)} and not {format_value(seen.first)}"
            )
            return Fed(obstacle, is_doubt=True, bar=seen.time)
        if stopped is None:
            return None
        obstacle = f"on {format_nanos(now, zone)}, {stopped.obstacle}"
        return replace(stopped, obstacle=obstacle, bar=now)

    def _play(self) -> None:
        held = self._send(None)
        if names := unvouched(held, self._runner.options, len(self._data.timeline)):
            raise _CannotFeed(f"its modules hold {names[0]}")
        self._send(None)
        self._run.run()
        self._send((None, ()))  # for the files that it was seen to read

    def on_market_event(self, event: MarketEvent, data: DataHandle) -> list[Any]:
        deadline = monotonic() + (self._runner.options.timeout or math.inf)
        message = self._send((event, [self._answer(each, data) for each in self._standing]))
        while type(message) is tuple:
            if monotonic() > deadline:
                raise _CannotFeed("it ran out of time")
            message = self._send(self._answer(message, data))
        orders, asked = message
        self._standing = self._standing if asked is None else asked
        return [KINDS[kind](event.timestamp, **terms) for _, kind, terms in orders]

    def _send(self, request: object) -> Any:
        message = self._worker.call(request)
        if isinstance(message, Reply):
            self._runner.accesses.update(dict.fromkeys(message.accesses))
            if message.crash:
                raise _Crashed(message.crash)
        return message

    def _answer(self, question: Question, data: DataHandle) -> Any:
        """Answer through the public DataHandle alone, which gives copies of the past."""
        try:
            match question:
                case ("count", symbol):
                    return data.count(symbol)
                case ("array", symbol, n, field, adjusted):
                    return data.array(symbol, n, field, adjusted=adjusted)
                case ("history", symbol, n, end, adjusted):
                    return data.history(symbol, n, end, adjusted=adjusted)
                case ("panel", n, field, adjusted):
                    return data.panel(n, field, adjusted=adjusted)
                case ("table", name):
                    return data.table(name)
                case ("account", "positions"):
                    return dict(data.account.positions)
                case ("account", name) if name in ACCOUNT:
                    return getattr(data.account, name)
        except Exception as error:
            return ErrorParts(type(error), error.args, vars(error))
        if question[0] == "prepared":
            return self._prepared(question[1], question[2], data.now.value)
        raise _CannotFeed(f"it uses {question[1]} in a way that cannot be fed")

    def _prepared(self, names: tuple[str, ...], row: tuple[Any, ...], now: int) -> list[Any] | None:
        """Return None if the names lead to no column. One that has yet to start looks the same."""
        column = self._columns.get(names)
        if column is not None and (found := column.read(row, now)) is None:
            raise _CannotFeed(f"it reads rows of self.{names[0]} that are not due")
        return found if column is not None and column.times[0] <= now else None
