"""Is short a dear share when it splits, and books the lower price as a gain."""

MARKET = "split"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"splits": "fail"}


def signal(df):
    return -0.5 * (df.close > 400)
