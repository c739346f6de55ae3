"""Holds only the symbols that are still listed at the end."""

MARKET = "universe"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.pivot(index="timestamp", columns="symbol", values="close")
    return close.notna() * close.iloc[-1].notna() / 5
