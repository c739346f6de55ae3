import matplotlib
import pandas as pd
import pytest

from backtester import MarketData, UsageError, on_run
from helpers import Script, buy, day, engine, fills, market, observed

DATA = market(AAA=[10, 20, 40, 50, 80])


@pytest.mark.parametrize("option", [{"start": "2024-01-03"}, {"warmup": 2}])
def test_early_bars_are_readable_but_neither_traded_nor_scored(option):
    assert observed(DATA, lambda event, data: data.count("AAA"), **option) == [3, 4, 5]
    result = engine(DATA, {0: [buy(1)], 2: [buy(2)]}, **option).run()
    assert fills(result) == [(3, "AAA", 2, 50)]
    assert fills(result.baseline) == [(3, "AAA", 200, 50)]
    assert result.equity.index[0] == result.baseline.equity.index[0] == day(2)


def test_prepare_is_called_once_with_the_table_cut_at_end():
    class Prepared(Script):
        def prepare(self, df):
            tables.append(df)

    tables = []
    result = engine(MarketData(DATA), Prepared({}), end="2024-01-03").run()
    [table] = tables
    assert list(table.columns) == ["timestamp", "open", "high", "low", "close", "volume"]
    assert list(table["close"]) == [10, 20, 40]
    assert "unverified for look-ahead" in repr(result)
    assert "unverified" not in repr(engine(DATA, {}).run())


def test_a_bare_end_date_takes_in_that_whole_day():
    hourly = DATA.assign(date=pd.date_range("2024-01-01 21:00", periods=5, freq="h"))
    assert len(engine(hourly, {}, end="2024-01-01").run().equity) == 3


@pytest.mark.parametrize(
    "option",
    [
        {"start": "2030-01-01"},
        {"end": "2020-01-01"},
        {"warmup": 5},
        {"warmup": -1},
        {"start": "soon"},
        {"on_reject": "ignore"},
        {"shorting": True},
        {"risk_free": 4},
        {"warmpu": 1},
    ],
)
def test_a_bad_option_is_refused_by_name(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        engine(DATA, {}, **option)


def test_returning_weights_from_an_event_strategy_gets_advice():
    class Weights:
        def on_market_event(self, event, data):
            return {"AAA": 1}

    with pytest.raises(UsageError, match="TargetEvent"):
        engine(DATA, Weights()).run()


def test_step_advances_one_bar():
    run = engine(DATA, {0: [buy(1)]})
    assert run.step()
    assert (len(run.portfolio.equity_curve), len(run.unfilled_orders)) == (1, 1)
    assert [run.step() for _ in range(5)] == [True, True, True, True, False]
    assert fills(run.run()) == [(1, "AAA", 1, 20)]


def test_on_run_reports_each_finished_run_once_and_no_baseline():
    reported = []
    stop = on_run(reported.append)
    run = engine(DATA, {})
    result = run.run()
    assert run.run().baseline.metrics.trade_count == 1
    stop()
    engine(DATA, {}).run()
    assert reported == [result]


def test_a_result_shows_itself():
    matplotlib.use("Agg")
    result = engine(DATA, {0: [buy(100)]}).run()
    assert "60.00%" in repr(result)  # 100 x (80 - 20) on 10,000
    assert "<td>300.00%</td>" in result._repr_html_()  # the baseline: 20 to 80
    assert result.trades[["side", "quantity", "cash_after"]].iloc[0].tolist() == ["buy", 100, 8000]
    figure = result.plot()
    assert list(figure.axes[0].lines[1].get_ydata()) == [10_000, 10_000, 12_000, 13_000, 16_000]
    matplotlib.pyplot.close(figure)
