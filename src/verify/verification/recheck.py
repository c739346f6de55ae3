"""Run a certificate's verification again, and name what differs."""

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated, Any, Unpack

import pandas as pd

from backtester import Agent, FeeModel, Future, Perpetual, Published, SlippageModel, UsageError
from backtester.agents.replay.cassette import CassetteError
from backtester.core.options import checked_options, lists_options
from backtester.core.paths import to_path
from backtester.data.actions import ActionsLike
from backtester.data.market import DataLike
from backtester.execution import MarketRules
from backtester.isolation.lock import process_lock
from verify.certificates.certificate import (
    Certificate,
    CertificateError,
    CertificateLike,
    document_of,
    faults_of,
)
from verify.certificates.terms import (
    ReadingOptions,
    bars_for,
    from_literal,
    only_hashed,
    rebuilt_models,
    require_funding,
)
from verify.identity.documents import is_close
from verify.report import saving
from verify.report.report import Report
from verify.subjects.options import WorkerOptions
from verify.trials.counter import TrialCounter, Trials
from verify.trials.variants import Grid, variants_of
from verify.trials.windows import Fold, Window
from verify.verification.agent import judge_agent
from verify.verification.judge import judge_strategy
from verify.verification.own_prices import bars_given, price_file, whole_file
from verify.verification.request import Request, certified_options
from verify.verification.search import judge_grid, judge_walk

SAVED = {"tables", "actions", "instruments"}  # what a saved folder holds beside the bars


class RecheckOptions(WorkerOptions, ReadingOptions, total=False):
    """What a certificate holds only as a hash, where the code runs, and how to read the file."""

    tables: Annotated[
        Mapping[str, Published | tuple[pd.DataFrame, str]] | None,
        "The published tables, if the code reads any.",
    ]
    actions: Annotated[
        ActionsLike | None, "The splits, dividends and delistings, if the run had any."
    ]
    fees: Annotated[FeeModel, "The fee model, if it is of your own class."]
    slippage: Annotated[SlippageModel, "The slippage model, if it is of your own class."]
    rules: Annotated[MarketRules, "The market's rules, if they are of your own class."]
    instruments: Annotated[
        Mapping[str, Future | Perpetual] | None,
        "The contracts, if one is a Perpetual: its funding is recorded only as a hash.",
    ]


@dataclass(frozen=True, repr=False)
class Recheck:
    """What `recheck` found. It is true if the verification was reproduced.

    Attributes:
        differences: A sentence for each thing that is not as the certificate says.
        report: The new Report, or None if the verification could not be run again.
        reproduced: Whether nothing differs.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import recheck, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> report = verify_strategy(trend, random_walk(40), **costs, n_trials=1, max_calls=10)
        >>> recheck(report.certificate, trend, random_walk(40, seed=9)).differences[0]
        'The data differs ...'
    """

    differences: list[str]
    report: Report | None

    @property
    def reproduced(self) -> bool:
        return not self.differences

    def __bool__(self) -> bool:
        return self.reproduced

    def __repr__(self) -> str:
        if self.report and self.reproduced:
            return f"Reproduced: {self.report.verdict}, from the same inputs, with the same trades."
        return "\n- ".join(["Not reproduced:", *self.differences])


@process_lock
@lists_options
def recheck(
    certificate: CertificateLike,
    strategy: object,
    data: DataLike | None = None,
    *,
    params: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    executor: object = None,
    **options: Unpack[RecheckOptions],
) -> Recheck:
    """Verify again with a certificate's own settings and trial count, and name what differs.

    No trial is recorded in the journal.

    Args:
        certificate: A Certificate, its file, or a folder written by `report.save`.
        strategy: The code, as it was given to be verified.
        data: The bars. A saved folder brings its own, with its tables and actions. A file is read
            with the options that the certificate records.
        params: Needed only if the certified ones are not Python literals.
        grid: Likewise, for a search.
        executor: A pool of your own to run a search's variants on.
        **options: Where the code runs; what a certificate holds only as a hash, such as `tables`
            or a cost model of your own; and options of `MarketData.from_csv`, which override the
            recorded ones.
            {options}

    Returns:
        A Recheck, which is true if nothing differs.

    Raises:
        CertificateError: The certificate cannot be read.
        UsageError: Something that it holds only as a hash was not given.

    Example:
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import random_walk
        >>> from verify import recheck, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df, lookback=5):
        ...     return df["close"] > df["close"].shift(lookback)
        >>> report = verify_strategy(trend, random_walk(40), **costs, n_trials=1, max_calls=10)
        >>> recheck(report.certificate, trend, random_walk(40)).reproduced
        True
    """
    given = {name: value for name, value in options.items() if value is not None}
    checked_options(RecheckOptions, given)
    old = document_of(certificate)
    if faults := faults_of(old):
        return Recheck(faults, None)
    inputs, about, search = old["inputs"], old["about"], old["inputs"]["search"]
    if inputs["kind"] not in ("strategy", "agent"):
        raise UsageError(f"This certificate is for a {inputs['kind']}, which has no code to rerun.")
    saved: dict[str, Any] = {}
    if not isinstance(certificate, Certificate) and to_path(certificate).is_dir():
        folder = to_path(certificate)
        data = saving.load_bars(folder) if data is None else data
        needed = inputs["settings"].keys() - given.keys()
        saved = saving.load_options(folder) if needed & SAVED else {}
    if data is None and not whole_file(strategy):
        raise UsageError("Pass the data (--data), or the folder that report.save wrote.")
    bars = bars_for(old, price_file(strategy, given) if data is None else data, given)
    is_built = hasattr(strategy, "on_market_event") and not inspect.isclass(strategy)
    request = _request(inputs, bars_given(strategy, bars, given), saved | given, is_built)
    probing = replace(
        request.probing,
        swept_before=_probes_made(old, "swept"),
        whole_table=not _probes_made(old, "on_windows"),
        fed_before=any("fed" in c["evidence"] for c in old["checks"] if c["id"] == "causality"),
    )
    request = replace(request, probing=probing)
    if (search or request.holdout) and len(request.data.timeline) != about["bars"]:
        now = {"bars": len(request.data.timeline), "symbols": list(request.data.symbols)}
        return Recheck([_other_bars(about, about | now)], None)
    if "agent" in inputs:
        try:
            report = _replayed(strategy, inputs["agent"], request, certificate)
        except CassetteError as error:
            return Recheck([str(error)], None)
    elif search is None:
        params = {} if is_built else _recorded(about["params"], params, "params")
        report = judge_strategy(strategy, params, request)
    else:
        variants = variants_of(_recorded(about["variants"], grid, "grid"), params)
        if folds := _folds(search["folds"] or (), len(request.data.timeline)):
            report = judge_walk(strategy, variants, folds, request, executor)
        else:
            report = judge_grid(strategy, variants, request, executor)
    new = report.certificate.to_dict()
    # Figures are listed only if nothing else differs, since they would bury the cause.
    # Version 1 computed its windows and baseline by other rules, so its figures are skipped.
    figures = _other_figures(old, new) if old["schema"] == new["schema"] else ()
    return Recheck(list(_differences(old, new)) or list(figures), report)


def _probes_made(document: Any, kind: str) -> int:
    """Return how many probes were `swept` after the planned ones, or made `on_windows`.

    The inputs do not say: a time limit decided the first, and the first release made none of the
    second. A recheck must make the same probes, however long they take.
    """
    counts = (c["evidence"].get(kind) for c in document["checks"] if c["id"] == "causality")
    return next((count for count in counts if type(count) is int and count > 0), 0)


def _folds(recorded: Any, bars: int) -> list[Fold]:
    folds = [Fold(Window(*train), Window(*test)) for train, test in recorded]
    fit = (
        0 <= train.start < train.stop <= test.start <= test.stop <= bars for train, test in folds
    )
    # Only the last fold, which chooses what to deploy, may have an empty test window.
    if folds and (not all(fit) or folds[0].test.start == folds[0].test.stop):
        raise CertificateError("The certificate's windows do not fit its bars. Verify again.")
    return folds


def _request(inputs: Any, data: DataLike, given: dict[str, Any], is_built: bool) -> Request:
    recorded = inputs["settings"]
    options = {name: recorded[name] for name in recorded.keys() - {"tables", "actions"}}
    options |= rebuilt_models(recorded, given)
    options |= {"delist_after": recorded.get("delist_after")}
    options |= {name: inputs[name] for name in certified_options()[1] if name in inputs}
    options |= {"rebalance": None if is_built else inputs["strategy"]["rebalance"]}
    options |= {"vouch": inputs.get("vouch"), "claims": inputs["claims"]} | inputs["probes"]
    options |= {n: value for n, value in given.items() if n not in ReadingOptions.__annotations__}
    if "actions" in recorded and "actions" not in given:
        raise only_hashed("actions", " (--actions)")
    require_funding(recorded, given)
    costs = options.pop("fees"), options.pop("slippage")
    request = Request.checked(data, *costs, options)
    return replace(
        request,
        options={**request.options, "adapter": inputs.get("adapter")},
        holdout=inputs["holdout"],
        trial_counter=TrialCounter(recorded=Trials(**inputs["trials"])),
    )


def _replayed(agent: object, terms: Any, request: Request, certificate: CertificateLike) -> Report:
    if (
        isinstance(agent, Agent)
        and agent.cassette is None
        and not isinstance(certificate, Certificate)
    ):
        agent = replace(agent, cassette=to_path(certificate) / saving.CASSETTE)
    if not isinstance(agent, Agent) or not to_path(agent.cassette or "").is_file():
        raise UsageError(
            "This certificate is an agent's. In Python, pass recheck its Agent, with its cassette=."
        )
    start, cutoff = (
        terms[name] and pd.Timestamp(terms[name]) for name in ("start", "model_cutoff")
    )
    probing = replace(request.probing, trained_until=None)
    whole = replace(request, settings=replace(request.settings, start=start), probing=probing)
    return judge_agent(agent, whole, cutoff, replay=True)


def _recorded(literal: str | None, given: Any, name: str) -> Any:
    found = from_literal(literal) if given is None else given
    if found is None:
        raise only_hashed(name)
    return found


def _differences(old: Any, new: Any) -> Iterator[str]:
    before, after = old["inputs"], new["inputs"]
    if before["data"] != after["data"]:
        yield _other_bars(old["about"], new["about"])
    # A class and its instance, or the same code with and without its source, are one strategy.
    if not set(old["keys"]) & set(new["keys"]):
        was, now = before["strategy"], after["strategy"]
        if was["code"] != now["code"]:
            yield "The code differs: the strategy, or something of yours that it reaches."
        if was["params_sha256"] != now["params_sha256"]:
            yield f"The parameters were {was['params']}, and are {now['params']}."
        if was["rebalance"] != now["rebalance"]:
            yield f"rebalance was {was['rebalance']!r}, and is {now['rebalance']!r}."
    for name in sorted(before["settings"].keys() | after["settings"].keys()):
        if before["settings"].get(name) != after["settings"].get(name):
            yield f"The setting {name} differs."
    for name, what in (
        ("search", "grid differs"),
        ("model_files", "model files differ"),
        ("adapter", "way in which the script is read differs"),
        ("agent", "masks or the recorded calls differ"),
    ):
        if before.get(name) != after.get(name):
            yield f"The {what}."
    if old["verdict"] != new["verdict"]:
        yield f"The verdict was {old['verdict']}, and is {new['verdict']}."
    was, now = old["run"] or {}, new["run"] or {}
    if was.get("positions") != now.get("positions"):
        yield "The positions differ."
    if was.get("final_equity") != now.get("final_equity"):
        ends = (f"{float(run['final_equity']):,.2f}" if run else "unknown" for run in (was, now))
        yield "The final equity was {}, and is {}.".format(*ends)
    comparable = old["checks"] if old["schema"] == new["schema"] else ()
    statuses = {check["id"]: check["status"] for check in comparable}
    for check in new["checks"]:
        if (status := statuses.get(check["id"], check["status"])) != check["status"]:
            yield f"The check {check['id']} was {status}, and is {check['status']}."


def _other_figures(old: Any, new: Any) -> Iterator[str]:
    """Name the figures that differ. The gate relies on them, and the id does not cover them."""
    before, after = _figures(old), _figures(new)
    for name, value in before.items():
        if not is_close(value, after.get(name)):
            yield f"The figure {name} was {value}, and is {after.get(name)}."


def _figures(document: Any) -> dict[str, Any]:
    run = dict(document["run"] or {})
    windows = [(window["basis"], window) for window in run.pop("out_of_sample", ())]
    run["out_of_sample"] = [basis for basis, _ in windows]
    parts = [("run", run), *windows, *((part, document[part]) for part in ("metrics", "baseline"))]
    return {f"{part}.{name}": v for part, values in parts for name, v in (values or {}).items()}


def _other_bars(old: Any, new: Any) -> str:
    changes = [
        f"{label} {old[name]}, now {new[name]}"
        for name, label in (("bars", "bars"), ("first", "first on"), ("last", "last on"))
        if old[name] != new[name]
    ]
    if len(old["symbols"]) + len(new["symbols"]) > 2 and old["symbols"] != new["symbols"]:
        changes.append("other symbols")
    what = "; ".join(changes) or "the same span, but other values or extra columns"
    return (
        f"The data differs ({what}). Read it with the same options, such as --adjust. A fresh "
        "download will differ, so keep the bars with report.save (--save)."
    )
