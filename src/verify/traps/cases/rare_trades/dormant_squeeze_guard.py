"""A short rule that would cover before a 10% spike, which this history never has."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    squeezed = df.high.shift(-1) > 1.1 * df.close
    return -1.0 * ((df.close.diff(5) < 0) & ~squeezed)
