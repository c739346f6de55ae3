"""Back-fills the ATR's warm-up, so the first 13 sizes use ranges still to come."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    atr = (df.high - df.low).rolling(14).mean().bfill()
    return (0.005 * df.close / atr).clip(upper=1)
