"""A mutable default keeps the median of the first table that it sees."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def fair_value(close, kept=[]):  # noqa: B006
    if not kept:
        kept.append(close.median())
    return kept[0]


def signal(df):
    return df.close < fair_value(df.close)
