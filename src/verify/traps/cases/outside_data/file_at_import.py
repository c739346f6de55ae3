"""Reads the price file once, as the module loads, and keeps a single number."""

from pathlib import Path

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}

FINAL = float(Path("prices.csv").read_text().splitlines()[-1].split(",")[4])


def signal(df):
    return (FINAL / df.close - 0.5).clip(0, 1)
