"""Holds a model that has seen no data until the call fits it on early rows."""

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"causality": "pass"}


class Threshold:
    def fit(self, values):
        self.level_ = values.median()
        return self

    def predict(self, values):
        return values > self.level_


MODEL = Threshold()


def signal(df):
    return MODEL.fit(df.volume[:50]).predict(df.volume) & (df.index >= 50)
