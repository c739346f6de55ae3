"""One bubble makes all the profit, and hides the losses of the other quarters."""

MARKET = "bubble"
OPTIONS = {"max_calls": 10}
VERDICT = ("NEEDS_MORE_EVIDENCE", "PASS_WITH_WARNINGS")
CHECKS = {"periods": "warn"}


def signal(df):
    return df.close > df.close.rolling(3).mean()
