"""Did the strategy run as written, and does it do the same every time?"""

import re

from backtester import OrderState
from backtester.risk.monitor import format_breaches
from verify.checks.check import Category, Check, CheckKind, check
from verify.checks.evidence import Evidence
from verify.probing.explain import FITTING
from verify.subjects.output import format_value

RANDOMNESS = re.compile("rand|rng|shuffle|sample|choice|permut", re.IGNORECASE)
KEEP_NO_STATE = "Decide from the bars alone: not from the time, a file or an earlier run."
PASS_THE_CODE = "Pass the class or the file to verify_strategy, so that it can be built afresh."


def not_probed(rule: CheckKind, evidence: Evidence) -> Check:
    fix = PASS_THE_CODE if evidence.not_rerun or evidence.foreign else ""
    return rule.skips(evidence.not_rerun or evidence.no_run, fix)


@check(Category.INTEGRITY, failed="it does not run to the end")
def completion(rule: CheckKind, evidence: Evidence) -> Check:
    crash, result = evidence.crash, evidence.result
    if result is None:
        if evidence.foreign:
            return rule.skips(evidence.no_run)
        if crash is None or crash.peeked:
            return rule.skips("the engine stopped the run when it asked for the future")
        refusals = evidence.agent and evidence.agent.refusals
        return rule.fails(
            f"The run stops with {crash}",
            "If it is only slow or large, raise timeout= or max_memory_mb=."
            if crash.fatal or crash.kind == "MemoryError"
            else f"Correct that error. {refusals or 'Engine.run() shows its traceback.'}",
            error=crash.kind,
            where=crash.where,
        )
    if scaling := result.scaling:
        return rule.warns(
            f"{scaling} The figures are those of the scaled weights.",
            scaling.remedy,
            gross_weight=scaling.largest_gross,
            scaled_bars=scaling.bars,
            mean_cut=scaling.mean_cut,
        )
    if refused := [order for order in result.order_book.all if order.state is OrderState.REJECTED]:
        return rule.warns(
            f"{len(refused):,} of its orders were refused. The first: {refused[0].reason}",
            "See result.orders. The figures leave those orders out.",
            refused=len(refused),
        )
    return rule.passes(f"It ran for {len(result.portfolio.equity_curve):,} bars without an error.")


@check(
    Category.INTEGRITY,
    required=True,
    failed="it decides differently each time it runs",
    skipped="it could not be run again, so look-ahead is unchecked",
)
def determinism(rule: CheckKind, evidence: Evidence) -> Check:
    findings = evidence.findings
    if crash := evidence.replay_crash or (findings and findings.crash_on_repeat):
        return rule.fails(
            f"It ran once, but on the same bars then stops with {crash}", KEEP_NO_STATE
        )
    if evidence.findings is None:
        return not_probed(rule, evidence)
    if (seen := next(iter(evidence.findings.unrepeatable.values()), None)) is None:
        if evidence.agent:
            what = "Its recorded tool calls" if evidence.agent.by_calls else "A replay of its code"
            return rule.passes(f"{what} gave the same results again, with no model.")
        return rule.passes("A fresh copy made the same decisions on the same bars.")
    summary = (
        f"Two runs on the same bars disagree: on {evidence.when(seen.time)}, {seen.channel} is "
        f"{format_value(seen.first)}, then {format_value(seen.second)}."
    )
    facts = {"bar": evidence.when(seen.time), "values": [seen.first, seen.second]}
    names = evidence.description.names if evidence.description else frozenset()
    if names & FITTING or any(map(RANDOMNESS.search, names)):
        return rule.fails(
            f"{summary} That is how an unseeded model or generator behaves.",
            "Pass a fixed random_state= or seed to each. Keep generators on the strategy, as "
            "np.random.default_rng(0), since the global ones are shared with everything else.",
            cause="unseeded",
            **facts,
        )
    return rule.fails(summary, KEEP_NO_STATE, **facts)


@check(Category.INTEGRITY)
def risk_limits(rule: CheckKind, evidence: Evidence) -> Check:
    if (result := evidence.result) is None:
        return rule.skips(evidence.no_run)
    if result.breaches:
        return rule.warns(
            f"Its limits were breached {format_breaches(result.breaches)}",
            "Make the strategy stay within its limits, rather than lean on them.",
            breaches=len(result.breaches),
        )
    if result.settings.limits is None:
        return rule.skips("no limits were set")
    return rule.passes("No order was denied, and the kill switch stayed off.")
