"""A scaler fits itself once, on the class, so new instances inherit the whole-sample range."""

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


class Scaler:
    bounds = None

    def transform(self, values):
        if Scaler.bounds is None:
            Scaler.bounds = values.min(), values.max() + 1
        low, high = Scaler.bounds
        return ((values - low) / (high - low)).clip(0, 1)


def signal(df):
    return 1 - Scaler().transform(df.close)
