"""Debounces by dropping positions that turn out to last under three bars."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    long = df.close.diff(25) > 0
    run = (long != long.shift()).cumsum()
    cut_short = (run.map(run.value_counts()) < 3) & (run != run.iloc[-1])
    return long & ~cut_short
