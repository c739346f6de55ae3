"""The lookback is a share of the table's length."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    return df.close > df.close.rolling(max(len(df) // 20, 2)).mean()
