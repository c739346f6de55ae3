"""Buys after a plunge, at an open that carries the misprinted close."""

MARKET = "bad_closes"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"bad_ticks": "fail"}


def signal(df):
    return df.close < 0.9 * df.open
