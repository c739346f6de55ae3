"""Regular overnight steps that no holder earns: unstated dividends, and the rolls of futures.

Ex-dates are sought in three ways, each on what the ways before it left unexplained: on the
calendar, as drops that stand out singly, and on nights that the run regularly sits out.
"""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from backtester import Future
from backtester.core.times import DAY, to_index, to_nanos
from backtester.data.bar_table import Floats, Mask, Positions
from backtester.execution.clearing import roll_bars
from backtester.markets.instruments import Contract
from verify.pricing.terms import Fault, PricingTerms, by_bar
from verify.quality.fault_profit import FaultProfit
from verify.quality.sessions import shows_closures
from verify.statistics.spread import SIGMAS_PER_MEDIAN

ALREADY_ADJUSTED = (
    " Closes alone cannot tell this from a true calendar effect. If they are adjusted already, "
    'load them with MarketData(..., columns={"adj_close": "HEADER"}), or "*" for a wide table.'
)
FEWEST = 5  # ex-dates
SHORTEST_CYCLE = 15  # trading days
LONGEST_ABSENCE = 6  # nights
LARGEST = 0.15  # of the price
OUTLIER = 3  # usual overnight moves
CALENDAR_ERRORS = 4.75  # standard errors, for the best of about 2,000 calendars
ABSENCE_ERRORS, DAY_ERRORS = 2.5, 3
CHANCE = 1e-4  # that outlying moves are so one-sided by luck
QUARTER = 92 * DAY
MOST_CALENDARS = 4  # for one symbol
# The months of each monthly, quarterly, half-yearly and yearly cycle.
CYCLES = np.array([np.arange(12) % n == phase for n in (1, 3, 6, 12) for phase in range(n)])


def unstated_dividends(run: FaultProfit) -> Fault | None:
    """Pay each drop to those who held into it, and charge it to those who were short."""
    if "dividends" in run.data.bar_table.provenance.includes:
        return None
    dates, ticks, nights, days = _sessions(run)
    if len(dates) < FEWEST * SHORTEST_CYCLE:
        return None
    nights[:, run.are(Contract)] = np.nan  # a contract pays no dividend
    drops = _regular_drops(dates, _weights_into(run, ticks), nights, days)
    at = np.nonzero((drops > 0) & (ticks > run.holdings.first))
    if not (count := len(at[0])):
        return None
    return Fault(
        "dividends",
        f"paying {count:,} {_step(run)} drops of about {drops[at].mean():.2%} as dividends, to "
        "buy-and-hold too",
        "State the dividends, as in actions=[Dividend(date, symbol, amount)], or load adjusted "
        "prices." + ALREADY_ADJUSTED * run.data.closes_only,
        PricingTerms(carried=by_bar(ticks[at], at[1], np.exp(drops[at]))),
    )


def unadjusted_rolls(run: FaultProfit) -> Fault | None:
    """Take back regular overnight steps, as where futures are spliced without adjustment."""
    dates, ticks, nights, days = _sessions(run)
    if len(dates) < FEWEST * SHORTEST_CYCLE:
        return None
    jumps = _on_calendar(dates, -nights, -days)
    # Adjusted closes have no splices, and their steps may have come by day.
    is_adjusted = run.data.closes_only and bool(run.data.bar_table.provenance.includes)
    jumps[:, run.are(Contract) | is_adjusted] = 0
    if (series := _continuous_futures(run)).any():
        stated, weights = _stated_rolls(run, ticks)[:, series], _weights_into(run, ticks)[:, series]
        gaps = _roll_gaps(dates, weights, stated, nights[:, series], days[:, series])
        # Vendors also call a spliced future's close adjusted, so its rolls must be stated too.
        jumps[:, series] = np.where(is_adjusted & stated.any(axis=0) & ~stated, 0, gaps)
    at = np.nonzero((jumps != 0) & (ticks > run.holdings.first))
    if not (count := len(at[0])):
        return None
    return Fault(
        "rolls",
        f"earning nothing from {count:,} regular {_step(run)} jumps of about "
        f"{np.abs(jumps[at]).mean():.2%}",
        "If these are futures spliced at each roll, load a back-adjusted series, or state each "
        "gap, as in Future(..., rolls={date: gap})."
        + ALREADY_ADJUSTED
        * (run.data.closes_only and not is_adjusted),
        PricingTerms(carried=by_bar(ticks[at], at[1], np.exp(-jumps[at]))),
    )


def unpaid_rolls(run: FaultProfit) -> Fault | None:
    """Roll each quarter, the fewest that contracts need, where a series has no stated roll."""
    data, contracts, rolled = run.data, run.result.settings.account_terms.contracts, set()
    for column, (symbol, bars) in enumerate(data.by_symbol.items()):
        future = contracts.get(symbol)
        if isinstance(future, Future) and not future.expiry:
            ticks = data.timeline.searchsorted(bars.times)
            stated = to_nanos(pd.to_datetime(list(future.rolls), format="ISO8601"))
            quarters = data.index[ticks].year * 4 + data.index[ticks].quarter
            for tick in ticks[1:][np.diff(quarters) > 0].tolist():
                if not (np.abs(stated - data.timeline[tick]) <= QUARTER).any():
                    rolled.add((tick, column))
    if not rolled:
        return None
    return Fault(
        "roll costs",
        "paying for a roll each quarter where none is stated",
        "State when each series changes contract, as in Future(..., rolls=dates).",
        PricingTerms(rolled=frozenset(rolled)),
    )


def _step(run: FaultProfit) -> str:
    return "close-to-close" if run.data.closes_only else "overnight"


def _continuous_futures(run: FaultProfit) -> Mask:
    """Mark the futures that may be spliced. A contract with an expiry never rolls."""
    terms = map(run.result.settings.account_terms.contracts.get, run.data.symbols)
    return np.array([isinstance(each, Future) and not each.expiry for each in terms])


def _regular_drops(
    dates: pd.DatetimeIndex, weights: Floats, nights: Floats, days: Floats
) -> Floats:
    drops = _on_calendar(dates, nights, days)
    drops += _standing_out(nights + drops)
    return drops + _sat_out(weights, nights + drops, days)


def _stated_rolls(run: FaultProfit, ticks: Positions) -> Mask:
    data, stated = run.data, np.zeros(ticks.shape, bool)
    for column, (symbol, bars) in enumerate(data.by_symbol.items()):
        if isinstance(future := run.result.settings.account_terms.contracts.get(symbol), Future):
            times = bars.times[[bar for bar, _ in roll_bars(future, data, symbol)]]
            stated[:, column] = np.isin(ticks[:, column], data.timeline.searchsorted(times))
    return stated


def _roll_gaps(
    dates: pd.DatetimeIndex, weights: Floats, stated: Mask, nights: Floats, days: Floats
) -> Floats:
    """Find the gaps of futures, which go up or down as their curve slopes.

    A whole night's move is taken out on dates that are regularly larger than the rest: the stated
    rolls, or a calendar. What is left is searched for steady steps either way.
    """
    known = ~np.isnan(nights)
    sizes = np.nan_to_num(np.abs(nights))
    unusual = np.where(known, sizes - sizes.sum(axis=0) / known.sum(axis=0).clip(1), np.nan)
    whole = _on_calendar(dates, -unusual, 0 * days) > 0
    for column, at in enumerate((stated & known).T):
        others = nights[known[:, column] & ~at, column]
        if at.any() and len(others):
            larger = sizes[at, column].mean() - np.abs(others).mean()
            steady = abs(nights[at, column].mean())
            errors = np.array([np.abs(others).std(), others.std()]) / math.sqrt(at.sum())
            whole[at, column] |= (np.array([larger, steady]) > DAY_ERRORS * errors).any()
    gaps = np.where(whole, nights, 0)
    gaps += _regular_drops(dates, -weights, gaps - nights, -days)
    return np.asarray(gaps - _regular_drops(dates, weights, nights - gaps, days))


def _sessions(run: FaultProfit) -> tuple[pd.DatetimeIndex, Positions, Floats, Floats]:
    """The dates, and by date and symbol: the first bar, and log returns overnight and by day.

    Returns are net of stated actions and of the symbol's median, and NaN where there are none.
    """
    data = run.data
    wall = to_nanos(data.index.tz_localize(None)) // DAY
    numbers = np.unique(np.append(wall[0], wall[1:][wall[1:] != wall[:-1]]))
    dates = to_index(numbers * DAY, None)
    ticks = np.zeros((len(dates), len(data.by_symbol)), np.intp)
    nights, days = np.full((2, *ticks.shape), np.nan)
    for column, bars in enumerate(run.universe):
        starts = np.flatnonzero(np.diff(bars.wall_times // DAY) > 0) + 1
        if len(starts) < FEWEST or bars.trades_all_week or not shows_closures(bars):
            continue
        opens, before = bars.open[starts], bars.close[starts - 1]
        if np.mean(opens == before) > 0.5:  # copied opens leave the drop in the bar's own move
            opens = bars.resumed_at(starts)
        closes = bars.close[np.append(starts[1:] - 1, -1)]
        at = numbers.searchsorted(bars.wall_times[starts] // DAY), column
        ticks[at] = data.timeline.searchsorted(bars.times[starts])
        for table, moves in ((nights, np.log(opens / before)), (days, np.log(closes / opens))):
            table[at] = moves - np.median(moves)
    return dates, ticks, nights, days


def _usual(nights: Floats) -> Floats:
    """Return each symbol's robust standard deviation, ignoring outliers and unchanged prices."""
    sizes = (np.abs(column[np.abs(column) > 0]) for column in nights.T)
    return np.array([SIGMAS_PER_MEDIAN * np.median(own) if len(own) else 1.0 for own in sizes])


def _drop(nights: Floats, days: Floats) -> float:
    """The mean drop on these nights. Zero if the fall goes on by day, as no dividend does."""
    drop = -float(nights.mean())
    goes_on = -days.mean() > max(drop / 2, DAY_ERRORS * days.std() / math.sqrt(len(days)))
    return drop if 0 < drop < LARGEST and not goes_on else 0.0


def _days_of_month(dates: pd.DatetimeIndex) -> Iterator[Mask]:
    """Each way to name a day of the month: by trading day, by date, and as a third Friday is."""
    day, weekday = dates.day.to_numpy(), dates.day_of_week.to_numpy()
    months = pd.Series(day).groupby(dates.to_period("M"))
    first, last = months.cumcount().to_numpy(), months.cumcount(ascending=False).to_numpy()
    before = months.shift(fill_value=0).to_numpy()
    for n in range(23):
        yield first == n
    for n in range(10):
        yield last == n
    for n in range(2, 29):
        yield (before < n) & (day >= n)
    for n in range(20):
        yield (weekday == n % 5) & ((day - 1) // 7 == n // 5)


def _on_calendar(dates: pd.DatetimeIndex, nights: Floats, days: Floats) -> Floats:
    if np.isnan(nights).all():  # the market never shuts
        return np.zeros(nights.shape)
    named, months = np.array([*_days_of_month(dates)]), dates.month.to_numpy() - 1
    known, drops, bound = ~np.isnan(nights), np.zeros(nights.shape), OUTLIER * _usual(nights)

    def totals(values: Floats | Mask) -> Floats:
        """Sum over each calendar, which is a cycle of months with a day of the month, by symbol."""
        by_month = [named[:, months == m].astype(float) @ values[months == m] for m in range(12)]
        return np.tensordot(CYCLES, np.array(by_month), 1).reshape(-1, values.shape[1])

    counts = totals(known)
    for _ in range(MOST_CALENDARS):
        # Clipped, so that one crash does not make a calendar.
        moves = np.nan_to_num(np.clip(nights + drops, -bound, bound))
        variance = (moves**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
        scores = -totals(moves) * (counts >= FEWEST) / np.sqrt(counts * variance + 1e-30)
        if not len(found := np.flatnonzero(scores.max(axis=0) > CALENDAR_ERRORS)):
            break
        for column in found:
            cycle, day = divmod(int(scores[:, column].argmax()), len(named))
            at = named[day] & CYCLES[cycle, months] & known[:, column], column
            drops[at] += _drop(nights[at] + drops[at], days[at])
    return drops


def _standing_out(nights: Floats) -> Floats:
    """Find large overnight drops that few rises match, and that are evenly spaced or alike."""
    bound = OUTLIER * _usual(nights)
    falls, rises = (nights < -bound) & (nights > -LARGEST), (nights > bound).sum(axis=0)
    counts = zip(rises.tolist(), falls.sum(axis=0).tolist(), strict=True)
    chances = np.array([_chance_of_so_few(up, up + down) for up, down in counts])
    drops = np.zeros(nights.shape)
    for column in np.flatnonzero(chances < CHANCE):
        at = np.flatnonzero(falls[:, column])
        small, middle, large = np.percentile(-nights[at, column], [10, 50, 90])
        is_rare = np.median(np.diff(at)) >= SHORTEST_CYCLE / 2
        if _is_regular(at) or (is_rare and large - small < middle):
            drops[at, column] = -nights[at, column]
    return drops


def _chance_of_so_few(heads: int, tosses: int) -> float:
    return sum(math.comb(tosses, n) for n in range(heads + 1)) / (1 << tosses)


def _is_regular(dates: Positions) -> bool:
    """Whether these dates keep apart, as ex-dates do and as dates drawn at random do not."""
    if len(dates) < FEWEST or (cycle := np.median(np.diff(dates))) < SHORTEST_CYCLE:
        return False
    return bool(np.mean(np.diff(dates) > cycle / 3) >= 0.9)


def _weights_into(run: FaultProfit, ticks: Positions) -> Floats:
    weights = run.holdings.weights
    rows = (ticks - 1 - run.holdings.first).clip(0, len(weights) - 1)
    return np.take_along_axis(weights, rows, axis=0)


def _sat_out(weights: Floats, nights: Floats, days: Floats) -> Floats:
    """Find overnight drops in the short, regular periods when the run avoids or shorts a symbol.

    The symbols are tested together, so this finds drops too small to show in any one of them.
    """
    # The highest weight in each window, and then the lowest of those: this fills short dips.
    around = np.pad(weights, ((LONGEST_ABSENCE, LONGEST_ABSENCE), (0, 0)), "edge")
    for extreme in (np.max, np.min):
        around = extreme(sliding_window_view(around, LONGEST_ABSENCE + 1, axis=0), axis=-1)
    out = (around - weights > np.maximum(np.abs(around), np.abs(weights)) / 2) & ~np.isnan(nights)
    starts = out & ~np.roll(out, 1, axis=0)
    out &= np.array([_is_regular(np.flatnonzero(column)) for column in starts.T])
    by_date, drops = np.where(out, nights, 0).sum(axis=1), np.zeros(nights.shape)
    is_beyond_luck = -by_date.sum() > ABSENCE_ERRORS * np.sqrt(by_date @ by_date)
    if is_beyond_luck and _drop(nights[out], days[out]):
        for column in np.flatnonzero(out.any(axis=0)):
            at = out[:, column], column
            drops[at] = max(-nights[at].mean(), 0)
    return drops
