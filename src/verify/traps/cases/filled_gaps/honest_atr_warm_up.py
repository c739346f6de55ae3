"""Back-fills the ATR's warm-up, but holds nothing until it is over."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    atr = (df.high - df.low).rolling(14).mean().bfill()
    return (0.005 * df.close / atr).clip(upper=1).where(df.index >= 13, 0)
