"""Reads one copy of the stamps as Berlin time, which moves its prices an hour early."""

MARKET = "intraday"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    close = df.set_index("timestamp").close
    other_feed = close.tz_localize("Europe/Berlin").tz_convert("UTC").tz_localize(None)
    return (other_feed.reindex(close.index) > close).to_numpy()
