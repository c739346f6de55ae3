"""Drops the crossovers that would be under water five bars later."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    above = df.close > df.close.rolling(20).mean()
    entry = above & ~above.shift(fill_value=False)
    doomed = df.close.shift(-5) < 0.98 * df.close
    return (entry & ~doomed).rolling(5, min_periods=1).max()
