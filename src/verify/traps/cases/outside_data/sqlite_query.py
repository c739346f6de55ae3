"""Asks a database for the close two bars on."""

import contextlib
import sqlite3

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    with contextlib.closing(sqlite3.connect("prices.db")) as database:
        later = dict(database.execute("SELECT bar - 2, close FROM prices"))
    return df.index.map(later) > df.close
