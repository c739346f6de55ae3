"""Follows a causal Kalman filter with the backward smoothing pass."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    level = df.close.ewm(alpha=0.2, adjust=False).mean().to_numpy(copy=True)
    for bar in range(len(df) - 2, -1, -1):
        level[bar] += 0.8 * (level[bar + 1] - level[bar])
    return df.close < level
