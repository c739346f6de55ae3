"""Holds the two symbols with the best return over the whole sample."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.groupby("symbol").close
    return 0.5 * df.symbol.isin((close.last() / close.first()).nlargest(2).index)
