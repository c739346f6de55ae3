"""The Hodrick-Prescott trend solves for all bars at once."""

from scipy import sparse
from scipy.sparse.linalg import spsolve

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    size = len(df)
    bend = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], shape=(size - 2, size))
    trend = spsolve((sparse.identity(size) + 1600 * bend.T @ bend).tocsc(), df.close.to_numpy())
    return df.close < trend
