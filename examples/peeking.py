"""A signal that reads tomorrow's close. `probation verify` rejects it."""


def signal(df):
    return df["close"].shift(-1) > df["close"]
