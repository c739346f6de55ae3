"""What a Report's run earned and when: its curves, its months, and its worst stretches."""

from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from backtester import FillEvent, OrderState, Result
from backtester.core.times import DAY, format_time, to_nanos
from backtester.results.display import FORMATS, comparison, format_metric
from backtester.results.metrics import periods_per_year, return_figures
from verify.curves.curve import Curve
from verify.report.report import Report

MAIN_FIGURES = ("total_return", "cagr", "sharpe", "max_drawdown", "trade_count", "total_costs")
STRETCHES = {"day": ("D", 1), "week": ("W", 7), "month": ("M", 31)}  # frequency, and days
MOST_ROWS = 6
CAUSES = {
    "reported": "Its own result",
    "look_ahead": "Look-ahead",
    "fills": "Fills at the deciding close",
    "costs": "Costs",
    "rest": "The rest",
}


def is_foreign(report: Report) -> bool:
    """Return whether the report is about another engine's curve."""
    return bool(report.certificate.to_dict()["inputs"]["kind"] == "curve")


def curves_of(report: Report) -> dict[str, Curve]:
    """Return the strategy's curve and the baseline's, by name. An unfinished run has none."""
    if (result := report.result) is not None:
        return {"Strategy": Curve.of(result), "Buy and hold": Curve.of(result.baseline)}
    if report.tested is None or not is_foreign(report):
        return {}
    index, equity = report.tested.data.index, report.tested.data.panel("close")[:, 0]
    sides = {"Strategy": equity}
    if report.market is not None:
        sides["Baseline"] = report.market * equity[0] / report.market[0]
    terms = periods_per_year(index), report.tested.settings.risk_free
    return {name: Curve(index, values, *terms) for name, values in sides.items()}


def figures_of(report: Report, every: bool = False) -> pd.DataFrame | None:
    """Return the main figures, or `every` one, as text with a column for each curve."""
    if (result := report.result) is not None:
        figures = comparison(result.metrics, result.baseline.metrics)
    elif sides := {name: _figures(curve) for name, curve in curves_of(report).items()}:
        figures = pd.DataFrame(sides)
    else:
        return None
    return figures if every else among(figures, MAIN_FIGURES)


def among(figures: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """Return the rows of those metrics that the table has, in this order."""
    return figures.filter([FORMATS[name][0] for name in names], axis=0)


def _figures(curve: Curve) -> dict[str, str]:
    values = return_figures(curve.equity, curve.index, curve.risk_free)
    shown = ((name, *FORMATS[name]) for name in FORMATS if name in values)
    return {label: format_metric(values[name], spec) for name, label, spec in shown}


def profit_rows(result: Result) -> tuple[list[tuple[str, float]], int]:
    """Return the symbols that made and lost the most with their profits, and how many traded."""
    profits = result.profit_by_symbol
    rows = [(str(symbol), float(profit)) for symbol, profit in profits.items()]
    if len(rows) > 2 * MOST_ROWS:
        rows = rows[:MOST_ROWS] + rows[-MOST_ROWS:]
    return rows, len(profits)


def priced_runs(report: Report) -> tuple[pd.DataFrame, dict[str, str]] | None:
    """Return the figures as run and with each data fault priced in, and how each was priced."""
    runs = next((c.evidence.get("runs", ()) for c in report.checks if c.id == "priced"), ())
    if len(runs) < 2:
        return None
    shown = {name: FORMATS[name] for name in ("total_return", "sharpe")}
    figures = {
        label: {run["name"]: format_metric(run[name], spec) for run in runs}
        for name, (label, spec) in shown.items()
    }
    return pd.DataFrame(figures), {run["name"]: run["how"] for run in runs if run["how"]}


class OwnBacktest(NamedTuple):
    """How code that backtests itself was read, and the steps from its result to ours, as text."""

    notes: list[str]
    steps: pd.DataFrame | None


def own_backtest(report: Report) -> OwnBacktest | None:
    if (own := report.certificate.to_dict().get("own_backtest")) is None:
        return None
    if not (steps := own["difference"]):
        return OwnBacktest(own["notes"], None)
    leaks = report.check("causality").status == "fail"
    whys = {
        "reported": "",
        "look_ahead": "taken out" if leaks else "none was found",
        "fills": "next open instead" if own["fills_at_close"] else "it has none",
        "costs": f"yours, not its {own['cost_bps'] or 0:.3g} bps",
        "rest": "sizing and rounding",
    }
    if not own["leak_priced"]:
        whys["look_ahead"] = "still in; --price-leak takes it out"

    def shown(value: float | None, spec: str) -> str:
        return "" if value is None else format_metric(value if abs(value) > 5e-5 else 0.0, spec)

    def row(step: Any, change: float | None, why: str) -> list[str]:
        figures = shown(step["total_return"], ",.2%"), shown(step["sharpe"], ".2f")
        return [shown(change, "+,.2%"), *figures, why]

    rows = {CAUSES[step["cause"]]: row(step, step["change"], whys[step["cause"]]) for step in steps}
    rows["Our result" if own["leak_priced"] else "Ours, with the leak"] = row(steps[-1], None, "")
    columns = ["Change", "Total return", "Sharpe", "How"]
    return OwnBacktest(own["notes"], pd.DataFrame(rows.values(), list(rows), columns))


def assumptions_of(report: Report) -> list[str]:
    """Return what the verdict takes on the user's word."""
    return [each["summary"] for each in report.certificate.to_dict().get("assumptions", ())]


def period_returns(curve: Curve, frequency: str) -> pd.DataFrame:
    """Return each period's `change`, from the position `before` it to its `last`, in local time."""
    stamps = curve.index[1:].tz_localize(None).to_period(frequency)
    last = np.flatnonzero(~stamps.duplicated(keep="last")) + 1
    before = np.append(0, last)[:-1]
    change = curve.equity[last] / curve.equity[before] - 1
    return pd.DataFrame({"change": change, "before": before, "last": last}, stamps[last - 1])


def monthly_returns(curve: Curve) -> dict[int, list[float | None]]:
    """Return, for each year, its twelve monthly returns and then the year's own."""
    years, months = (period_returns(curve, frequency)["change"] for frequency in "YM")
    table: dict[int, list[float | None]] = {
        year.year: [*[None] * 12, change] for year, change in zip(years.index, years, strict=True)
    }
    for month, change in zip(months.index, months, strict=True):
        table[month.year][month.month - 1] = change
    return table


@dataclass(frozen=True)
class Stretch:
    """The worst day, week or month, with the first few positions held and orders made in it."""

    kind: str
    dates: str
    change: float
    held: list[str]
    orders: list[str]


def worst_stretches(curve: Curve, result: Result | None) -> list[Stretch]:
    """Return the worst day, week and month, skipping any that is shorter than a bar."""
    if not curve.returns.any():
        return []
    step, found = np.median(np.diff(to_nanos(curve.index))), []
    for kind, (frequency, days) in STRETCHES.items():
        if step > days * DAY:
            continue
        periods = period_returns(curve, frequency)
        change, before, last = periods.iloc[int(periods["change"].argmin())]
        start, first, end = curve.index[[int(before), int(before) + 1, int(last)]]
        dates = " to ".join(dict.fromkeys(str(time.date()) for time in (first, end)))
        held, orders = (_held(result, start), _orders(result, start, end)) if result else ([], [])
        found.append(Stretch(kind, dates, change, _cut(held), _cut(orders)))
    return found


def _held(result: Result, time: pd.Timestamp) -> list[str]:
    """The positions at this close as shares of equity, the largest first."""
    weights = sorted(result.weights.loc[time].items(), key=lambda item: -abs(item[1]))
    return [
        f"{'long' if weight > 0 else 'short'} {abs(weight):.1%} {symbol}"
        for symbol, weight in weights
        if weight
    ]


def _orders(result: Result, start: pd.Timestamp, end: pd.Timestamp) -> list[str]:
    """The fills after the close at `start`, and the orders placed since that got none."""
    fills = [t.fill for t in result.portfolio.trade_log if start < t.fill.timestamp <= end]
    filled = {fill.order_id for fill in fills}
    rows = [(fill.timestamp, fill_text(fill)) for fill in fills]
    rows += [
        (order.event.timestamp, f"{order.event} ({order.state.value}: {order.reason})")
        for order in result.order_book.all
        if start <= order.event.timestamp < end
        and order.id not in filled
        and order.state is not OrderState.FILLED
    ]
    return [f"{format_time(time)}: {words}" for time, words in sorted(rows, key=lambda row: row[0])]


def fill_text(fill: FillEvent) -> str:
    return f"{fill.side.value} {_number(fill.quantity)} {fill.symbol} at {_number(fill.fill_price)}"


def _number(value: Decimal) -> str:
    return f"{float(value):,.2f}".removesuffix(".00") if value >= 10 else f"{float(value):.5g}"


def _cut(rows: list[str]) -> list[str]:
    more = len(rows) - MOST_ROWS
    return rows if more <= 1 else [*rows[:MOST_ROWS], f"and {more:,} more"]
