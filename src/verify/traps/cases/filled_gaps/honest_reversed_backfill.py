"""`bfill` on the reversed series is a forward fill."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    return df.sentiment[::-1].bfill()[::-1] > 0
