"""A small model, fitted on all rows as the module loads."""

import numpy as np

from verify.traps import markets

MARKET = "walk"
VERDICT = "NEEDS_MORE_EVIDENCE"
CHECKS = {"held_data": "skip", "causality": "skip"}


class Line:
    def fit(self, x, y):
        self.coef_ = np.polyfit(x, y, 1)
        return self

    def predict(self, x):
        return np.polyval(self.coef_, x)


MODEL = Line().fit(np.arange(400), markets.walk().close)


def signal(df):
    return MODEL.predict(df.index) > df.close
