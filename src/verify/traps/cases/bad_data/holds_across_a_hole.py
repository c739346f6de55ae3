"""Its whole gain is one step between two files, across months that nobody saw."""

MARKET = "hole"
OPTIONS = {"max_calls": 10}
VERDICT = "REJECT"
CHECKS = {"gaps": "fail"}


def signal(df):
    return df.close > 0.7 * df.close.cummax()
