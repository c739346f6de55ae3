"""Uses a column only if it has no missing value anywhere."""

MARKET = "blemished"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    complete = df[["sentiment", "volume"]].dropna(axis=1)
    return complete.iloc[:, 0].diff() > 0
