"""How many bars the code needs in order to decide as it did in the backtest."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from backtester import MarketData
from backtester.settings import Settings
from verify.subjects.decisions import Weights
from verify.subjects.output import Output
from verify.subjects.runner import Runner

# The fractions of the table to drop from its start. Each try drops one more bar as well, so that a
# rule which acts every n bars does not stay in step by chance.
DROPPED = (0.0, 0.05, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
TOLERANCE = 1e-3  # of equity, on a weight
MOST_WINDOWS = 3
MOST = 0.75  # code that needs more than this share of the table is said to need all of it


class History(NamedTuple):
    bars: int
    is_whole: bool  # no shorter table gave the same decisions, so it needs every bar


@dataclass(frozen=True)
class Shortened:
    """The table without its earliest bars, traded from its start as `next_orders` would."""

    dropped: int

    def apply(self, data: MarketData, settings: Settings) -> tuple[MarketData, Settings]:
        bar_table = data.bar_table.select(data.bar_table.times >= data.timeline[self.dropped])
        return MarketData.of_bar_table(bar_table), replace(settings, start=None, on_reject="record")


def history_needed(runner: Runner, deployed: dict[str, Any], whole: Output | None) -> History:
    """Rerun the code on tables that start later and later, to see how many bars it needs.

    `deployed` is the subject's `as_deployed`, which selects the variant that will trade.
    `whole` is its output when it trades from the first bar, if a run has given that already.
    """
    total = len(runner.bar_table.timeline)
    whole = whole or runner.varied(edit=Shortened(0), **deployed).output
    decisions = whole.decisions if whole else None
    rebalance = decisions.rebalance if isinstance(decisions, Weights) else None
    if whole is None or (isinstance(rebalance, int) and rebalance > 1):
        return History(total, True)
    needed, enough = 1, total
    for number, share in enumerate(DROPPED, 1):
        if (kept := total - int(share * total) - number) < 1:
            break
        output = runner.varied(edit=Shortened(total - kept), **deployed).output
        took = kept + 1 if output is None else _bars_to_agree(whole, output, kept)
        if took > kept:  # they never agreed, which is news only if `kept` seemed to be enough
            needed = needed if needed > kept else enough
            break
        needed = max(needed, took)
        enough = kept
    # A rule that seldom fires may have been flat just where its window was short, so each larger
    # number in its code is tried as a window that ends on a bar where it acts.
    acted = runner.bar_table.timeline.searchsorted(whole.times[whole.active()][-1:])
    windows = [n for n in runner.description.numbers if n >= needed and (acted >= n).any()]
    for length in (n - less for n in windows[-MOST_WINDOWS:] for less in (1, 0)):
        dropped = int(acted[0]) + 1 - length
        if output := runner.varied(edit=Shortened(dropped), **deployed).output:
            needed = max(needed, min(_bars_to_agree(whole, output, total - dropped), length + 1))
    return History(total, True) if needed > MOST * total else History(needed, False)


def _bars_to_agree(whole: Output, short: Output, kept: int) -> int:
    """Return how many bars the shorter table needs before all its decisions match the whole's."""
    start = int(whole.times.searchsorted(short.times[0])) if len(short.times) else 0
    size = min(len(short.times), len(whole.times) - start)
    differs = np.zeros(size, dtype=bool)
    for name, channel in {**whole.channels, **short.channels}.items():
        one = whole.cells(name)[start : start + size].astype(float)
        other = short.cells(name)[:size].astype(float)
        if channel.unit == "weight":
            differs |= np.abs(one - other) > TOLERANCE
        elif channel.unit == "quantity":  # sizes follow the account, so only the timing counts
            differs |= (one != 0) != (other != 0)
    last = int(np.flatnonzero(differs).max(initial=-1))
    return kept - len(short.times) + last + 2
