"""The minute at which a bar has closed, and the one at which it is stale."""

import pandas as pd
import pytest

from backtester import DataError, MarketData
from backtester.live.freshness import require_fresh
from guard_helpers import reading
from helpers import market

FRIDAY = "2024-03-08"


def stamped(times, offset="", **options):
    dates = [f"{time}{offset}" for time in times]
    return MarketData(market(AAA=[100] * len(times)).assign(date=dates), **options)


def state(bars, now):
    try:
        require_fresh(bars, reading(as_of=now), None, None)
    except DataError as error:
        return next(word for word in ("forming", "stale", "future") if word in str(error))
    return "fresh"


WEEKDAYS, DAYS = pd.bdate_range(end=FRIDAY, periods=40), pd.date_range(end=FRIDAY, periods=20)
CASES = {  # the bars, when the last one closes, and the days for which it then stays fresh
    "weekdays": (lambda: stamped(WEEKDAYS), f"{FRIDAY} 21:00Z", 4 + 1),
    "on a clock with no zone": (lambda: stamped(WEEKDAYS), f"{FRIDAY} 18:00", 4 + 1),
    "in Tokyo": (lambda: stamped(WEEKDAYS, "+09:00"), f"{FRIDAY} 09:00Z", 4 + 1),
    "after a holiday": (lambda: stamped(WEEKDAYS.delete(range(5, 8))), f"{FRIDAY} 21:00Z", 6 + 1),
    "after a halt": (lambda: stamped(WEEKDAYS.delete(range(5, 20))), f"{FRIDAY} 21:00Z", 10 + 1),
    "every day": (lambda: stamped(DAYS), "2024-03-09 00:00Z", 1 + 1),
    "every day in Tokyo": (lambda: stamped(DAYS, "+09:00"), f"{FRIDAY} 15:00Z", 1 + 1),
    "too few days to tell": (lambda: stamped(DAYS[-8:]), "2024-03-09 00:00Z", 4 + 1),
    "just enough days": (lambda: stamped(DAYS[-9:]), "2024-03-09 00:00Z", 1 + 1),
    "weeks": (lambda: stamped(WEEKDAYS[::5]), f"{FRIDAY} 21:00Z", 7 + 7),
}


@pytest.mark.parametrize("case", CASES)
def test_a_bar_is_fresh_from_its_close_until_the_next_is_overdue(case):
    build, closes, days = CASES[case]
    bars, closes, second = build(), pd.Timestamp(closes), pd.Timedelta(seconds=1)
    early, late = closes - pd.Timedelta(minutes=1), closes + pd.Timedelta(days=days)
    states = [state(bars, now) for now in (early - second, early, late, late + second)]
    assert states == ["forming", "fresh", "fresh", "stale"]


def test_the_newest_quote_gives_the_time():
    as_of = {"AAA": f"{FRIDAY} 20:00Z", "BBB": f"{FRIDAY} 21:00Z", "CCC": None}
    assert state(stamped(WEEKDAYS), as_of) == "fresh"


def test_a_stated_close_is_on_the_wall_clock_if_the_quotes_have_no_zone():
    closes_at, bars = "15:30 Asia/Tokyo", stamped(WEEKDAYS)
    require_fresh(bars, reading(as_of=f"{FRIDAY} 15:30"), closes_at, None)
    with pytest.raises(DataError, match=r"forming.* by the account's as_of"):
        require_fresh(bars, reading(as_of=f"{FRIDAY} 15:00"), closes_at, None)
