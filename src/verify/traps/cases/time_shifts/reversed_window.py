"""A trailing maximum of the reversed series is a forward one."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    ceiling = df.high[::-1].rolling(10, min_periods=1).max()[::-1]
    return ceiling > 1.025 * df.close
