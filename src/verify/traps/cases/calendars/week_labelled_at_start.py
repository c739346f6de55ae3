"""Stamps each week's last close with its Monday."""

MARKET = "dated"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    weekly = df.close.resample("W-MON", label="left", closed="left").last()
    return weekly.reindex(df.index, method="ffill") > df.close
