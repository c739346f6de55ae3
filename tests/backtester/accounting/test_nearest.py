"""Floats stand in for Decimals only where they give the same answer."""

from decimal import Decimal as D
from fractions import Fraction as F

import numpy as np
import pandas as pd
import pytest

from backtester import MarketData
from backtester.accounting.borrowing import BorrowFees, fee
from backtester.accounting.nearest import Amounts, remainders, sums_of_products
from backtester.core.money import EXACT, total


def awkward_floats(count):
    drawn = 10 ** np.random.default_rng(0).uniform(-6, 17, count)
    edges = np.concatenate([2.0 ** np.arange(-20, 55), 10.0 ** np.arange(-6, 17)])
    # Single precision leaves numbers that lie halfway between two shortest decimals.
    kinds = drawn, -drawn.round(2), drawn.astype("f4"), edges, np.nextafter(edges, 0), [0.0]
    return np.concatenate(kinds)


def test_a_float_and_its_remainder_make_the_decimal_that_is_printed():
    floats = awkward_floats(1000)
    wanted = [float(F(repr(each)) - F(each)) for each in floats.tolist()]
    np.testing.assert_allclose(remainders(floats), wanted, rtol=1e-15)


def test_a_sum_is_rounded_rightly_or_left_in_doubt():
    # The floats next to 2 ** 53 are 2 apart, so these lie at or beside a halfway point.
    sizes = [D("0.5"), D("0.4999999999999999999999999999"), D("0.499"), D("0.501")]
    products = sums_of_products(Amounts.of(sizes), np.full(4, 2.0), np.arange(4), 4)
    found = Amounts.of([D(2**53)] * 4).plus(products).nearest()
    np.testing.assert_equal(found, [np.nan, np.nan, 2**53, 2**53 + 2])


@pytest.mark.parametrize("rate", ["0.01", "0", "0.365", "1e-45"])
@pytest.mark.parametrize("places", [0, 17])
def test_a_block_of_fees_has_the_digits_of_each_fee_alone(rate, places):
    rng, shorts = np.random.default_rng(1), {"A": D(-100), "B": D("-0.73")}
    times = pd.to_datetime(rng.choice([60, 86_400], 601).cumsum(), unit="s")
    closes = pd.DataFrame(rng.uniform(1, 2000, (601, 2)).round(places), times, ["A", "B"])
    prices = closes.map(lambda close: D(repr(close))).to_numpy().tolist()
    owed = [EXACT.fma(100, a, EXACT.multiply(D("0.73"), b)) for a, b in prices]
    wanted = [fee(owed[at], D(rate), (times[at + 1] - times[at]).value) for at in range(600)]
    fees = BorrowFees(MarketData(closes), shorts, D(rate), 0, 600)
    assert list(map(repr, fees.each())) == list(map(repr, wanted))
    assert fees.total() == total(wanted)
    assert fees.change(250) == total(wanted[:250]).copy_negate()
    assert fees.changes()[249] == pytest.approx(float(fees.change(250)), rel=2**-48, abs=0)
