"""The papers' worked examples, and values computed independently from their formulas."""

import math

import numpy as np
import pytest

from verify.statistics.sharpe import (
    Moments,
    deflated_sharpe,
    expected_maximum,
    probabilistic_sharpe,
)


@pytest.mark.parametrize(
    ("moments", "expected"),
    [
        (Moments(24, 0.458), 0.981675),
        (Moments(24, 0.458, -2.448, 10.164), 0.913361),
        (Moments(36, 0.458, -2.448, 10.164), 0.953505),
    ],
)
def test_probabilistic_sharpe(moments, expected):
    assert probabilistic_sharpe(moments) == pytest.approx(expected, abs=1e-6)


def test_moments_are_raw_and_not_bias_corrected():
    moments = Moments.of(np.array([12, -4, 7, -15, 9, 3, -2, 11, -6, 5, 8, -1]) / 1000)
    found = moments.sharpe, moments.skew, moments.kurtosis, probabilistic_sharpe(moments)
    assert found == pytest.approx((0.27922464, -0.69447965, 2.67623173, 0.79847366), abs=1e-8)


@pytest.mark.parametrize("returns", [[], [0.1, 0.2], [0.0] * 9, [0.1] * 1000, [0.1, math.nan, 0.2]])
def test_too_few_or_constant_returns_have_no_moments(returns):
    assert Moments.of(np.array(returns)) is None


@pytest.mark.parametrize(
    ("trials", "expected"),
    [(1, 0), (1.2, 0), (2, 0.519755), (10, 1.574598), (100, 2.530603), (1000, 3.255122)],
)
def test_expected_maximum(trials, expected):
    assert expected_maximum(trials) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("skew", "kurtosis", "trials", "variance", "expected"),
    [
        (-3, 10, 100, 0.5 / 250, 0.900397),
        (-3, 10, 46, 0.5 / 250, 0.950502),
        (0, 3, 88, 0.5 / 250, 0.950491),
        (-3, 10, 1, 0.5 / 250, 0.999997),
        (-3, 10, 100, None, 0.993267),
    ],
)
def test_deflated_sharpe(skew, kurtosis, trials, variance, expected):
    moments = Moments(1250, 2.5 / math.sqrt(250), skew, kurtosis)
    assert deflated_sharpe(moments, trials, variance) == pytest.approx(expected, abs=1e-6)
