"""A centred moving average."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.close.rolling(9, center=True).mean().diff() > 0
