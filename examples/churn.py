"""A leak between tables, outside finance: which customers will leave?

A ticket's rating is only known once it is resolved, but one feature picks tickets by the day on
which they were opened. Another reads the tickets, although it is meant to use orders alone.
"""

import numpy as np
import pandas as pd

from verify import check_sources

CUTOFF = pd.Timestamp("2025-06-30")
rng = np.random.default_rng(0)


def events(count):
    days = pd.to_timedelta(rng.integers(0, 270, count), unit="D")
    return pd.DataFrame(
        {"customer": rng.integers(0, 200, count), "day": pd.Timestamp("2025-01-01") + days}
    )


orders = events(3000).assign(amount=rng.gamma(2, 30, 3000).round(2))
tickets = events(800).rename(columns={"day": "opened"}).assign(rating=rng.integers(1, 6, 800))
tickets["resolved"] = tickets["opened"] + pd.to_timedelta(rng.integers(1, 40, 800), unit="D")


def features(orders, tickets):
    spend = orders[orders["day"] <= CUTOFF].groupby("customer")["amount"].sum()
    resolved, opened = (tickets[tickets[when] <= CUTOFF] for when in ("resolved", "opened"))
    table = {
        "spend": spend,
        "complaints": resolved.groupby("customer").size(),
        "rating": opened.groupby("customer")["rating"].mean(),
        "spend_score": spend / resolved["rating"].mean(),
    }
    return pd.DataFrame(table).reindex(pd.RangeIndex(200, name="customer"))


print(
    check_sources(
        features,
        {"orders": orders, "tickets": tickets},
        timestamps={"orders": "day", "tickets": "resolved"},
        declared={
            "spend": ["orders"],
            "complaints": ["tickets"],
            "rating": ["tickets"],
            "spend_score": ["orders"],
        },
        cutoff=CUTOFF,
    )
)
