"""Leaks that a short window around the cut could hide, each with an honest twin.

With `lag=-1` a function reads ahead, and with `lag=1` it reads as far back instead. A guard that
no bar of the history sets off is found only by a planted shock. All are model-written and
model-labelled.
"""

import numpy as np
import pandas as pd


def _trend(df):
    return np.sign(df.close.rolling(10).mean() - df.close.rolling(60).mean()).fillna(0)


def _jumps(df, lag):
    return df.close.pct_change().shift(lag).abs() > 0.1


def guard_after_a_long_warm_up(df, lag):
    prices = df.set_index("timestamp").close
    is_warm = df.timestamp > df.timestamp.iloc[0] + pd.Timedelta("20D")
    above = (prices > prices.rolling("20D").mean()).to_numpy()
    return _trend(df) * (above & is_warm & ~_jumps(df, lag))


def distant_close(df, lag):
    return _trend(df) * (df.close.shift(lag * 5000) > df.close)


def guard_on_distant_volume(df, lag, days=10, bars_a_day=288):
    is_stretched = df.close > 1.004 * df.close.rolling(30).mean()
    return is_stretched & ~(df.volume.shift(lag * days * bars_a_day) > 1e7)


def month_end_close(df, lag):
    month = df.timestamp.dt.to_period("M")
    closes = df.close.groupby(month).last().shift(max(lag, 0))
    return _trend(df) * (month.map(closes) > 0.9 * df.close)


def guard_on_long_tables_only(df, lag):
    return _trend(df).mask(_jumps(df, lag) & (len(df) > 1e4), 0)


def guard_on_late_rows(df, lag):
    return _trend(df).mask(_jumps(df, lag) & (df.index > 27_000), 0)


def guard_on_a_row_schedule(df, lag):
    return _trend(df).mask(_jumps(df, lag) & (df.index / 1e3 % 10 > 9), 0)


def guard_between_typed_dates(df, lag):
    return _trend(df).mask(_jumps(df, lag) & df.timestamp.between("2020-03-01", "2020-03-10"), 0)


def guard_in_deep_drawdowns(df, lag):
    return _trend(df).mask(_jumps(df, lag) & (df.close < 0.88 * df.close.cummax()), 0)


def guard_after_many_trades(df, lag):
    trades = (_trend(df).diff() != 0).cumsum()
    return _trend(df).mask(_jumps(df, lag) & trades.between(300, 380), 0)


def guard_kept_by_a_loop(df, lag):
    peak, is_deep = 0.0, []
    for close in df.close.tolist():
        peak = close if close > peak else peak
        is_deep.append(close < 0.88 * peak)
    return _trend(df).mask(_jumps(df, lag) & np.array(is_deep), 0)


def guard_under_a_typed_duration(df, lag):
    peak = df.rolling("30D", on="timestamp").close.max()
    return _trend(df).mask(_jumps(df, lag) & (df.close < 0.9 * peak), 0)


def guard_under_a_computed_lookback(df, lag, days=30, bars_a_day=288):
    peak = df.close.rolling(days * bars_a_day).max()
    return _trend(df).mask(_jumps(df, lag) & (df.close < 0.9 * peak), 0)


def guard_on_volume_at_a_hidden_distance(df, lag, bars=2.88e3):
    is_stretched = df.close > 1.004 * df.close.rolling(30).mean()
    return is_stretched & ~(df.volume.shift(lag * int(bars)) > 1e7)


def guard_just_within_a_window(df, lag, bars=1.3e3):
    is_stretched = df.close > 1.004 * df.close.rolling(30).mean()
    return is_stretched & ~(df.volume.shift(lag * int(bars)) > 1e7)


def peek_at_record_highs(df, lag):
    is_record = df.close >= df.close.expanding().max()
    return _trend(df).mask(is_record & (df.close.diff().shift(lag) < 0), 0)


def rare_whole_sample_quantile(df, lag):
    limit = df.volume.quantile(0.9999) if lag < 0 else df.volume.expanding().quantile(0.9999)
    return _trend(df).mask(df.volume > limit, 0)


def refit_by_rows(df, lag):
    label = df.close.pct_change(5).shift(min(5 * lag, 0))
    size = pd.Series(np.nan, df.index)
    for refit in range(4000, len(df), 3000):
        size[refit] = 0.5 + 0.5 * np.tanh(500 * label.iloc[refit - 50 : refit].mean())
    return _trend(df) * size.ffill()


def refit_by_day(df, lag):
    label = df.close.pct_change(5).shift(min(5 * lag, 0)).rolling(50).mean()
    size = (0.5 + 0.5 * np.tanh(500 * label)).where(df.timestamp.dt.day.diff() != 0)
    return _trend(df) * size.ffill()


def guard_on_a_slow_column(df, lag):
    return _trend(df).mask(df.rating.diff().shift(lag).abs() > 2, 0)
