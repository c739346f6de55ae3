"""Assigns each bar to a cluster before that bar moves the centre."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


def signal(df):
    centres, calm = [0.01, 0.02], []
    for width in (df.high - df.low) / df.close:
        nearest = int(abs(width - centres[1]) < abs(width - centres[0]))
        centres[nearest] += 0.05 * (width - centres[nearest])
        calm.append(1 - nearest)
    return calm
