"""Converts time zones, which reads the zone database."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    local = df.timestamp.dt.tz_localize("America/New_York").dt.tz_convert("Asia/Tokyo")
    return local.dt.hour < 3
