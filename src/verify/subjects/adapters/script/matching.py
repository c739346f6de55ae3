"""Find, among a script's series, a position and the profit that it earns.

Names are not trusted. A pair is one in which the profit is the position times the market's move,
less a cost on each trade. The pair also shows which bar's move each position earns, and so whether
the position is already shifted.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from backtester.data.bar_table import Floats
from verify.subjects.adapters.script.variables import FEWEST, Variable, periods_of
from verify.subjects.adapters.whole_file import Frames
from verify.subjects.adapters.whole_file.feed import timeline_of

LEADS = (0, 1, -1, 2)  # in order of preference
OFFSETS = (0, 1, -1)
FORMS = ("return", "level", "cumulated", "sum", "gross")
WAYS = tuple(itertools.product(FORMS, OFFSETS))
LEAST_FIT, EXACT, NEARLY = 0.8, 1e-7, 5e-3
FEWEST_EARNING = 3  # bars that carry the profit, as if they were of equal size
MOST_COST = 0.03
LUCK = 2.0  # standard errors by which its fills may beat the bars' moves
MOST_BARS, MOST_SYMBOLS, MOST_LEVERAGE, SHORTLIST = 3000, 8, 10, 32
PROFIT = re.compile("strat|pnl|p&l|profit|equity|cum|portf|wealth|capital|balance", re.IGNORECASE)
# The move that a position held on a bar earns, from one price to another: a column, and its row.
MOVES = {
    "close": (("close", -1), ("close", 0)),
    "adj_close": (("adj_close", -1), ("adj_close", 0)),
    "next_open": (("open", 0), ("close", 0)),  # and the gap goes to the position before it
    "open": (("open", 0), ("open", 1)),
    "intraday": (("open", 0), ("close", 0)),
    "overnight": (("close", -1), ("open", 0)),
}


def shifted(values: Floats, rows: int) -> Floats:
    """Return the values of `rows` rows later, with NaN where there is none."""
    moved = np.full(values.shape, np.nan)
    size = max(len(values) - abs(rows), 0)
    moved[max(-rows, 0) :][:size] = values[max(rows, 0) :][:size]
    return moved


class PricePanel:
    """The table's prices, as bars by symbols. With a period, only the last close of each."""

    def __init__(self, frames: Frames, period: str | None = None) -> None:
        every = timeline_of(frames)
        self.index = every[~periods_of(every, period).duplicated("last")] if period else every
        self.symbols, self.period = len(frames), period
        self.columns = {
            name: np.column_stack(
                [bars[name].reindex(every).ffill().reindex(self.index) for bars in frames.values()]
            )
            for name in ("open", "close", "adj_close")[bool(period) :]
            if all(name in bars for bars in frames.values())
        }
        self._changes: dict[tuple[str, str], Floats] = {}
        for move, ends in MOVES.items():
            if all(name in self.columns for name, _ in ends):
                start, end = (shifted(self.columns[name], row) for name, row in ends)
                with np.errstate(all="ignore"):  # a future's price can be zero or negative
                    ratio = end / start
                    units = {"simple": ratio - 1, "log": np.log(ratio), "points": end - start}
                for unit, changes in units.items():
                    self._changes[move, unit] = np.nan_to_num(changes, posinf=0, neginf=0)
        self.kinds = list(self._changes)  # each a move and a unit

    def earned(self, held: Floats, move: str, unit: str) -> Floats:
        """Return what positions earn on each bar, in "simple" or "log" returns or in "points"."""
        held = np.broadcast_to(held, self.columns["close"].shape)
        earned = (held * self._changes[move, unit]).sum(axis=1)
        if move != "next_open":
            return np.asarray(earned)
        gap = self.earned(np.vstack([held[:1], held[:-1]]), "overnight", unit)
        return np.asarray(earned + gap + earned * gap * (unit == "simple"))

    def explain(self, made: Floats) -> bool:
        """Whether a row of profits on the last bars is a price, a return or buy-and-hold."""
        return bool(_fits(made, self._market[:, -made.shape[1] :]).max() > 1 - NEARLY / 5)

    @cached_property
    def _market(self) -> Floats:
        always = np.eye(self.symbols)[:MOST_SYMBOLS]
        return np.array([self.earned(held, *kind) for held in always for kind in self.kinds])


@dataclass(frozen=True)
class Reading:
    """How a script's variables give its decisions and its own result."""

    position: Variable
    lead: int = 0  # the decision at a close is the position this many rows later
    symbol: int | None = 0  # the column that a lone series is for; None if it has one for each
    signed: bool = False  # only its sign counts
    scale: float = 1.0
    returns: Variable | None = None
    form: str = "return"  # of FORMS
    offset: int = 0  # a bar's profit is written this many rows later
    move: str = "close"
    unit: str = "simple"
    cost: float = 0.0  # on each fill, as a fraction of the amount
    capital: float = 1.0  # the position that is all of the equity: 100 for percent, or shares
    rebalances: bool = False  # a weight times a return holds that weight anew on every bar
    has_equity: bool = False  # the position is in shares, and the profit is the account's value
    is_cash: bool = False  # `returns` is only the cash, to which the shares' value is added
    period: str | None = None  # of PERIODS, if its rows are such periods and not bars
    legs: Sequence[int] = ()  # for a spread or a basket, each symbol's side in the lone series

    def positions(self, values: Floats, symbols: int) -> Floats:
        """Return the position's values as bars by symbols, in the script's own rows."""
        own = np.nan_to_num(np.sign(values) if self.signed else values) * self.scale
        if self.legs:
            return np.outer(own[:, 0], self.legs)
        return own if self.symbol is None else own[:, :1] * (np.arange(symbols) == self.symbol)

    def held(self, values: Floats, symbols: int) -> Floats:
        """Return the positions that earn each bar's move."""
        return np.nan_to_num(shifted(self.positions(values, symbols), self.lead - 1))

    def profits(self, values: Floats) -> Floats:
        """Return the profit of each bar, in this reading's unit."""
        return shifted(_by_bar(values, self.form), self.offset)


class Match(NamedTuple):
    reading: Reading
    misfit: float  # the share of the profit's variance that the position leaves unexplained


def _by_bar(values: Floats, form: str) -> Floats:
    series = values[:, 0] if values.shape[1] == 1 else np.nansum(values, axis=1)
    before = shifted(series, -1)
    if form in ("return", "gross"):
        return series - (form == "gross")
    if form == "sum":
        return series - before
    one = form == "cumulated"
    ratio = (series + one) / (before + one) - 1
    return np.where(np.isfinite(ratio), ratio, np.nan)


def _in_every_way(values: Floats) -> Floats:
    """Return the profits of the last bars, with a row for each of WAYS to read the series."""
    return np.array([shifted(_by_bar(values, form), offset)[-MOST_BARS:] for form, offset in WAYS])


def turns(values: Floats) -> int:
    return int(np.diff(np.nan_to_num(values), axis=0).any(axis=1).sum())


def matches(
    positions: Mapping[Variable, Floats], profits: Mapping[Variable, Floats], prices: PricePanel
) -> list[Match]:
    """Return the best match for each series that is some position's profit, in their order."""
    panels = {variable: values for variable, values in positions.items() if values.shape[1] > 1}
    # A portfolio's weights make the positions in its single symbols needless to try.
    if found := _matches(panels, profits, prices):
        return found
    lone = {variable: values for variable, values in positions.items() if variable not in panels}
    found = _matches(lone, profits, prices)
    if not 1 < prices.symbols <= MOST_SYMBOLS:
        return found
    by_profit = {m.reading.returns: m for m in (*found, *_spreads(lone, profits, prices))}
    return [by_profit[variable] for variable in profits if variable in by_profit]


def _spreads(
    positions: Mapping[Variable, Floats], profits: Mapping[Variable, Floats], prices: PricePanel
) -> Iterator[Match]:
    """Match the profits that one position earns in several symbols, with legs of equal size.

    A hedge ratio is not matched, since it may itself have been fitted on later bars.
    """
    ways = list(itertools.product(profits, FORMS, OFFSETS))
    made = np.nan_to_num([shifted(_by_bar(profits[v], form), offset) for v, form, offset in ways])
    tried: dict[Variable, list[Match]] = {}
    for reading in _readings(positions, prices) if ways else ():
        if reading.symbol or reading.move not in ("close", "adj_close"):
            continue
        position = positions[reading.position]
        held = reading.held(position, 1)
        earned = np.array(
            [
                prices.earned(held * leg, reading.move, reading.unit)
                for leg in np.eye(prices.symbols)
            ]
        )
        sizes = made @ np.linalg.pinv(earned)
        misfits = ((made - sizes @ earned) ** 2).sum(axis=1) / (made**2).sum(axis=1)
        for at in np.flatnonzero(misfits < NEARLY).tolist():
            legs = sizes[at] / abs(sizes[at]).max()
            if np.allclose(legs, legs.round(), atol=0.02) and abs(legs.round()).sum() > 1:
                variable, form, offset = ways[at]
                own = replace(reading, returns=variable, form=form, offset=offset)
                own = replace(own, legs=tuple(map(round, legs.tolist())))
                tried.setdefault(variable, []).append(
                    fitted(own, position, profits[variable], prices)
                )
    for each in tried.values():
        yield from _best([match for match in each if match.misfit < NEARLY], positions)


def _matches(
    positions: Mapping[Variable, Floats], profits: Mapping[Variable, Floats], prices: PricePanel
) -> list[Match]:
    if not (readings := list(_readings(positions, prices))):
        return []
    rows = slice(-MOST_BARS, None)
    earned = np.array(
        [
            prices.earned(r.held(positions[r.position], prices.symbols), r.move, r.unit)[rows]
            for r in readings
        ]
    )
    found = []
    for variable, values in profits.items():
        made = _in_every_way(values)
        if prices.explain(made):
            continue
        fits = _fits(made, earned).ravel()
        likely = np.flatnonzero(fits > max(LEAST_FIT / 2, fits.max() - 0.15))
        shortlist = likely[np.argsort(-fits[likely].round(9), kind="stable")][:SHORTLIST]
        tried = []
        for at in shortlist.tolist():
            way, number = divmod(at, len(readings))
            reading = replace(
                readings[number], returns=variable, form=WAYS[way][0], offset=WAYS[way][1]
            )
            tried.append(fitted(reading, positions[reading.position], values, prices))
        found += _best([match for match in tried if match.misfit < 1 - LEAST_FIT], positions)
    return found


def _fits(made: Floats, earned: Floats) -> Floats:
    """Return the squared cosine of each pair of rows, over the bars for which `made` has values."""
    known, made = ~np.isnan(made), np.nan_to_num(made)
    sizes = (made**2).sum(axis=1)[:, None] * (known @ earned.T**2)
    fits = np.nan_to_num((made @ earned.T) ** 2 / sizes, posinf=0)
    return np.where(known.sum(axis=1, keepdims=True) > FEWEST // 2, fits, 0)


def _readings(positions: Mapping[Variable, Floats], prices: PricePanel) -> Iterator[Reading]:
    seen, latest_first = set(), list(positions)[::-1]
    # Of equal series, a column or a variable is a better name than a factor.
    for variable in sorted(latest_first, key=lambda v: v.is_factor):
        known, values = positions[variable], np.nan_to_num(positions[variable])
        if not (known <= 0).any() and values.max() > MOST_LEVERAGE:  # a price, or a volume
            continue
        is_sized = (known == 0).any() and len(np.unique(abs(values))) > 2
        for signed in (False, True)[: 1 + is_sized]:
            own = np.sign(values) if signed else values
            # The sign of a profit that never loses equals its position, and must not hide that.
            if turns(own) < 2 or (key := (signed, own.tobytes())) in seen:
                continue
            seen.add(key)
            columns = range(min(prices.symbols, MOST_SYMBOLS)) if values.shape[1] == 1 else [None]
            for symbol, lead, (move, unit) in itertools.product(columns, LEADS, prices.kinds):
                yield Reading(
                    variable, lead, symbol, signed, move=move, unit=unit, period=prices.period
                )


def fitted(reading: Reading, position: Floats, profit: Floats, prices: PricePanel) -> Match:
    """Fit the reading's scale and cost. The misfit is 1 if always holding fits about as well."""
    closes = prices.columns["close"]
    held = replace(reading, scale=1.0).held(position, closes.shape[1])
    made = reading.profits(profit)
    rows = ~np.isnan(made)
    rows[-1] = False  # the trade that it decides there is not among those held
    amounts = abs(held - np.nan_to_num(shifted(held, -1)))
    traded = np.nansum(amounts * (shifted(closes, -1) if reading.unit == "points" else 1), axis=1)
    # A script charges a trade on the first bar that it is held, or on the bar that decided it.
    terms = [prices.earned(held, reading.move, reading.unit), traded, shifted(traded, 1)]
    steady = [prices.earned((held != 0).any(axis=0) * 1.0, reading.move, reading.unit)]

    def solved(columns: Sequence[Floats]) -> tuple[Any, float]:
        inputs = np.nan_to_num(np.column_stack(columns)[rows])
        factors = np.linalg.lstsq(inputs, made[rows], rcond=None)[0]
        return factors, float(
            ((made[rows] - inputs @ factors) ** 2).sum() / (made[rows] ** 2).sum()
        )

    # A few large bars can be fitted by chance, as can a series by its own lagged values.
    squares = terms[0][rows] ** 2
    bars = squares.sum() ** 2 / (squares**2).sum() if squares.any() else 0
    if bars < FEWEST_EARNING or not made[rows].any() or np.array_equal(position, profit, True):
        return Match(reading, 1.0)
    ((scale,), free), ((charged, *charges), misfit) = solved(terms[:1]), solved(terms)
    cost = round(float(-sum(charges) / abs(charged)), 6) if charged else 0.0
    if 0 < cost < MOST_COST and misfit < free / 2:
        scale = charged
    else:
        cost, misfit = 0.0, free
    # An indicator that changes on every bar is easily found to resemble a profit.
    # So are a few periods, or periods that end on other bars than ours.
    is_loose = misfit > NEARLY and (bool(reading.period) or _drifts(reading, position))
    if not scale or is_loose or misfit > solved(steady)[1] / 4 - 1e-12:
        return Match(reading, 1.0)
    return Match(replace(reading, scale=float(f"{scale:.2g}"), cost=cost), misfit)


def is_flattered(
    reading: Reading, position: Floats, profit: Floats, prices: PricePanel, may_stop: bool
) -> bool:
    """Whether the profit errs in its own favour, as when it buys at the low or caps each loss."""
    held, made = reading.held(position, prices.symbols), reading.profits(profit)
    earned = prices.earned(held, reading.move, reading.unit)
    # Another strategy's profit, or the market's, also moves between this one's trades.
    is_idle = ~(held.any(axis=1) | np.nan_to_num(shifted(held, 1)).any(axis=1))
    idle = np.nansum(made[is_idle] ** 2)
    # A stop ends a position at a loss, which may rightly be less than that of the whole bar.
    is_stop = may_stop & (made < 0) & ~np.nan_to_num(shifted(held, 1)).any(axis=1)
    if prices.explain(_in_every_way(profit)):  # a benchmark, shown beside the strategy
        return False
    known = ~np.isnan(made)
    made, earned, is_stop = made[known], earned[known], is_stop[known]
    size = (made**2).sum()
    if idle > size / 50 or _fits(made[None], earned[None])[0, 0] <= LEAST_FIT / 2:
        return False
    extra = made - earned * np.median(made[earned != 0] / earned[earned != 0])
    extra[is_stop] = 0
    squares = (extra**2).sum()
    return bool(squares > NEARLY * size and extra.sum() > LUCK * np.sqrt(squares))


def _best(tried: Sequence[Match], positions: Mapping[Variable, Floats]) -> list[Match]:
    """Choose among the readings of one profit. Those that fit equally differ only in name."""
    if not tried:
        return []
    least = min(match.misfit for match in tried)
    # A count of shares also depends on the price of its fill. Its sign does not, and is as good a
    # reading of a script that puts all its money in.
    in_shares = any(m.reading.unit == "points" and m.misfit < least + EXACT for m in tried)

    def is_plain(reading: Reading) -> bool:
        is_all_in = 0.9 < abs(reading.scale) < 1.1 or reading.lead > 0
        return reading.unit != "points" and is_all_in and not drifts(reading)

    def drifts(reading: Reading) -> bool:
        return _drifts(reading, positions[reading.position])

    plain = [m for m in tried if in_shares and m.misfit < least + NEARLY and is_plain(m.reading)]
    least = min(match.misfit for match in plain or tried)
    equal = [match for match in plain or tried if match.misfit < least * 1.001 + EXACT]

    def rank(match: Match) -> tuple[object, ...]:
        reading = match.reading
        order = list(MOVES).index(reading.move), FORMS.index(reading.form)
        return (
            drifts(reading),
            LEADS.index(reading.lead),
            reading.signed,
            abs(reading.offset),
            order,
        )

    return [min(equal, key=rank)]


def _drifts(reading: Reading, position: Floats) -> bool:
    """Whether it changes on most bars that it is held, as the value of a holding does."""
    values = reading.positions(position, 1 + (reading.symbol or 0))
    return len(np.unique(abs(values))) > max(np.count_nonzero(values) * 0.8, 3)


def strategies(
    found: Sequence[Match], series: Mapping[Variable, Floats], prices: PricePanel
) -> list[Match]:
    """Return one match for each distinct strategy, in the order in which the script computes them.

    Of one strategy's gross and net profits, the one with the highest cost is kept.
    """

    def earning(reading: Reading) -> Floats:
        """Return the positions whose profit it counts."""
        assert reading.returns is not None
        is_counted = ~np.isnan(reading.profits(series[reading.returns]))
        return np.asarray(
            reading.held(series[reading.position], prices.symbols) * is_counted[:, None]
        )

    groups: dict[bytes, list[Match]] = {}
    for match in found:
        reading, name = match.reading, match.reading.returns
        assert name is not None
        # An indicator's gains, such as RSI's, look like a profit that never has a losing bar.
        profits = np.nan_to_num(reading.profits(series[name]))
        if profits.min() < 0 < profits.max() or (profits.max() > 0 and PROFIT.search(name.name)):
            key = (np.sign(earning(reading)) + 0.0).tobytes()
            groups[key] = [*groups.pop(key, []), match]

    def chosen(group: list[Match]) -> Match:
        least = min(match.misfit for match in group)
        close = [match for match in reversed(group) if match.misfit < 2 * least + NEARLY]
        named = [m for m in close if m.reading.returns and not m.reading.returns.is_factor]
        most = max(match.reading.cost for match in named or close)
        net = [match for match in named or close if match.reading.cost >= most / 2]
        # The drawdown of a run that never makes a new high fits as exactly as its equity.
        net.sort(key=lambda match: not PROFIT.search(str(match.reading.returns)))
        # Only the portfolio's profit shows whether those of its symbols are summed or averaged.
        net = [
            m for m in net if series[m.reading.returns or m.reading.position].shape[1] == 1
        ] or net
        return min(net, key=lambda match: round(match.misfit, 9))

    best = [chosen(group) for group in groups.values()]
    least = min((match.misfit for match in best), default=0)
    best = [match for match in best if match.misfit < 4 * least + 4 * NEARLY]
    sides = [np.sign(earning(match.reading)) + 0.0 for match in best]
    spans = [np.flatnonzero(own.any(axis=1))[[0, -1]] for own in sides]

    def is_part(one: int, whole: int) -> bool:
        """Whether it is the other strategy, but for some of its bars or symbols."""
        within = slice(spans[one][0], spans[one][1] + 1), sides[one].any(axis=0)
        return one != whole and np.array_equal(sides[one][within], sides[whole][within])

    def is_test(one: int, whole: int) -> bool:
        """A part that starts much later and runs to the end is the test after a training period."""
        is_late = spans[one][0] - spans[whole][0] > len(prices.index) / 10
        is_tail = sides[one][spans[one][0] :].tobytes() == sides[whole][spans[one][0] :].tobytes()
        return bool(is_late and is_tail)

    numbers = range(len(best))
    pairs = [(one, whole) for one in numbers for whole in numbers if is_part(one, whole)]
    dropped = set()
    for one, whole in pairs:
        # Of two that differ only by a bar at the start, the one with the better claim stays.
        is_twin = abs(spans[one] - spans[whole]).sum() <= 2 and np.array_equal(
            sides[one].any(axis=0), sides[whole].any(axis=0)
        )
        is_kept = chosen([best[whole], best[one]]) is best[one] if is_twin else is_test(one, whole)
        dropped.add(whole if is_kept else one)
    return [match for at, match in enumerate(best) if at not in dropped] or best[-1:]
