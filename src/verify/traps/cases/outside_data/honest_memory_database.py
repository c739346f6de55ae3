"""Runs a trailing SQL window over its own rows, in a database with no file."""

import contextlib
import sqlite3

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"causality": "pass"}


def signal(df):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE bars (close)")
        database.executemany("INSERT INTO bars VALUES (?)", zip(df.close))
        query = "SELECT close >= MAX(close) OVER (ORDER BY rowid ROWS 9 PRECEDING) FROM bars"
        return [high for (high,) in database.execute(query)]
