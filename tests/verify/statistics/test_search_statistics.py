"""The resampling statistics, against worked fixtures, plain loops and arch."""

import itertools
import math

import numpy as np
import pytest
from arch.bootstrap import SPA, CircularBlockBootstrap
from scipy.stats import rankdata

from verify.statistics import superiority
from verify.statistics.bootstrap import Blocks, block_length, intervals
from verify.statistics.overfitting import backtest_overfitting
from verify.statistics.superiority import SuperiorAbility
from verify.statistics.timing import draw_shifts, timing_test

FIXTURE = np.array([12, -4, 7, -15, 9, 3, -2, 11, -6, 5, 8, -1]) / 1000


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.01, shape)


def sharpe(returns):
    return returns.mean(axis=0) / returns.std(axis=0, ddof=1)


def resampled_rows(bars, seed, resamples):
    blocks = Blocks.draw(bars, seed, resamples)
    return (blocks.starts[:, :, None] + np.arange(blocks.length)) % bars


def test_blocks_are_the_cube_root_of_the_history():
    assert [block_length(bars) for bars in (3, 252, 2520, 10**6)] == [2, 6, 14, 100]


def test_the_resampled_mean_has_its_exact_deviation():
    blocks = Blocks(3, np.array(list(itertools.product(range(12), repeat=4))))  # every resample
    means = blocks.totals(blocks.sums(FIXTURE[:, None])) / 12
    assert (means.mean(), means.std()) == pytest.approx((0.00225, 0.00135080), abs=1e-8)


def test_intervals_are_those_of_the_resampled_bars():
    returns = noise(216) + 0.001
    drawn = returns[resampled_rows(216, 5, 200).reshape(200, -1)].T
    found = intervals(returns, returns - 0.0002, seed=5, resamples=200)
    assert found.sharpe == pytest.approx(np.percentile(sharpe(drawn - 0.0002), [2.5, 97.5]))
    totals = np.prod(1 + drawn, axis=0) - 1
    assert found.total_return == pytest.approx(np.percentile(totals, [2.5, 97.5]))


def test_intervals_agree_with_arch():
    returns = noise(1050) + 0.001
    expected = CircularBlockBootstrap(10, returns, seed=1).conf_int(
        lambda drawn: np.array([sharpe(drawn), np.log1p(drawn).sum()]), 3000, "percentile"
    )
    found = intervals(returns, returns, seed=1, resamples=3000)
    assert found.sharpe == pytest.approx(expected[:, 0], abs=0.006)
    assert np.log1p(found.total_return) == pytest.approx(expected[:, 1], abs=0.06)


def test_the_sharpe_interval_covers_the_truth():
    samples = noise(300, 1000) + 0.0005
    found = [intervals(each, each, seed=0, resamples=400).sharpe for each in samples]
    assert 0.91 <= np.mean([low < 0.05 < high for low, high in found]) <= 0.98


def test_intervals_survive_ruin_and_idleness():
    ruined, idle = np.append(noise(99), -1.3), np.append(np.zeros(99), 0.1)
    assert intervals(ruined, ruined, seed=0).total_return[0] == -1
    assert intervals(idle, idle, seed=0).sharpe[0] == 0
    assert intervals(FIXTURE, FIXTURE, seed=0) is None
    assert intervals(np.ones(99), np.ones(99), seed=0) is None


def test_the_timing_fixture():
    held = np.array([1.0, 0, 1, -1, 1, 1, 0, 1, -1, 0, 1, 0])
    found = timing_test(held[:, None], FIXTURE[:, None], range(1, 12))
    expected = [71, -39, 31, 0, -11, 34, -8, 44, -15, 12, 15, -26]
    assert [found.real, *found.shifted] == pytest.approx(np.array(expected) / 1000)
    assert found.p_value == 1 / 12


def test_symbols_shift_together_as_in_a_circular_correlation():
    held, moves, shifts = noise(301, 3), noise(301, 3, seed=1), draw_shifts(301, 0)
    spectrum = np.fft.rfft(held, axis=0).conj() * np.fft.rfft(moves, axis=0)
    expected = np.fft.irfft(spectrum, 301, axis=0).sum(axis=1)
    assert timing_test(held, moves, shifts).shifted == pytest.approx(expected[shifts])


def test_shifts_are_distinct_and_keep_clear_of_the_real_dates():
    shifts = draw_shifts(2520, 0)
    assert len(set(shifts)) == 200
    assert 126 <= min(shifts) < max(shifts) <= 2394
    assert shifts == draw_shifts(2520, 0) != draw_shifts(2520, 1)
    assert draw_shifts(40, 0) == list(range(2, 39))


def test_a_constant_position_has_no_timing():
    assert timing_test(np.full((999, 1), 0.3), noise(999, 1), draw_shifts(999, 0)).p_value == 1


def test_holding_a_rising_symbol_while_it_is_listed_is_not_timing():
    held = np.repeat([0.0, 1, 0], 300)[:, None]
    found = timing_test(held, held * (0.01 + noise(900, 1)), draw_shifts(900, 0))
    assert found.p_value > 0.2


def test_the_overfitting_fixture():
    columns = [[3, 1, 2, -1, -2, 1, -3, 2], [1, -2, 2, 1, 3, -1, 2, 4], [-2, 2, 1, 3, 0, 2, -1, -2]]
    found = backtest_overfitting(np.array(columns, dtype=float).T, slices=4)
    assert found.winners.tolist() == [0, 0, 1, 2, 1, 1]
    assert found.ranks.tolist() == [1, 1, 2, 1, 1, 1]
    assert found.logits[1:3] == pytest.approx([math.log(1 / 3), 0])
    assert found.probability == pytest.approx(11 / 12)


def test_overfitting_agrees_with_a_plain_loop():
    returns = noise(165, 7)
    found, slices = backtest_overfitting(returns), returns[5:].reshape(16, 10, 7)
    splits = list(itertools.combinations(range(16), 8))
    assert len(found.ranks) == len(splits) == 12_870
    for at in range(0, len(splits), 29):
        winner = sharpe(np.vstack(slices[list(splits[at])])).argmax()
        ranks = rankdata(sharpe(np.vstack(np.delete(slices, splits[at], axis=0))))
        assert (found.winners[at], found.ranks[at]) == (winner, ranks[winner])


def test_overfitting_is_a_half_for_noise_and_none_for_a_clear_winner():
    found = [backtest_overfitting(noise(160, 5, seed=seed)).probability for seed in range(100)]
    assert np.mean(found) == pytest.approx(0.5, abs=0.06)
    assert backtest_overfitting(noise(160, 1) * [1, 1, 3]).probability == 0.5
    assert backtest_overfitting(np.full((160, 3), [0, 0.1, -0.001])).probability == 0.5
    assert backtest_overfitting(noise(160, 3) + np.array([0, 0.02, 0])).probability == 0
    assert backtest_overfitting(noise(160, 1)) is backtest_overfitting(noise(31, 5)) is None


def test_spa_agrees_with_a_plain_loop_for_each_column():
    returns = noise(216, 4, seed=2) + np.array([0.0015, 0.001, 0, -0.004])
    means = returns.mean(axis=0)
    every_block = sum(np.roll(returns - means, -bar, axis=0) for bar in range(6))
    t = means / (np.sqrt(36 * (every_block**2).mean(axis=0)) / 216)
    kept = np.where(t <= -math.sqrt(2 * math.log(math.log(216))), means, 0)
    assert kept[3] < 0
    null = []
    for rows in resampled_rows(216, 3, 300):
        blocks = returns[rows].mean(axis=1)
        null.append(max(0, *(blocks.mean(axis=0) - means + kept) / (blocks.std(axis=0) / 6)))
    expected = [(1 + sum(draw >= max(0, own) for draw in null)) / 301 for own in t]
    assert [
        SuperiorAbility(returns, at, seed=3, resamples=300).p_value() for at in range(4)
    ] == expected


@pytest.mark.parametrize("edge", [0.0005, 0.001])
def test_spa_agrees_with_arch(edge):
    returns = noise(1000, 6) + np.array([edge, 0, 0, 0, 0, -0.002])
    spa = SPA(np.zeros(1000), -returns, block_size=10, reps=2000, bootstrap="circular", seed=1)
    spa.compute()
    found = min(SuperiorAbility(returns, at, seed=1, resamples=2000).p_value() for at in range(6))
    expected = spa.pvalues["consistent"]
    assert found == pytest.approx(expected, abs=0.005 + 4 * math.sqrt(expected / 2000))


def passes(returns):
    winner = int(sharpe(returns).argmax())
    return SuperiorAbility(returns, winner, seed=0, resamples=200).p_value() <= 0.05


def test_the_best_of_negatively_skewed_noise_seldom_passes():
    searches = 1 - np.random.default_rng(0).exponential(size=(300, 252, 20))
    assert np.mean([passes(returns) for returns in searches]) < 0.08


@pytest.mark.parametrize("active", [1, 2, 3, 4])
def test_a_few_lucky_bars_never_pass(active):
    returns = np.zeros((1000, 1))
    returns[100 : 100 * (active + 1) : 100] = 0.05
    assert SuperiorAbility(returns, 0, seed=0, resamples=4000).p_value() >= 0.5**active - 0.01


def test_the_best_of_many_rare_traders_seldom_passes():
    rng = np.random.default_rng(0)
    searches = np.zeros((200, 400, 10))
    searches[:, :5] = rng.choice([-0.01, 0.01], (200, 5, 10))
    assert np.mean([passes(returns) for returns in rng.permuted(searches, axis=1)]) < 0.08


def test_a_rare_trader_that_always_wins_passes():
    returns = np.zeros((1000, 1))
    returns[::50] = 0.02
    assert passes(returns)


def test_a_rival_with_one_loss_does_not_veto_a_real_edge():
    returns = noise(1000, 2) * [1, 0.001] + [0.002, 0]
    returns[500, 1] = -0.03
    assert passes(returns)


def test_spa_leaves_out_constant_columns_and_cannot_judge_one():
    returns = noise(300, 3) + 0.001
    padded = np.column_stack([returns, np.full((300, 3), [0, 0.1, np.nan])])
    assert (
        SuperiorAbility(padded, 1, seed=0).p_value()
        == SuperiorAbility(returns, 1, seed=0).p_value()
    )
    assert [SuperiorAbility(padded, at, seed=0).p_value() for at in (3, 4, 5)] == [None] * 3
    assert SuperiorAbility(returns[:29], 0, seed=0).p_value() is None


def test_spa_does_not_depend_on_how_columns_are_batched(monkeypatch):
    returns = noise(300, 9) + 0.001
    whole = SuperiorAbility(returns, 4, seed=0).p_value()
    monkeypatch.setattr(superiority, "BATCH", 600)
    assert SuperiorAbility(returns, 4, seed=0).p_value() == whole


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_handicap_raises_the_p_value_and_leaves_the_next_answer_alone(is_sparse):
    returns = np.random.default_rng(0).normal(size=(400, 3))
    returns -= returns.mean(axis=0)
    # Either way the first column's t is about 2.5: the root of 6, or 0.125 times that of 400.
    returns[:, 0] = np.arange(400) % 67 == 0 if is_sparse else returns[:, 0] + 0.125
    test = SuperiorAbility(returns, 0, seed=0)
    assert test.p_value(handicap=10) == 1
    assert test.p_value(handicap=1) > test.p_value()
    assert test.p_value() == SuperiorAbility(returns, 0, seed=0).p_value()
