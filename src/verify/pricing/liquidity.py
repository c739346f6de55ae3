"""Fills that were cheaper or larger than the bars allow."""

import numpy as np

from backtester.data.bar_table import Floats
from verify.assumptions.vouching import Vouched
from verify.pricing.fills import Fills
from verify.pricing.replay import tradable_volume
from verify.pricing.terms import Fault, PricingTerms, by_position
from verify.quality.fault_profit import FaultProfit

BPS = 10_000
VOLUME_CAP = 0.1
SLACK = 1.01  # costs set to just half the spread come out a hair to either side of it
WIDEST_SPREAD = 1.0  # of the price, so that a sale still brings something in


def unpaid_spread(run: FaultProfit, fills: Fills, vouched: Vouched) -> Fault | None:
    """Raise slippage to half the spread, for symbols whose costs clearly fall short of that."""
    if vouched.spread and vouched.spread_bps is None:
        return None
    traded = np.bincount(fills.columns, fills.value)
    paid = np.bincount(fills.columns, fills.paid)
    likely: Floats
    likely, least = np.zeros((2, len(traded)))
    if vouched.spread_bps is None:
        estimates = [(spread.likely, spread.least) for spread in run.spreads]
        likely[traded > 0], least[traded > 0] = np.array(estimates).T
        fix = (
            "Trade less often, or pass half the spread as slippage=. If real quotes show a "
            'narrower spread, state it in bps, as in vouch={"spread": 2}.'
        )
    else:
        likely[:] = least[:] = vouched.spread_bps / BPS
        fix = "Trade less often, or pass half the spread as slippage=."
    if not (short := least / 2 * traded > paid * SLACK).any():
        return None
    likely = np.minimum(likely, WIDEST_SPREAD)
    bps = BPS * np.average(likely[short], weights=traded[short])
    how = f"paying half of a spread of {bps:,.{int(bps < 10)}f} bps on each fill"
    if (symbols := np.count_nonzero(traded)) > 1:
        how += f" in {short.sum():,} of {symbols:,} symbols"
    return Fault("spread", how, fix, PricingTerms(half_spreads=by_position(short, likely / 2)))


def outsized_orders(run: FaultProfit, fills: Fills) -> Fault | None:
    """Cap each bar's fills at a tenth of its volume. The rest is traded at the following opens."""
    data, stated = run.data, run.result.settings.volume_cap
    if stated is not None and float(stated) <= VOLUME_CAP:
        return None
    shares = np.zeros(data.panel("volume").shape)
    np.add.at(shares, fills.bars, np.abs(fills.bought))
    if not (shares > VOLUME_CAP * tradable_volume(data)).any():
        return None
    return Fault(
        "volume",
        f"trading at most {VOLUME_CAP:.0%} of each bar's volume",
        "Start with less cash, or trade a more liquid market. If the volume column counts ticks "
        "or lots, convert it to units or drop it.",
        PricingTerms(volume_cap=VOLUME_CAP),
    )
