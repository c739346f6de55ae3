"""Score the signals correctly and with each mistake, and price the mistakes."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from backtester import Result, Shorting
from backtester.core.errors import UsageError
from backtester.core.money import Number, to_count
from backtester.data.errors import DataError
from backtester.data.files.headers import folded
from backtester.execution import FeeModel, SlippageModel
from verify.fingerprints.market import is_synthetic
from verify.fingerprints.panels import MONTH, YEAR
from verify.fingerprints.portfolio import FEES, SLIPPAGE, long_short, trade
from verify.fingerprints.report import Study
from verify.fingerprints.runs import CORRECT, RUNS, SURVIVORSHIP, Runs
from verify.fingerprints.saved import SYNTHETIC, Fingerprints
from verify.fingerprints.scoring import FEWEST_NAMES, rank_ic, t_statistics
from verify.fingerprints.signals import FILING_SIGNALS, NEEDS, SIGNALS
from verify.fingerprints.tables import checked_tables
from verify.fingerprints.validation import resampled, validate

FEWEST_MONTHS = 12


def run_study(
    tables: Mapping[str, pd.DataFrame],
    *,
    universe: str | None = None,
    step: int = MONTH,
    warmup: int = 2 * YEAR,
    portfolio: bool = True,
    fees: FeeModel = FEES,
    slippage: SlippageModel = SLIPPAGE,
    borrow_bps: Number = 50,
    seed: int = 0,
) -> Study:
    """Measure how misdated filings and survivorship each change the standard signals' scores.

    The signals are scored three times: correctly, and with each of the two mistakes.

    Args:
        tables: Daily "prices" and, optionally, "filings", "members", "delistings" and "sectors",
            as docs/guides/fingerprints.md describes them.
        universe: A name for the stocks, such as "FTSE 100". Saving and `diagnose` need one.
        step: The bars between one scored date and the next.
        warmup: The bars to skip at the start, so that the signals have their history.
        portfolio: Whether to backtest a monthly long/short portfolio in each run.
        fees: The portfolio's fee model.
        slippage: The portfolio's slippage model.
        borrow_bps: The yearly fee on its short positions, in basis points.
        seed: The random seed of the validation's resamples.

    Returns:
        A `Study`, with the t-statistics, their shifts and the portfolios.

    Raises:
        UsageError: If a setting is invalid, or there is no "prices" table.
        DataError: If a table is malformed, or under 12 months can be scored.

    Example:
        >>> from verify.fingerprints import run_study, synthetic_market
        >>> study = run_study(synthetic_market(firms=60, members=30, years=4), portfolio=False)
        >>> float(study.shifts.loc["mom_12_1", "dating"])  # price signals use no filings
        0.0
    """
    step, warmup = to_count(step, "step", least=1), to_count(warmup, "warmup")
    rng = np.random.default_rng(to_count(seed, "seed"))
    # Each side is half of equity. The limit leaves room for a side that has not yet shrunk.
    shorting = Shorting(borrow_bps, gross_limit=2)
    runs = Runs(checked_tables(tables))
    universe, days = _universe(runs, universe), runs.panel.days
    rows = np.arange(warmup, len(days) - MONTH, step)
    per_row = min(step / MONTH, 1)
    if len(days) > 1 and np.median(np.diff(days.to_numpy())) > np.timedelta64(2, "D"):
        raise DataError("A study needs daily prices, and these are further apart.")
    if len(rows) * per_row < FEWEST_MONTHS:
        raise DataError(
            f"{len(days):,} days of prices leave under {FEWEST_MONTHS} months to score after a "
            f"warm-up of {warmup}. Give a longer history, or lower warmup= (--warmup)."
        )
    signals, returns = runs.signals(rows), runs.forward_returns(rows)
    names = pd.Index([name for name in SIGNALS if name in signals[CORRECT]], name="signal")
    scores = np.array(
        [[rank_ic(signals[run][name], returns, runs.sectors) for name in names] for run in RUNS]
    )
    # The same dates in all three, or a shift would also reflect which months were scored.
    scores[:, np.isnan(scores).any(axis=0)] = np.nan
    t = pd.DataFrame({r: t_statistics(s.T, step) for r, s in zip(RUNS, scores, strict=True)}, names)
    counts = np.isfinite(scores[0]).sum(axis=1)
    usable = (counts * per_row >= FEWEST_MONTHS) & t.notna().all(axis=1).to_numpy()
    if not usable.any():
        raise DataError(
            f"No signal can be scored for {FEWEST_MONTHS} months on {FEWEST_NAMES} or more members "
            "in all three runs. Give more symbols, and check the members' dates."
        )
    t, names = t[usable], names[usable]
    ic = {
        r: pd.DataFrame(s[usable].T, days[rows], names) for r, s in zip(RUNS, scores, strict=True)
    }
    draws = resampled(ic, step, rng)
    validation = validate(ic, step, draws, rng)
    fingerprints = Fingerprints(
        universe,
        float(counts.max() * per_row),
        runs.sectors is not None,
        t,
        {run: pd.DataFrame(draws[run], columns=names).cov() for run in RUNS},
        tuple(gate for gate, ok in validation.gates[SURVIVORSHIP].passed.items() if not ok),
    )
    notes = [*_unavailable(runs, names), *runs.notes()]
    results: dict[str, Result] = {}
    if portfolio:
        monthly = np.arange(warmup, len(days) - MONTH, MONTH)
        signals = signals if step == MONTH else runs.signals(monthly)
        for run in RUNS:
            weights = long_short([signals[run][name] for name in names], runs.sectors)
            results[run] = trade(runs, monthly, weights, fees, slippage, shorting)
        notes += _trading_notes(runs, results)
    return Study(fingerprints, ic, validation, results, tuple(notes))


def _universe(runs: Runs, name: str | None) -> str | None:
    claims_synthetic = folded(name) == SYNTHETIC
    if is_synthetic(runs.panel.symbols):
        if name and not claims_synthetic:
            raise UsageError(f"This market is synthetic, so it cannot be named {name!r}.")
        return SYNTHETIC
    if name is not None and (claims_synthetic or not isinstance(name, str) or not folded(name)):
        raise UsageError(f'universe must name your stocks, such as "FTSE 100", not {name!r}.')
    return name


def _unavailable(runs: Runs, scored: "pd.Index[str]") -> Iterator[str]:
    tables = runs.tables
    given = {c for table in tables.values() for c in table if table[c].notna().any()}
    reasons: dict[str, list[str]] = {}
    for name in (name for name in SIGNALS if name not in scored):
        if name in FILING_SIGNALS and "filings" not in tables:
            reason = "there is no filings table"
        elif lacking := [column for column in NEEDS.get(name, ()) if column not in given]:
            reason = f"no {lacking[0]} is given"
        else:
            reason = f"under {FEWEST_MONTHS} months can be scored"
            reason += " (flows need four quarters in a row)" * (name in FILING_SIGNALS[1:8])
        reasons.setdefault(reason, []).append(name)
    for reason, names in reasons.items():
        yield f"Unavailable, since {reason}: {', '.join(names)}."


def _trading_notes(runs: Runs, results: Mapping[str, Result]) -> Iterator[str]:
    if np.isnan(runs.panel.open[runs.panel.trades]).any():
        yield "Where there is no open, the portfolio trades at that day's close."
    for run, result in results.items():
        if result.ruined:
            yield f"The {run} portfolio lost everything, and stopped early."
        if refused := int((result.orders["state"] == "rejected").sum()):
            yield f"The engine refused {refused:,} of the {run} portfolio's orders."
