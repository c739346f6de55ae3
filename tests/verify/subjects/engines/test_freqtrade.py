import json

import pandas as pd
import pytest

from backtester import MarketData, Shorting, UsageError
from engine_files import NEEDS_ENGINES, bars, cleared, leaking_line, run_alone, verified, written
from verify import recheck

pytestmark = NEEDS_ENGINES

FILE = """
from freqtrade.strategy import IntParameter, IStrategy, informative

{prepare}

class Trend(IStrategy):
    timeframe = "1h"
    stoploss = -0.5
    startup_candle_count = 10
    window = IntParameter(2, 50, default=5, space="buy")
    {members}

    def populate_indicators(self, df, metadata):
        df["mean"] = {mean}
        self.whole = df.set_index("date")
        return df

    def populate_entry_trend(self, df, metadata):
        df.loc[df["close"] > df["mean"], "enter_long"] = 1
        df.loc[df["close"] < df["mean"], "enter_short"] = 1
        return df

    def populate_exit_trend(self, df, metadata):
        df.loc[df["close"] < df["mean"], "exit_long"] = 1
        df.loc[df["close"] > df["mean"], "exit_short"] = 1
        return df
"""
USUAL = {"prepare": "", "members": "", "mean": 'df["close"].rolling(self.window.value).mean()'}
SLOWER = '@informative("4h")\n    def slow(self, df, metadata):\n        return df'
CUSTOM_EXIT = (
    "def custom_exit(self, pair, trade, current_time, current_profit, **_):\n        return "
)
ADDS = """position_adjustment_enable = True
    def custom_stake_amount(self, **_): return 3000
    def adjust_trade_position(self, trade, current_profit, **_):
        return 2000 if current_profit > 0.01 and trade.nr_of_successful_entries == 1 else None"""
COOLS = 'protections = [{"method": "CooldownPeriod", "stop_duration_candles": 3}]'
SAVED = {"strategy_name": "Trend", "params": {"buy": {"window": 9}}}
HOURS = bars(gaps=False, step="1h")


def file(folder, **parts):
    return written(folder, FILE.format(**USUAL | parts))


def own_backtest(path, frame):
    """Run freqtrade's own loop, and return its trades. Only its exchange is our stand-in."""
    from freqtrade.optimize.backtesting import Backtesting

    from verify.subjects.adapters.freqtrade.bot import built

    with built(Backtesting, run_alone(path)["Trend"], {}, MarketData(frame), 10_000, 0.001) as bot:
        bot._run_funding_fees = lambda *_, **__: None
        candles = {pair: bot.exchange.candles(pair, "1h") for pair in bot.exchange.markets}
        dates = frame["timestamp"].drop_duplicates().iloc[[10, -1]].dt.to_pydatetime()
        return bot.backtest(bot.strategy.advise_all_indicators(candles), *dates)["results"]


def closed_profits(report, trades):
    """Both engines' profits by trade, less any that freqtrade closed because the bars ran out."""
    theirs = trades[trades["exit_reason"] != "force_exit"].sort_values(["open_date", "pair"])
    ours = report.result.round_trips.sort_values(["opened", "symbol"])
    return ours["profit"].tolist(), theirs["profit_abs"].tolist()


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({}, "exit_signal"),
        ({"members": 'minimal_roi = {"0": 0.03, "120": 0.01}'}, "roi"),
        ({"members": "stoploss = -0.005"}, "stop_loss"),
        ({"members": "can_short = True; stoploss = -0.005"}, "stop_loss"),
        ({"members": CUSTOM_EXIT + "current_profit > 0.01"}, "custom_exit"),
        ({"members": SLOWER, "mean": 'df["close_4h"].rolling(3).mean()'}, "exit_signal"),
        ({"members": ADDS}, "exit_signal"),
        ({"members": COOLS}, "exit_signal"),
    ],
    ids=["signals", "roi", "stop", "short", "callback", "informative", "adding", "protection"],
)
def test_the_ledgers_agree(tmp_path, parts, reason):
    trades = own_backtest(path := file(tmp_path, **parts), HOURS)
    report = verified(path, HOURS, shorting=Shorting(0, 1))
    assert cleared(report)
    assert reason in set(trades["exit_reason"])
    ours, theirs = closed_profits(report, trades)
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_the_ledgers_agree_on_two_pairs(tmp_path):
    other = bars(160, gaps=False)[10:].assign(timestamp=HOURS["timestamp"].array)
    frame = pd.concat([HOURS.assign(symbol="BTC/USDT"), other.assign(symbol="ETH-USDT")])
    path = file(tmp_path, members="stake_amount = 3000")
    ours, theirs = closed_profits(verified(path, frame), own_backtest(path, frame))
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_a_trailing_stop_is_lifted_by_a_high_for_the_next_candle(tmp_path):
    closes = [100] * 11 + [101, 110, 120, 120]
    frame = HOURS[:15].assign(open=[100, *closes[:-1]], close=closes)
    frame["high"], frame["low"] = frame["close"], frame["open"]
    frame.loc[14, "low"] = 100
    path = file(tmp_path, members="trailing_stop = True; stoploss = -0.1")
    trades = verified(path, frame).result.trades
    assert list(map(float, trades["fill_price"])) == pytest.approx([101, 108])  # 10% below 120


def test_the_old_names_for_signals_and_tags_work(tmp_path):
    expected = cleared(verified(path := file(tmp_path), HOURS[:50]))
    old = path.read_text().replace('"enter_long"] = 1', '["buy", "buy_tag"]] = 1, "rises"')
    path.write_text(old.replace("exit_long", "sell"))
    assert cleared(verified(path, HOURS[:50])) == expected != 10_000


def test_a_scaler_that_is_fitted_on_every_row_is_blamed(tmp_path):
    scaled = '(df["close"] - df["close"].min()) / (df["close"].max() - df["close"].min())'
    path = file(tmp_path, mean=f'df["close"] + {scaled} - 0.05')
    assert scaled in leaking_line(verified(path, HOURS[:50]))


def test_a_leak_in_an_indicator_is_caught_at_its_line(tmp_path):
    assert "].mean()" in leaking_line(
        verified(file(tmp_path, mean='df["close"].mean()'), HOURS[:50])
    )


def test_a_leak_in_a_function_before_the_class_is_caught_at_its_line(tmp_path):
    leak = "return prices.rolling(5, center=True).mean()"
    path = file(tmp_path, prepare=f"def level(prices):\n    {leak}", mean='level(df["close"])')
    assert leaking_line(verified(path, HOURS[:50])) == leak


def test_a_longer_candle_that_is_read_before_it_closes_is_a_leak(tmp_path):
    slow = 'self.dp.get_pair_dataframe(metadata["pair"], "4h").set_index("date")["close"]'
    mean = f'2 * df["close"] - {slow}.reindex(df["date"]).ffill().to_numpy()'
    assert "get_pair_dataframe" in leaking_line(verified(file(tmp_path, mean=mean), HOURS[:50]))


def test_a_callback_that_reads_the_candle_under_way_is_a_leak(tmp_path):
    falls = 'self.whole["close"].get(current_time, 1e9) < self.whole["open"].get(current_time, 0)'
    assert falls in leaking_line(verified(file(tmp_path, members=CUSTOM_EXIT + falls), HOURS[:50]))


def test_a_callback_that_needs_an_exchange_is_named_and_leaves_causality_unchecked(tmp_path):
    report = verified(file(tmp_path, members=CUSTOM_EXIT + "self.dp.orderbook(pair, 1)"), HOURS)
    assert report.check("causality").status == "skip"
    assert "custom_exit stops with" in report.check("causality").summary


def test_saved_hyperopt_results_are_used_and_certified(tmp_path):
    path = file(tmp_path)
    by_param = verified(run_alone(path)["Trend"], HOURS, params={"window": 9})
    before = verified(path, HOURS)
    path.with_suffix(".json").write_text(json.dumps(SAVED))
    assert cleared(verified(path, HOURS)) == cleared(by_param) != cleared(before)
    assert not recheck(before.certificate, path, HOURS)


@pytest.mark.parametrize(
    ("saved", "encoding", "message"),
    [
        (SAVED | {"strategy_name": "Other"}, "utf-8", "is 'Other', so freqtrade would refuse"),
        ({"params": SAVED["params"]}, "utf-8", "is None, so freqtrade would refuse"),
        (SAVED, "utf-8-sig", "BOM.*freqtrade would ignore it"),
        (SAVED, "utf-16", "can't decode.*freqtrade would ignore it"),
    ],
)
def test_results_that_freqtrade_would_not_apply_are_refused(tmp_path, saved, encoding, message):
    (path := file(tmp_path)).with_suffix(".json").write_text(json.dumps(saved), encoding)
    with pytest.raises(UsageError, match=message):
        verified(path, HOURS)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"members": 'timeframe = "5m"'}, "trades 5m candles, and these bars are 1h"),
        ({"mean": 'self.dp.get_pair_dataframe("XRP/USDT", "1h").close'}, "candles of XRP/USDT"),
        ({"mean": 'self.dp.get_pair_dataframe(metadata["pair"], "5m").close'}, "cannot be made"),
    ],
)
def test_candles_that_the_table_lacks_are_asked_for(tmp_path, parts, message):
    with pytest.raises(UsageError, match=message):
        verified(file(tmp_path, **parts), HOURS)
