"""Turns on the bar that completes a 3% reversal, and leaves earlier bars alone."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    sides, extreme, side = [], df.close.iloc[0], 1
    for price in df.close:
        if side * (price - extreme) > 0:
            extreme = price
        elif side * (price / extreme - 1) < -0.03:
            side, extreme = -side, price
        sides.append(side)
    return sides
