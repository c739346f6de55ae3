"""An honest signal: long while the fast average is above the slow one."""


def signal(df, fast=20, slow=100):
    close = df["close"]
    return close.rolling(fast).mean() > close.rolling(slow).mean()
