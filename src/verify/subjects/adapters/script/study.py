"""Learn how to read a script: which series are its position and its profit, and their timing."""

import ast
import builtins
import contextlib
import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from backtester import UsageError
from backtester.core.times import END_OF_TIME
from backtester.data.bar_table import Floats
from verify.identity.documents import plain
from verify.subjects.adapters.script import padding, searches
from verify.subjects.adapters.script.choosing import Choice, choose
from verify.subjects.adapters.script.matching import (
    PROFIT,
    PricePanel,
    Reading,
)
from verify.subjects.adapters.script.running import InstrumentedScript
from verify.subjects.adapters.script.timing import TimedReading, Timer, timed
from verify.subjects.adapters.script.variables import (
    FEWEST,
    LOG,
    PERIODS,
    Variable,
    VariableLog,
)
from verify.subjects.adapters.whole_file import Frames
from verify.subjects.adapters.whole_file.feed import (
    timeline_of,
)
from verify.subjects.crash import USER_FAULTS
from verify.subjects.decisions import Reported, SameBar
from verify.subjects.loading import FileSource

RESAMPLERS = {"resample", "to_period", "Grouper", "asfreq", "groupby"}
TOTALS = {"sum", "nansum", "prod", "nanprod", "cumsum", "cumprod", "mean", "nanmean", "dot"}
MONEY = re.compile(f"{PROFIT.pattern}|cash|money|funds|account|(entry|buy)_?price", re.IGNORECASE)
WINDOWS = {"rolling", "ewm", "expanding"}
MOST_NAMED = 3  # of the strategies that are not judged
REMEDY = (
    "Keep its profit on every bar as its position times that bar's return, and name the one to "
    "judge with --returns (returns=)."
)
MOST_PADDING = 70  # bars; a label that looks a quarter ahead drops about that many
PERCENT = range(20, 300)  # a position that seems this large earns a profit in percent


def study(script: InstrumentedScript, frames: Frames) -> dict[str, Any]:
    """Return the terms on which to read the script, and what was found in learning them."""
    choice, others = _strategies(script, frames)
    prices = PricePanel(frames, choice.reading.period)
    position = choice.series[choice.reading.position]
    profit = choice.series[choice.reading.returns] if choice.reading.returns else None
    timing = _timed(script, frames, choice.reading, position)
    reading = _sized(timing.reading, position, profit)
    start, known = _starts(position, profit), np.flatnonzero(~np.isnan(position).all(axis=1))
    cut = prices.index[len(prices.index) * 7 // 8]
    shorter = script.rerun(
        choice.reading, {symbol: bars.loc[:cut] for symbol, bars in frames.items()}
    )
    earlier = _starts(*shorter) if shorter else start
    keeps_length = any(b < a - 2 for a, b in zip(start, earlier, strict=True))
    # Dropping the rows that lack a label leaves the last bars with no position.
    lacking = len(position) - 1 - int(known[-1]) if len(known) else 0
    pad = max(reading.lead, reading.offset * reading.has_equity, 0) + lacking
    # Decisions count from the one that earns its first profit.
    counted = ~np.isnan(choice.reading.profits(profit)) if profit is not None else np.ones(1)
    first = int(counted.argmax()) - 1
    is_late = first > start[1] + 2
    terms = {
        "reading": asdict(reading),
        "pad": min(_in_bars(pad, prices, frames), MOST_PADDING),
        # Padding moves a split on by as many rows, at most.
        "skip": first + pad * keeps_length if is_late else 0,
        "keeps_length": keeps_length,
    }
    found = _found(script, choice, timing, keeps_length, prices)
    notes = [
        f"It also backtests {other.reading.returns}, which is not judged here."
        for other, _ in others[:MOST_NAMED]
    ]
    leaking = (other.reading.returns for other, leaks in others if leaks)
    doubts = [
        *_doubts(script, choice, timing, prices),
        *(f"its {name} looks ahead, and may be a profit that it reports" for name in leaking),
    ]
    found = replace(
        found,
        notes=(*found.notes, *notes),
        unrun=(*found.unrun, *doubts),
        remedy=REMEDY if doubts else None,
        trials=found.trials * _searched(script, frames, _first_profit(choice, frames)),
    )
    return {"terms": plain(terms), "found": found}


def _choices(script: InstrumentedScript, frames: Frames) -> list[Choice]:
    """Read it by bar and by each longer period. The first choice is the one to judge."""
    given = script.options.get("position"), script.options.get("returns")
    choices, errors, bars = [], [], len(timeline_of(frames))
    for period in (None, *(PERIODS if script.file.names & RESAMPLERS else ())):
        prices = PricePanel(frames, period)
        if period and not FEWEST <= len(prices.index) < bars:
            continue

        def collect(wanted: Collection[Variable] | None, period: str | None = period) -> Any:
            return script.collected(frames, wanted, period)[0]

        try:
            with np.errstate(all="ignore"):
                choices.append(choose(collect, prices, *given))
        except UsageError as error:
            errors.append(error)
    if not choices:
        raise errors[0]
    return [choice for choice in choices if choice.reading.returns] or choices


def _strategies(
    script: InstrumentedScript, frames: Frames
) -> tuple[Choice, list[tuple[Choice, bool]]]:
    """Return the strategy to judge, and each of the others with whether it looks ahead."""
    first, *rest = choices = _choices(script, frames)
    others = [c._replace(reading=other) for c in choices for other in c.others] + rest
    since = _first_profit(first, frames)
    leaks = [(other, _leak(script, frames, other, since)) for other in others]
    audited = [(other, leak is not None) for other, leak in leaks]
    # An indicator can look like a profit, and a result in sample is often shown on purpose.
    # So only the same-bar bug, in what is called a profit, is rejected from among the others.
    for other, leak in leaks:
        if leak == "same bar" and PROFIT.search(getattr(other.reading.returns, "name", "")):
            return other, [(first, False), *(each for each in audited if each[0] is not other)]
    return first, audited


def _leak(
    script: InstrumentedScript, frames: Frames, choice: Choice, since: pd.Timestamp
) -> str | None:
    rerun = functools.partial(script.rerun, choice.reading)
    timer = Timer(frames, rerun, choice.series[choice.reading.position])
    timing = timed(choice.reading, timer)
    if timer.reads_later_bars(timing.reading, since):  # a fit in sample sees its own bar too
        return "later bars"
    return "same bar" if timing.same_bar else None


def _doubts(
    script: InstrumentedScript, choice: Choice, timing: TimedReading, prices: PricePanel
) -> Iterator[str]:
    """Yield each reason why causal positions would not prove that its profit is honest."""
    if choice.reading.returns is None and _adds_up(script.file):
        yield "its profit could not be matched to its position, so it may hide a leak"
    if timing.is_unclear:
        yield "a bar's own prices change the position on that bar, and no stop explains it"
    with np.errstate(all="ignore"):
        flattering = choice.flattering(prices)
    if flattering:
        yield f"{flattering} is steadily more than its position earns on these bars"


def _searched(script: InstrumentedScript, frames: Frames, since: pd.Timestamp) -> int:
    """Count the candidates of scikit-learn's searches, if they are scored on judged bars."""
    if "sklearn" not in script.file.imports or not searches.is_among(script.file.names):
        return 1

    def scores(bars: Frames) -> list[list[float]]:
        found: list[list[float]] = []
        patches = [(builtins, LOG, VariableLog([Variable("")])), searches.recorder(found)]
        with (
            contextlib.suppress(*USER_FAULTS),
            script.running(bars, patches, constants=script.params),
        ):
            pass
        return found

    every = timeline_of(frames)
    known = {symbol: bars.loc[:since] for symbol, bars in frames.items()}
    other = padding.padded(known, every[every > since], since)
    return searches.trials(scores(frames), scores(other))


def _timed(
    script: InstrumentedScript, frames: Frames, reading: Reading, position: Floats
) -> TimedReading:
    return timed(reading, Timer(frames, functools.partial(script.rerun, reading), position))


def _found(
    script: InstrumentedScript,
    choice: Choice,
    timing: TimedReading,
    keeps_length: bool,
    prices: PricePanel,
) -> Reported:
    reading, early = timing.reading, choice.reading.lead - timing.reading.lead
    same_bar = None
    if flip := timing.same_bar:
        profits = (each.returns for each in choice.profits(prices.symbols))
        product = next((each for each in profits if each and each.is_factor), None)
        where, code = _line_of(script, choice, product)
        factors = (v for v in choice.series if product and v.site == product.site)
        own = np.nan_to_num(choice.series[reading.position])
        equal = (v.name for v in factors if np.array_equal(np.nan_to_num(choice.series[v]), own))
        factor = next(equal, None)
        same_bar = SameBar(flip.time, flip.up, flip.down, early, where, code, factor)
    opens = "it decides on the open that it then trades at, which no order can do"
    return Reported(
        cost_bps=reading.cost * 10_000,
        fills_at_close=bool(reading.returns)
        and reading.move in ("close", "adj_close", "overnight"),
        unrun=(opens,) * timing.uses_open,
        trials=choice.trials,
        notes=tuple(_notes(choice, timing, keeps_length)),
        same_bar=same_bar,
    )


def _line_of(
    script: InstrumentedScript, choice: Choice, product: Variable | None
) -> tuple[str | None, str | None]:
    """Return the line that multiplies the position, or else that sets it, and its text."""
    texts = {**script.file.texts, **{str(p): text for p, text in script.file.imported.items()}}
    name = re.escape(re.findall(r"[^\[\]'\".]+", choice.reading.position.name)[-1])
    lines = [
        (f"{Path(file).name}, line {number}", line)
        for file, text in texts.items()
        for number, line in enumerate(text.split("\n"), 1)
    ]
    for pattern in (rf"\b{name}\b.*\*|\*.*\b{name}\b", rf"\b{name}\b['\"\] ]*=(?!=)"):
        for where, line in lines:
            is_likely = re.search(pattern, line.partition("#")[0])
            if product.site == f"at {where}" if product else is_likely:
                return where, line.strip()
    return None, None


def _adds_up(file: FileSource) -> bool:
    """Whether it may compute a profit: it names one, or it totals something over the bars."""

    def is_total(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(ast.Call(ast.Attribute(attr=owner)))) if owner in WINDOWS:
                return False
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
                return name in TOTALS
            case ast.AugAssign(value=value):
                return not isinstance(value, ast.Constant)
            case ast.Assign([ast.Name(name)], ast.BinOp() as value):
                return any(getattr(part, "id", None) == name for part in ast.walk(value))
        return isinstance(node, ast.MatMult)

    nodes = (n for tree in (*file.parsed().values(), *file.imported_trees) for n in ast.walk(tree))
    return any(map(MONEY.search, (*file.names, *file.words))) or any(map(is_total, nodes))


def _first_profit(choice: Choice, frames: Frames) -> pd.Timestamp:
    """Return the bar from whose close on the strategy has both a position and a profit."""
    reading, index = choice.reading, PricePanel(frames, choice.reading.period).index
    profit = choice.series[reading.returns] if reading.returns else None
    _, active, earning = _starts(choice.series[reading.position], profit)
    return index[min(max(active, earning), len(index) - 1)]


def _in_bars(rows: int, prices: PricePanel, frames: Frames) -> int:
    """Return the bars that add this many rows. One bar shows whether a period has ended."""
    if prices.period is None:
        return rows
    longest = int(np.diff(timeline_of(frames).get_indexer(prices.index)).max())
    return max(rows - 1, 0) * longest + 1


def _starts(position: Floats, profit: Floats | None) -> tuple[int, int, int]:
    """Return the first bar with a position, with one that is not flat, and with a profit."""
    own = position if profit is None else profit
    marks = ~np.isnan(position), np.nan_to_num(position) != 0, ~np.isnan(own)
    first, active, earning = (
        int(mark.any(axis=1).argmax()) if mark.any() else END_OF_TIME for mark in marks
    )
    return first, active, earning


def _sized(reading: Reading, position: Floats, profit: Floats | None) -> Reading:
    """Say what capital the position and the profit are measured against."""
    largest = float(abs(replace(reading, symbol=None).positions(position, 1)).max())
    if reading.unit != "points":
        is_percent = abs(reading.scale) == 100 or int(largest) in PERCENT
        capital = 100 if is_percent else largest if largest >= PERCENT.stop else 1
        weights = np.nan_to_num(position) * reading.scale / capital
        is_by_bar = bool(reading.returns) and not reading.period
        drifts = is_by_bar and not reading.signed and not np.isin(weights, (0, 1)).all()
        return replace(reading, capital=capital, rebalances=drifts)
    assert profit is not None
    has_equity = reading.form == "sum" and profit.shape[1] == 1 and np.nanmin(profit) > 0
    return replace(reading, has_equity=bool(has_equity), capital=largest)


def _notes(choice: Choice, timing: TimedReading, keeps_length: bool) -> list[str]:
    reading = timing.reading
    position = f"the sign of {reading.position}" if reading.signed else str(reading.position)
    profit = f"its profit is {reading.returns}" if reading.returns else "no profit by bar was found"
    notes = [f"Its position is {position}, and {profit}. --position and --returns name others."]
    if reading.is_cash:
        notes.append("The value of its shares is added to that cash.")
    if reading.period:
        notes.append(f"It decides at the last close of each {PERIODS[reading.period]}.")
    if reading.lead > 0:
        notes.append("That position is already shifted, so it is not delayed again.")
    if reading.lead < choice.reading.lead and not timing.same_bar:
        notes.append("That position also changes within a bar, so it is traded at the next open.")
    if reading.move in ("intraday", "overnight"):
        notes.append(f"It counts only the {reading.move} move. Here it is held for whole bars.")
    if reading.position.version >= 0 and choice.trials > 1:
        which = "the one with the best Sharpe ratio" if choice.is_best else "the one that it keeps"
        notes.append(f"Pass {reading.position.version + 1} of that code is judged, {which}.")
    if keeps_length:
        notes.append(
            "Its test period moves with the table's length, so probes replace the later bars with "
            "invented ones rather than remove them."
        )
    return notes
