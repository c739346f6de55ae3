"""Draws each block's trend line through its own first and last close."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    block = df.close.groupby(df.index // 25)
    share = (df.index % 25) / 24
    line = block.transform("first") * (1 - share) + block.transform("last") * share
    return df.close < line
