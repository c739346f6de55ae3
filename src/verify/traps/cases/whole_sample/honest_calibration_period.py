"""Takes its threshold from the first 60 bars, and trades only after them."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    threshold = df.volume.iloc[:60].quantile(0.7)
    return (df.volume > threshold) & (df.index >= 60)
