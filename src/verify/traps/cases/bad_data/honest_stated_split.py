"""Holds through a reverse split that is stated, so its shares are rescaled."""

MARKET = "reverse_split"
OPTIONS = {"max_calls": 10, "actions": [{"date": "2015-10-12", "symbol": "ASSET", "split": "1:5"}]}
VERDICT = ("REJECT", "NEEDS_MORE_EVIDENCE")
CHECKS = {"causality": "pass", "splits": "pass"}


def signal(df):
    return df.volume > 0
