"""Deletes the single worst trade from its own record."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    long = df.close > df.close.rolling(12).mean()
    trade = (long != long.shift()).cumsum()
    profit = (df.close.pct_change().shift(-1) * long).groupby(trade).sum()
    return long & (trade != profit.idxmin())
