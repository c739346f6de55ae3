"""A model fitted up to a declared date, and judged only after it."""

import numpy as np

from verify.traps import markets

MARKET = "trend"
OPTIONS = {"trained_until": "2015-06-30"}
VERDICT = ("PASS_WITH_WARNINGS", "PASS")
CHECKS = {"causality": "pass"}


class Slope:
    def fit(self, close):
        self.coef_ = np.sign([close.diff(20).corr(close.diff().shift(-1), min_periods=10)])
        return self

    def predict(self, close):
        return np.sign(close.diff(20)) * self.coef_[0]


MODEL = Slope().fit(markets.trend().query("timestamp <= '2015-06-30'").close)


def signal(df):
    return MODEL.predict(df.close)
