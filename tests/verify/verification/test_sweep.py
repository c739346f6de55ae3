"""What a sweep keeps of its variants, and when it trusts the vectorised backtest."""

import tracemalloc

import numpy as np
import pytest

from backtester import BpsCommission, RiskLimits
from backtester.data.synthetic import random_walk
from helpers import FREE, market
from verify.verification.request import Request
from verify.verification.search import Search


def searched(strategy, variants, bars, costs=FREE, keeps_returns=True, **options):
    request = Request.checked(bars, *costs.values(), {"progress": False, **options})
    return Search.run(strategy, variants, [request.scored], request, None, keeps_returns).rounds[0]


def holding(df, weight):
    return np.full(len(df), weight)


def test_a_variant_that_trips_a_limit_gets_the_engine_and_the_others_do_not():
    bars = market(AAA=[100, 100, 70, 70, 140])
    limits = RiskLimits(max_drawdown=0.2, liquidate=True)
    found = searched(holding, [{"weight": 0.5}, {"weight": 1.0}], bars, limits=limits)
    assert [outcome.is_vectorised for outcome in found.outcomes] == [True, False]
    # Half of the account falls by 30% and then doubles. The whole account is sold at 70.
    assert found.returns == pytest.approx(np.array([[0, -0.15, 0, 35 / 85], [0, -0.3, 0, 0]]))


def test_the_vectorised_backtest_is_checked_even_if_the_winner_ran_on_the_engine():
    # The engine pays a 10% fee out of what it invests. The vectorised backtest does not.
    bars, limits = market(AAA=[100, 100, 200, 400]), RiskLimits(max_position_value=95_000)
    costs = {**FREE, "fees": BpsCommission(1000)}
    variants = [{"weight": 0.9}, {"weight": 0.5}]
    found = searched(holding, variants, bars, costs, limits=limits)
    assert found.winner == 0
    assert not any(outcome.is_vectorised for outcome in found.outcomes)
    assert found.outcomes[1].total_return == pytest.approx(0.5 + 4 * 0.5 / 1.1 - 1)


def test_a_sweep_keeps_one_number_for_each_variant_and_bar():
    bars, variants = random_walk(2_000), [{"weight": n / 60} for n in range(60)]
    tracemalloc.start()
    try:
        found = searched(holding, variants, bars)
        with_it = tracemalloc.get_traced_memory()[0]
        del found
        kept = with_it - tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 8 * 60 * 1_999 <= kept < 9 * 60 * 1_999


def test_a_walk_forward_keeps_no_returns():
    found = searched(holding, [{"weight": 1.0}], random_walk(20), keeps_returns=False)
    assert (found.returns.size, found.outcomes[0].bars) == (0, 19)
