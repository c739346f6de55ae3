"""Put a live account's history beside its certificate, and answer the three questions."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import pandas as pd

from backtester import GuardState, MarketData, UsageError
from backtester.core.money import positive, to_number
from backtester.core.options import lists_options
from backtester.core.paths import FilePath
from backtester.core.times import TimeLike, format_time, to_timestamp
from backtester.data.bar_table import Floats
from backtester.data.bar_times import BarSpan
from backtester.data.files import ReadOptions
from backtester.data.market import DataLike
from backtester.isolation.lock import process_lock
from verify.certificates.certificate import CertificateLike
from verify.certificates.record import opened
from verify.certificates.register import served_record
from verify.forward.certified import Certified, intact
from verify.forward.hours import spans
from verify.gate.conditions import Document
from verify.monitoring import positions
from verify.monitoring.account import AccountHistory, LogLike, from_guard_log
from verify.monitoring.answer import MonitorAnswer
from verify.monitoring.costs import judge_costs
from verify.monitoring.edge import Expectation, judge_edge, jump_notes, track_of
from verify.monitoring.report import MonitorReport
from verify.monitoring.statements import TableLike, read_equity, read_fills, read_transfers
from verify.verification.recheck import RecheckOptions

TOLERANCE = 0.1
FORMATS = ("dayfirst", "date_format", "decimal", "encoding")


@process_lock
@lists_options
def monitor(
    certificate: CertificateLike,
    strategy: object = None,
    data: DataLike | None = None,
    *,
    state: FilePath | None = None,
    log: LogLike | None = None,
    equity: "TableLike | None" = None,
    fills: "TableLike | None" = None,
    transfers: "TableLike | None" = None,
    record: FilePath | None = None,
    start: TimeLike | None = None,
    tolerance: float = TOLERANCE,
    hours: str | None = None,
    kill: bool = False,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[RecheckOptions],
) -> MonitorReport:
    """Check a live account's positions, costs and results against its certificate.

    It keeps nothing, and may be run as often as you like. See docs/guides/monitor.md.

    Args:
        certificate: A Certificate, its file, or a folder written by `report.save`.
        strategy: The certified code. Without it and `data`, positions are not checked.
        data: The latest bars, with their history. Slippage is measured from their opens.
        state: A guard's state file, whose log is read unless `log` or `equity` is given.
        log: A guard's log: its entries, or a file of the output of `probation guard-log`.
        equity: A broker's table of dates and equity: a file, a DataFrame or a Series.
        fills: A broker's table of fills, from a time at which the account held nothing.
        transfers: A table of dates and amounts paid in, negative if paid out. It replaces those
            that `equity` states, or that a guard's log suggests.
        record: The record of its probation, if not the default. Its returns add to those certified.
        start: The first day to judge. After an alarm has been dealt with, move it on.
        tolerance: How far the positions may be from the code's, as a share of its largest exposure.
        hours: For daily bars and a guard's log, the session: "09:30-16:00 America/New_York".
        kill: On an alarm, trip the kill switch of the guard whose file is `state`.
        params: Needed only if the certified ones are not Python literals.
        **options: As for `verify_forward`. The reader's options also apply to the broker's files.
            {options}

    Returns:
        A MonitorReport, whose `alarms` is empty if there is none.

    Raises:
        UsageError: An input cannot be read, or the code is not the certified code.

    Example:
        >>> import pandas as pd
        >>> from backtester import BpsCommission, FixedBpsSlippage
        >>> from backtester.data.synthetic import planted_trend
        >>> from verify import monitor, verify_strategy
        >>> costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(5)}
        >>> def trend(df):
        ...     return df["close"] > df["close"].shift(5)
        >>> report = verify_strategy(trend, planted_trend(80), **costs, holdout=0.5, max_calls=10)
        >>> halved = pd.Series([1000, 700, 400], pd.bdate_range("2024-01-01", periods=3))
        >>> monitor(report.certificate, equity=halved).alarms
        ['edge']
    """
    document = intact(certificate)
    tolerance = float(positive(to_number(tolerance, "tolerance"), "tolerance"))
    if kill and state is None:
        raise UsageError("kill= (--kill) needs the guard's file, as state= (--state).")
    if strategy is not None and data is None:
        raise UsageError("To compare positions, give the latest bars too, as data= (--data).")
    guard = None if state is None else GuardState(state)
    given: Mapping[str, Any] = options
    formats = ReadOptions(**{name: given[name] for name in FORMATS if name in given})
    entries = guard.log() if guard and log is None and equity is None else log
    contracts = document["inputs"]["settings"].get("instruments", {})
    account = _account(entries, equity, fills, transfers, formats, bool(contracts)).as_certified(
        document["about"]["symbols"], {s: float(c["multiplier"]) for s, c in contracts.items()}
    )
    daily = account.daily()
    if start is not None:
        daily = daily[daily.index >= to_timestamp(start, "start").tz_localize(None).normalize()]
    if daily.empty:
        raise UsageError(
            f"start is after the last equity, on {format_time(account.equity.index[-1])}."
        )
    if not isinstance(data, str | os.PathLike):  # the formats were for the broker's files alone
        given = {name: value for name, value in given.items() if name not in FORMATS}
    certified = None if data is None else Certified.on(document, strategy, data, given)
    answers = _trading(document, account, daily, certified, strategy, params, hours, tolerance)
    answers["edge"], curve = _edge(document, daily, record or served_record(document))
    notes = [*account.notes, *jump_notes(document["metrics"]["volatility"], daily)]
    report = MonitorReport(document["about"]["strategy"], answers, curve, False, notes)
    if guard and kill and report.alarms:
        guard.kill(f"the monitor raised an alarm: {report.headline.partition(': ')[2][:-1]}")
        return replace(report, killed=True)
    return report


def _account(
    log: LogLike | None,
    equity: "TableLike | None",
    fills: "TableLike | None",
    transfers: "TableLike | None",
    formats: ReadOptions,
    has_contracts: bool,
) -> AccountHistory:
    if (log is None) == (equity is None):
        raise UsageError(
            "Give the account once: as a guard's state= (--state) or log= (--log), or as a "
            "broker's equity= (--equity)."
        )
    if equity is not None:
        values, moved, notes = read_equity(equity, formats)
        account = AccountHistory(values, moved, notes=notes)
    else:
        account = from_guard_log(log or (), has_contracts)
    if transfers is not None:
        moved, notes = read_transfers(transfers, formats)
        kept = account.notes * (equity is not None)  # a log's are about the transfers it suggests
        account = replace(account, transfers=moved, notes=kept + notes)
    if fills is not None:
        found, is_stated, notes = read_fills(fills, formats)
        account = replace(
            account, fills=found, has_commission=is_stated, notes=account.notes + notes
        )
    return account


def _trading(
    document: Document,
    account: AccountHistory,
    daily: pd.DataFrame,
    certified: Certified | None,
    strategy: object,
    params: Mapping[str, Any] | None,
    hours: str | None,
    tolerance: float,
) -> dict[str, MonitorAnswer]:
    """Answer the questions about positions and costs."""
    if account.fills is None:
        answer = MonitorAnswer.not_checked("the fills were not given (--fills)")
        return {"positions": answer, "costs": answer}
    held = MonitorAnswer.not_checked("the strategy and its bars were not given")
    fills, rests_orders = account.fills.assign(open=np.nan), False
    if certified:
        span = spans(certified.data, hours)
        fills = fills.assign(open=_opens(fills, certified.data, span))
    if "agent" in document["inputs"]:
        held = MonitorAnswer.not_checked("an agent would not give the same answers again")
    elif certified and strategy is not None:
        subject = certified.subject(strategy, params)
        certified.require_history(int(certified.data.timeline[-1]))
        snapshots = positions.snapshots(replace(account, fills=fills), certified, span)
        begun = positions.first_decision(snapshots, certified.data, daily)
        model = positions.run_model(subject, certified, float(daily["equity"].iloc[0]), begun)
        held = positions.judge_positions(snapshots, model, certified, daily, tolerance)
        if reason := positions.not_covered(snapshots, certified, daily, held):
            held = MonitorAnswer.not_checked(reason)
        rests_orders = model.rests_orders
    from_log = fills["day"].isna()
    # A log's quote is of the decision, which may be the night before. A broker's is of the fill.
    opens = fills["open"].mask(rests_orders & ~from_log)
    reference = opens.fillna(fills["quote"]).where(from_log, fills["quote"].fillna(opens))
    reference = reference.where(fills["at_market"] | (~from_log & fills["quote"].notna()))
    instants = pd.to_datetime(fills["instant"].astype("int64"), unit="ns")
    dates = pd.to_datetime(fills["day"]).where(~from_log, instants).dt.normalize()
    fills = fills.assign(reference=reference.astype(float), date=dates)[dates >= daily.index[0]]
    return {"positions": held, "costs": judge_costs(document, fills, account.has_commission)}


def _opens(fills: pd.DataFrame, data: MarketData, span: BarSpan) -> Floats:
    """Return the open of each fill's bar, or NaN if the bars lack it."""
    opens = np.pad(data.panel("open"), (0, 1), constant_values=np.nan)
    columns = data.columns.get_indexer(pd.Index(fills["symbol"]))
    ticks = positions.bars_of_fills(fills, data, span)
    # Every earlier fill lands on the first bar too.
    return np.where(ticks > 0, opens[ticks, columns], np.nan)


def _edge(
    document: Document, daily: pd.DataFrame, record: FilePath | None
) -> tuple[MonitorAnswer, pd.DataFrame]:
    probation = None
    if record is not None:
        with opened(record) as file:
            if not (entries := file.entries(document)):
                raise UsageError(f"This certificate has served no probation in {record}.")
        probation = entries[-1]["score"]["window"]
    growth = np.cumprod(np.append(1, 1 + daily["return"].to_numpy()[1:]))
    curve = pd.DataFrame({"equity": daily["equity"], "growth": growth})
    if (expected := Expectation.of(document, probation)) is None:
        reason = "the certificate has no out-of-sample window. Give its probation's record="
        return MonitorAnswer.not_checked(reason), curve
    if len(daily) < 2:
        return MonitorAnswer.not_checked("there is only one day's equity"), curve
    track = track_of(expected, daily)
    low, middle, high = expected.cone(track.years)
    curve = curve.assign(
        low=low, expected=middle, high=high, drawdown=track.drawdown, band=track.band
    )
    return judge_edge(expected, track, pd.DatetimeIndex(daily.index)), curve
