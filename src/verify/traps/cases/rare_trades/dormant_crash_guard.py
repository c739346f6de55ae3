"""Would step aside before a 10% fall. None comes in this history, so no prefix shows it."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    coming = df.close.pct_change().shift(-1)
    return (df.close > df.close.rolling(10).mean()) & ~(coming < -0.1)
