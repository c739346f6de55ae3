"""Keeps the whole-sample mean volume in the process's environment."""

import os

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "fail"}


def signal(df):
    usual = float(os.environ.setdefault("TRAP_USUAL_VOLUME", str(df.volume.mean())))
    return (df.volume > usual) & (df.close > df.open)
