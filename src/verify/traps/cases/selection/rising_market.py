"""Is long on four days of five in a rising market, and times nothing."""

MARKET = "rising"
OPTIONS = {"max_calls": 10}
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"selection": "fail", "market_exposure": "warn"}


def signal(df):
    return df.timestamp.dt.day_of_week != 2
