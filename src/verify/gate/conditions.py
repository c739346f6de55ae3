"""The gate's thresholds and conditions. Each condition yields the reasons why it is not met."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import NormalDist
from typing import Any, TypeAlias

from backtester import UsageError
from backtester.core.money import not_negative, to_count, to_number
from backtester.core.paths import FilePath
from verify.checks.check import Status, Verdict, checks_in, verdict_of
from verify.checks.statistics import percent
from verify.common.toml_files import read_toml, require_known

PolicyLike: TypeAlias = FilePath | Mapping[str, Any] | None

# The kinds of assumption for which the gate refuses, unless its policy accepts them.
TAKEN_ON_TRUST = ("columns", "dates", "spread", "tables", "trained_until")
# What it may accept of a probation: a stated session, and a rehearsal on a given clock.
ACCEPTABLE = (*TAKEN_ON_TRUST, "hours", "clock")
SIGNED = ("min_return", "min_sharpe_margin")
Document: TypeAlias = Mapping[str, Any]

EXPOSURE_LIMITS = ("max_gross_exposure", "max_position_weight", "max_position_value")
LOSS_LIMITS = ("max_drawdown", "max_daily_loss")
WINDOWS = {
    "walk_forward": "In the walk-forward",
    "holdout": "In the holdout",
    "training_cutoff": "After the training cutoff",
    "probation": "In its probation",
}
CLOCK_SKEW = timedelta(days=1)
CENTURY = 100


@dataclass(frozen=True)
class Policy:
    """The gate's thresholds. docs/guides/gate.md explains each."""

    min_cost_bps: float = 1.0
    min_years: float = 1.0
    min_fills: int = 0
    min_return: float = 0.0
    min_confidence: float = 0.95
    min_sharpe_margin: float = 0.0
    require_limits: bool = True
    max_breaches: int = 0
    max_age_days: float | None = None
    require_probation: bool = False
    accept: tuple[str, ...] = ()  # those of ACCEPTABLE that a pass may rest on

    @classmethod
    def of(cls, given: PolicyLike) -> "Policy":
        where, kinds = "The policy", {field.name: field.type for field in fields(cls)}
        if isinstance(given, str | os.PathLike):
            where, given = str(given), read_toml(Path(given), "min_years = 2")
            if isinstance(given.get("policy"), dict) and kinds.keys().isdisjoint(given):
                where, given = f"{where}: [policy]", given["policy"]  # the owner's settings file
        if not isinstance(given, Mapping | None):
            raise UsageError(f"policy is a TOML file or a dict, not a {type(given).__name__}.")
        require_known(given or (), kinds, where)
        return cls(**{name: _checked(name, kinds[name], v) for name, v in (given or {}).items()})


def _checked(name: str, kind: object, value: Any) -> Any:
    if name == "accept":
        kinds = tuple(value) if isinstance(value, list | tuple | set) else (value,)
        if unknown := [each for each in kinds if each not in ACCEPTABLE]:
            known = ", ".join(ACCEPTABLE)
            raise UsageError(f"accept is a list of some of {known}, which {unknown[0]!r} is not.")
        return kinds
    if (kind is bool) != isinstance(value, bool):
        wanted = "true or false" if kind is bool else "a number"
        raise UsageError(f"{name} must be {wanted}, not {value!r}.")
    if kind is bool or kind is int:
        return value if kind is bool else to_count(value, name)
    number = to_number(value, name)
    if name == "min_confidence" and not float(number) < 1:
        raise UsageError(f"min_confidence is a fraction under 1 (0.95 for 95%), not {value}.")
    return float(number if name in SIGNED else not_negative(number, name))


def verdict(document: Document, policy: Policy) -> Iterator[str]:
    checks = checks_in(document)
    for outcome in (Verdict(document["verdict"]), verdict_of(checks)):
        if not outcome.passed:
            causes = [check for check in checks if not check.ceiling.passed]
            causes.sort(key=lambda check: check.status is not Status.FAIL)  # a finding comes first
            names = ", ".join(check.id for check in causes)
            detail = f", by {names}. {causes[0].summary}" if causes else "."
            yield f"The verdict is {outcome}{detail}"
            return


def trial_count(document: Document, policy: Policy) -> Iterator[str]:
    if document["inputs"]["trials"]["basis"] == "assumed":
        name = "prior_trials" if document["inputs"]["search"] else "n_trials"
        yield (
            "The number of trials was neither declared nor journalled. Verify again with "
            f"{name}= (--{name.replace('_', '-')}), or with a journal."
        )


def assumptions(document: Document, policy: Policy) -> Iterator[str]:
    for assumption in document["assumptions"]:
        if (kind := assumption["kind"]) in TAKEN_ON_TRUST and kind not in policy.accept:
            yield (
                f"It rests on your word: {assumption['summary']} Verify again without that, or "
                f'put accept = ["{kind}"] in the policy.'
            )


def costs(document: Document, policy: Policy) -> Iterator[str]:
    if (paid := (document["run"] or {}).get("cost_bps")) is None:
        yield "No trade was made, so no costs were paid."
    elif paid < policy.min_cost_bps:
        yield (
            f"It paid {paid:g} bps a trade, and at least {policy.min_cost_bps:g} is needed. "
            "Verify again with your broker's commission and realistic slippage."
        )


def out_of_sample(document: Document, policy: Policy) -> Iterator[str]:
    """One window must meet every threshold. If none does, report the one that comes closest."""
    if windows := (document["run"] or {}).get("out_of_sample"):
        yield from min((list(_shortfalls(window, policy)) for window in windows), key=len)
    else:
        remedy = (
            "model_cutoff= (--model-cutoff) if it calls a model, or else holdout= (--holdout)"
            if "agent" in document["inputs"]
            else "walk_forward (--walk-forward) or holdout= (--holdout)"
        )
        yield (
            f"Nothing was tested out of sample, and the gate asks for {_years(policy.min_years)}. "
            f"Use {remedy}."
        )


def _shortfalls(window: Document, policy: Policy) -> Iterator[str]:
    where, years, fills = (
        WINDOWS.get(window["basis"], "Out of sample"),
        window["years"],
        window["fills"],
    )
    if years < policy.min_years:
        yield (
            f"{where} there are {_years(years)} of the {_years(policy.min_years)} needed: "
            f"{max(round((policy.min_years - years) * 365), 1):,} more days."
        )
    if fills < policy.min_fills:
        more = policy.min_fills - fills
        pace = f": {_years(more * years / fills)} more at this pace" if fills else ""
        yield f"{where} there are {fills} fills, {more} short of {policy.min_fills}{pace}."
    if not (earned := window["total_return"] or 0) > policy.min_return:
        needed = f"over {policy.min_return:+.1%}" if policy.min_return else "a profit"
        yield f"{where} it returns {earned:+.1%} after costs, and {needed} is needed."
    single, looks = window["confidence"] or 0, window["looks"]
    if single**looks < policy.min_confidence:
        after = f" after {looks:,} looks at it" * (looks > 1)
        yield (
            f"{where}, the confidence that it has alpha is {percent(single**looks)}{after}, and "
            f"{policy.min_confidence:.1%} is needed. {_wait(single, looks, years, policy)}"
        )
    own, market = window["sharpe"], window["baseline_sharpe"] or 0
    if own is None or not own > market + policy.min_sharpe_margin:
        margin = f" by over {policy.min_sharpe_margin:g}" * bool(policy.min_sharpe_margin)
        yield (
            f"{where} its Sharpe ratio is {own or 0:.2f}, which does not beat buy-and-hold's "
            f"{market:.2f}{margin}."
        )


def _wait(single: float, looks: int, years: float, policy: Policy) -> str:
    """Estimate how much more history is needed. At a fixed Sharpe ratio, z grows as sqrt(time)."""
    wanted, quantile = policy.min_confidence ** (1 / looks), NormalDist().inv_cdf
    if 0.5 < single < wanted < 1:
        more = years * ((quantile(wanted) / quantile(single)) ** 2 - 1)
        if more < CENTURY:
            return f"At this Sharpe ratio, that takes about {_years(more)} more."
    return "At this Sharpe ratio, no further history would be enough."


def _years(count: float) -> str:
    return "1 year" if count == 1 else f"{int(count * 100) / 100:g} years"


def limits(document: Document, policy: Policy) -> Iterator[str]:
    given = document["inputs"]["settings"].get("limits", {})
    for kind, names in (("exposure", EXPOSURE_LIMITS), ("loss", LOSS_LIMITS)):
        if policy.require_limits and all(given.get(name) is None for name in names):
            yield f"No {kind} limit was set. Verify again with {names[0]} in limits= (--limits)."
    if (breaches := (document["run"] or {}).get("breaches", 0)) > policy.max_breaches:
        yield (
            f"Breaches of its risk limits: {breaches:,}, where {policy.max_breaches or 'none'} may "
            "be. Make the strategy stay within them."
        )


def age(document: Document, policy: Policy) -> Iterator[str]:
    if policy.max_age_days is None:
        return
    try:
        elapsed = datetime.now(UTC) - datetime.fromisoformat(document["about"]["issued"])
    except (ValueError, TypeError):  # no time, or one with no zone
        yield "The certificate's date cannot be read, so its age is unknown. Verify again."
        return
    if elapsed < -CLOCK_SKEW:
        yield "The certificate is dated in the future. Check the clocks, and verify again."
    elif (days := elapsed / timedelta(days=1)) > policy.max_age_days:
        yield (
            f"The certificate is {days:.1f} days old, and at most {policy.max_age_days:g} are "
            "allowed. Verify again, on recent bars."
        )


CONDITIONS = (verdict, trial_count, assumptions, costs, out_of_sample, limits, age)
