"""A back-filled ATR warm-up: first find it, then see what it was worth. The prices are invented."""

import numpy as np
import pandas as pd

from backtester import BpsCommission, FixedBpsSlippage
from verify import check_features, verify_strategy

WINDOW = 100


def features(df):
    before = df.close.shift()
    true_range = np.fmax(df.high, before) - np.fmin(df.low, before)
    atr = true_range.rolling(WINDOW).mean()
    # Rows 0 to 98 get the figure from row 99, which has already seen the storm.
    atr_filled = atr.bfill()
    return {"atr": atr, "atr_filled": atr_filled}


def signal(df):
    """Hold the stock, but stand aside while its ATR is above 1.2% of its price."""
    return ~(features(df)["atr_filled"] / df.close > 0.012)


def prices(bars=400):
    """A quiet rise throughout, but for a stormy fall from bar 40 to bar 70."""
    rng = np.random.default_rng(1)
    storm = (np.arange(bars) >= 40) & (np.arange(bars) < 70)
    swing = np.where(storm, 0.02, 0.005)
    close = 100 * np.exp(np.cumsum(rng.normal(np.where(storm, -0.005, 0.001), swing)))
    opens = np.append(100, close[:-1])
    high, low = (
        np.maximum(opens, close) * (1 + swing / 2),
        np.minimum(opens, close) * (1 - swing / 2),
    )
    columns = {"open": opens, "high": high, "low": low, "close": close}
    return pd.DataFrame(columns, pd.bdate_range("2020-01-06", periods=bars)).round(2)


if __name__ == "__main__":
    print("1. Was the future available?\n")
    print(check_features(features, prices()))

    print("\n2. Was it traded, and what was it worth?\n")
    costs = {"fees": BpsCommission(1), "slippage": FixedBpsSlippage(2)}
    report = verify_strategy(signal, prices(), **costs, n_trials=1, price_leak=True)
    print(report.headline)
    print(report.check("causality").summary)
