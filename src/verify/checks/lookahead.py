"""Does any decision depend on later bars, or on data that the probes cannot edit?"""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtester import Result
from backtester.accounting.ledger import Trade
from backtester.data.bar_table import Floats
from backtester.isolation.watch.recording import PYTHON_PROCESS
from backtester.orders import ShareOrder
from verify.checks.check import Category, Check, CheckKind, Status, check
from verify.checks.evidence import Evidence
from verify.checks.integrity import not_probed
from verify.feeding.feed import Fed
from verify.probing import wording
from verify.probing.prober import Findings
from verify.subjects.output import format_value

NOT_LOADED = "the code could not be inspected"
PASS_IT_IN = (
    "Compute it inside the strategy from the table that it is given, where the probes can see "
    "it. For a model fitted on earlier bars only, pass trained_until= (--trained-until)."
)
RUN_IT_ALL = (
    "Give every market that it asks for in the data, as symbols of one table or files of a folder. "
    "Take any other such part out, or rewrite it to use only the bars."
)
HIDE_IT = (
    "Leave those files out with hide= (--hide), or serve a table as it was published with tables= "
    "(--table). Declare a fitted model with model_files= (--model-file) and model_cutoff=."
)
USE_THE_HANDLE = (
    "Read the market only through `data`, and nothing else of the process that runs it. Make any "
    "setting of a library in the strategy itself, and sort a set before you choose from it."
)
IMPLAUSIBLE_RATE, ENOUGH_BARS, ENOUGH_Z = 0.7, 100, 3.5
MARGIN = 0.1  # by which a hit rate must beat chance, since chance is only estimated
NEARBY = 20  # bars on each side of a move, from which the local chance of a rise is measured


@check(
    Category.LOOKAHEAD,
    required=True,
    failed="it looks ahead, so its results could not have been earned",
    skipped="look-ahead could not be checked",
)
def causality(rule: CheckKind, evidence: Evidence) -> Check:
    findings, crash, zone = evidence.findings, evidence.crash, evidence.data.zone
    if crash and crash.peeked:
        return rule.fails(
            f"It asks for the future. {crash}", "Read only up to data.now.", where=crash.where
        )
    if findings is None:
        return not_probed(rule, evidence)
    if leak := evidence.leak:
        summary, facts = wording.leak_summary(leak, zone), wording.leak_facts(leak, zone)
        if evidence.point_in_time and evidence.result:
            shown, honest = evidence.result.metrics.sharpe, evidence.point_in_time.metrics.sharpe
            worth = "never trades" if math.isnan(honest) else f"has {honest:.2f}"
            summary += f"\nIts Sharpe ratio is {shown:.2f}; replayed point in time, it {worth}."
            facts |= {"sharpe": shown, "point_in_time_sharpe": honest}
        return rule.fails(summary, leak.fix, swept=findings.swept, **facts)
    if evidence.reported and (same_bar := evidence.reported.same_bar):
        summary, fix, facts = wording.same_bar_finding(same_bar, zone)
        return rule.fails(summary, fix, swept=findings.swept, **facts)
    if not findings.repeats:
        fix = "Make it deterministic first."
        return rule.skips("its decisions vary from run to run", fix, swept=findings.swept)
    coverage = wording.coverage_facts(findings)
    coverage["process_per_call"] = evidence.process_per_call
    if fed := evidence.fed:
        coverage["fed"] = fed.obstacle is None
    if _held(evidence) or evidence.accesses:
        reason = "it holds data" if _held(evidence) else "it can reach outside data"
        return rule.skips(f"{reason}, which no probe can cut", **coverage)
    if evidence.reported and (unrun := evidence.reported.unrun):
        fix = evidence.reported.remedy or RUN_IT_ALL
        return rule.skips("; ".join(unrun), fix, unrun=unrun, **coverage)
    if evidence.agent and (gap := evidence.agent.unvouched):
        return rule.skips(*gap, **coverage)
    if evidence.agent and evidence.agent.sandbox:
        reached = "the simulated broker" + " and its model" * evidence.agent.has_model
        return rule.passes(
            f"In its sandbox it could reach only {reached}, and was shown only the past."
        )
    if evidence.agent and evidence.agent.by_calls:
        return rule.warns(
            "Its tools showed it only the past, and it was seen to read nothing else. But its code "
            "could not be replayed, so it was not probed for a peek behind the tools.",
            "Reach the model through model= and tools.ask, and keep locks and clients out of the "
            "agent's own state.",
        )
    if fed and fed.is_doubt:
        line = f". The likely line is {fed.where}" if fed.where else ""
        reason = f"feeding it its bars in a process of its own did not clear it: {fed.obstacle}"
        bar = fed.bar and evidence.when(fed.bar)
        return rule.skips(reason + line, USE_THE_HANDLE, bar=bar, where=fed.where, **coverage)
    if fed and fed.findings:
        return rule.passes(_fed_summary(fed, findings), **coverage)
    if not findings.planned:
        return rule.skips("there are too few bars to probe", "Give it more bars.", **coverage)
    if not findings.enough_ran:
        return rule.skips(
            f"only {findings.compared.total()} of {findings.planned} probes could run; "
            f"the rest stop with {findings.last_error}",
            "Make it run on shorter tables and on other prices.",
            **coverage,
        )
    summary = _fed_summary(fed, findings) if fed else wording.coverage_summary(findings)
    return rule.passes(summary, **coverage)


def _fed_summary(fed: Fed, findings: Findings) -> str:
    """Say how an event strategy was cleared: by a fed run, by probes, or by both."""
    probes = wording.coverage_summary(findings)
    if fed.obstacle:
        return f"{probes} Feeding it its bars did not spare it the probes: {fed.obstacle}."
    same = "it made the same decisions in a process that was given each bar only once it had closed"
    if fed.findings is None:
        return f"On every bar, {same}. It was probed too, because of {fed.where}. {probes}"
    if findings.planned:
        return f"`prepare` was probed alone. {probes} Fed those values row by row, {same}."
    return f"Every bar was checked, and no probe was needed: {same}."


@check(Category.LOOKAHEAD, failed="it reads data from outside the table, which may hold the future")
def outside_data(rule: CheckKind, evidence: Evidence) -> Check:
    if accesses := [access for access in evidence.accesses if access.target != PYTHON_PROCESS]:
        first = accesses[0]
        act = {"file": "reads", "connection": "connects to", "process": "starts"}[first.kind]
        more = f" There are {len(accesses) - 1} more." if len(accesses) > 1 else ""
        fix = (
            "Get prices from the broker's tools, which stop at the simulated clock. Pass news and "
            "other data as tables=, and reach the model through Agent(model=...) and tools.ask."
            if evidence.agent
            else "Compute it inside the strategy if it comes from the prices. Pass other data as "
            "tables=, or as columns that you can vouch for; the gate then takes it only by policy. "
            "Declare a model with model_files= (--model-file) and trained_until=."
        )
        return rule.fails(
            f"It {act} {first.target}{f' at {first.where}' if first.where else ''}.{more}",
            fix,
            accesses=[vars(access) for access in accesses[:20]],
        )
    if evidence.accesses:
        return rule.skips(
            "it starts Python processes, whose reads cannot be watched",
            "Run it in one process, or through joblib.",
        )
    if evidence.agent and evidence.agent.sandbox:
        return rule.passes("It had no network, and no files but its own and its interpreter's.")
    if evidence.description is None or evidence.crash:
        return rule.skips(evidence.no_run)
    return rule.passes("It was not seen to read a file or open a connection.")


def _held(evidence: Evidence) -> list[str]:
    held = evidence.description.held if evidence.description else ()
    return wording.unvouched(held, evidence.probing, len(evidence.data.timeline))


@check(Category.LOOKAHEAD)
def held_data(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.description is None:
        return rule.skips(NOT_LOADED)
    if held := _held(evidence):
        more = f", and {len(held) - 3} more" if len(held) > 3 else ""
        reason = f"before it is first called, it holds {'; '.join(held[:3])}{more}"
        is_sandboxed = evidence.agent and evidence.agent.sandbox
        return rule.skips(reason, HIDE_IT if is_sandboxed else PASS_IT_IN, held=held)
    if evidence.probing.trained_until is not None:
        return rule.passes("You vouched for its models, so only later bars were judged.")
    return rule.passes("It starts with no table, long array or fitted model.")


class Hits(NamedTuple):
    rate: float
    bars: int
    chance: float  # the hit rate of the same positions if the moves came in a random order

    @property
    def z(self) -> float:
        variance = self.chance * (1 - self.chance) / self.bars
        return (self.rate - self.chance) / math.sqrt(variance) if variance else 0.0


@check(Category.LOOKAHEAD, failed="it is right too often for its inputs to be free of the future")
def accuracy(rule: CheckKind, evidence: Evidence) -> Check:
    """Is it right too often to be true? This finds leaks in the data, which no probe can."""
    if evidence.result is None:
        return rule.skips(evidence.no_run)
    sides, data = _sides(evidence.result), evidence.data
    opens, closes = data.panel("open"), data.panel("close")
    before = pd.DataFrame(closes).ffill().shift().to_numpy()
    after = pd.DataFrame(opens).bfill().shift(-1).to_numpy()
    scores = [_hits(sides, move) for move in (closes - before, closes - opens, after - opens)]
    checks = [_judged(rule, hits) for hits in scores if hits]
    if not checks:
        return rule.skips("it never held a position through a move")
    worst_first = Status.FAIL, Status.WARN, Status.PASS
    return min(checks, key=lambda outcome: worst_first.index(outcome.status))


def _judged(rule: CheckKind, hits: Hits) -> Check:
    facts = {"hit_rate": hits.rate, "active_bars": hits.bars, "z": hits.z}
    summary = f"It calls the next move right on {hits.rate:.1%} of {hits.bars:,} active bars"
    fix = "Look for the future in its inputs: a shifted column, revised data or stale opens."
    is_high = hits.rate >= max(IMPLAUSIBLE_RATE, hits.chance + MARGIN)
    if is_high and hits.bars < ENOUGH_BARS:
        return rule.warns(f"{summary}: implausibly often, but too few to be sure.", fix, **facts)
    if is_high and hits.z >= ENOUGH_Z:
        return rule.fails(f"{summary} (z = {hits.z:.1f}), which is implausible.", fix, **facts)
    return rule.passes(f"{summary}; chance gives {hits.chance:.1%}.", **facts)


def _hits(sides: Floats, moves: Floats) -> Hits | None:
    rose, moved = moves > 0, (moves > 0) | (moves < 0)
    counted = (sides != 0) & moved
    if not (count := np.count_nonzero(counted)):
        return None
    # A money-market fund nearly always rises, so chance is measured from how often prices rise.
    long = np.count_nonzero(counted & (sides > 0)) / count
    rises = np.count_nonzero(rose) / np.count_nonzero(moved)
    chance = max(0.5, float(long * rises + (1 - long) * (1 - rises)))
    rate = float(np.count_nonzero(counted & ((sides > 0) == rose)) / count)
    if rate >= IMPLAUSIBLE_RATE:
        # That rate can differ by period and by symbol, so the nearby bars are tried too.
        nearby = _nearby_rises(rose, moved, rises)
        chance = max(chance, float(np.where(sides > 0, nearby, 1 - nearby)[counted].mean()))
    return Hits(rate, int(counted.any(axis=1).sum()), chance)


def _nearby_rises(rose: Any, moved: Any, overall: float) -> Floats:
    """The share of rises among a symbol's moves around each bar, leaving out that bar's own."""
    rises, moves = (
        pd.DataFrame(flags).rolling(2 * NEARBY + 1, min_periods=1, center=True).sum() - flags
        for flags in (rose, moved)
    )
    return np.asarray((rises / moves).fillna(overall))


def _sides(result: Result) -> Floats:
    """Return the sign of each position just after the open, by time and symbol.

    The close would flatter it, since by then stops have removed the losers.
    """
    data = result.inputs.data
    sides = np.full((len(data.timeline) + 1, len(data.by_symbol)), np.nan)
    column = {symbol: at for at, symbol in enumerate(data.by_symbol)}
    for entry in result.portfolio.entries:
        within_bar = False
        if isinstance(entry, Trade):
            order = result.order_book.all[(entry.fill.order_id or 0) - 1]
            within_bar = isinstance(order, ShareOrder) and bool(order.limit or order.stop)
        event = entry.fill if isinstance(entry, Trade) else entry
        bar = int(data.timeline.searchsorted(event.timestamp.value)) + within_bar
        sides[bar, column[event.symbol]] = np.sign(float(entry.position_after))
    return pd.DataFrame(sides[:-1]).ffill().fillna(0).to_numpy()


@check(Category.LOOKAHEAD)
def last_row(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.findings is None or evidence.leak or not evidence.findings.prefixes:
        return rule.skips("it was not probed on prefixes to the end")
    if seen := evidence.findings.last_row:
        return rule.warns(
            f"It is flat on its table's last row: on {evidence.when(seen.time)}, {seen.channel} is "
            f"{format_value(seen.first)} only once a later row exists. Live, it would never trade.",
            "Do not drop or zero the last row, as dropping rows without a label does.",
        )
    return rule.passes("It decides on its table's last row as on any other.")


@check(Category.LOOKAHEAD)
def lint(rule: CheckKind, evidence: Evidence) -> Check:
    if evidence.description is None:
        return rule.skips(NOT_LOADED)
    if not (hints := evidence.description.hints):
        return rule.passes("No line of the source at hand matches a known look-ahead pattern.")
    lines = [f"{Path(hint.file).name}, line {hint.line}: {hint.message}" for hint in hints]
    return rule.warns(
        "\n".join(lines[:3]) + (f"\nand {len(lines) - 3} more." if len(lines) > 3 else ""),
        f"{hints[0].fix} If the line is right, end it with `# probation: ignore`.",
        hints=[{"rule": hint.rule, "line": hint.line, "code": hint.code} for hint in hints],
    )
