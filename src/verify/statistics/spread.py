"""The bid-ask spread, estimated from bars alone.

Each estimate is the full spread as a fraction of the price, of which one fill pays half. It is NaN
where the bars cannot give one.
"""

import math

import numpy as np

from backtester.data.sheet import Floats

K = 3 - 2 * math.sqrt(2)
# EDGE's square strays from the truth in proportion to the variance of a bar's return: by chance,
# which fades with the root of the number of bars, and by ordinary reversals, which do not.
CHANCE, REVERSALS = 4.0, 0.1


def corwin_schultz_pairs(high: Floats, low: Floats, close: Floats) -> Floats:
    """Corwin and Schultz (2012), for each two bars in a row, with the overnight gap taken out."""
    high, low, before = np.log(high), np.log(low), np.log(close[:-1])
    gap = np.maximum(0, before - high[1:]) + np.minimum(0, before - low[1:])
    beta = (high[1:] - low[1:]) ** 2 + (high[:-1] - low[:-1]) ** 2
    both = np.maximum(high[1:] + gap, high[:-1]) - np.minimum(low[1:] + gap, low[:-1])
    alpha = (math.sqrt(2) - 1) * np.sqrt(beta) / K - both / math.sqrt(K)
    return np.asarray(2 * np.tanh(alpha / 2))


def corwin_schultz(high: Floats, low: Floats, close: Floats, floored: bool = False) -> float:
    """The mean over pairs. Flooring each at zero makes plain volatility read as a wide spread."""
    if len(close) < 2:
        return math.nan
    pairs = corwin_schultz_pairs(high, low, close)
    return float((np.maximum(pairs, 0) if floored else pairs).mean())


def edge(open_: Floats, high: Floats, low: Floats, close: Floats) -> float:
    """EDGE, of Ardia, Guidotti and Kroencke (2024). Zero where it is too small to measure."""
    import bidask

    return float(np.maximum(bidask.edge(open_, high, low, close, sign=True), 0))


def abdi_ranaldo(high: Floats, low: Floats, close: Floats, errors: float = 0) -> float:
    """Abdi and Ranaldo (2017): how far closes lie from the mid-ranges on either side of them.

    It reads no open. Its square is first lowered by so many standard `errors`.
    """
    if len(close) < 3:
        return math.nan
    middle, last = np.log(high * low) / 2, np.log(close[:-1])
    squares = 4 * (last - middle[:-1]) * (last - middle[1:])
    error = squares.std(ddof=1) / math.sqrt(len(squares))
    return float(np.sqrt(np.maximum(squares.mean() - errors * error, 0)))


def edge_noise(close: Floats) -> float:
    """How wide a spread EDGE may read in bars this many and this volatile that have none."""
    if len(close) < 3:
        return math.nan
    returns = np.diff(np.log(close))
    return float(returns.std()) * math.sqrt(REVERSALS + CHANCE / math.sqrt(len(returns)))
