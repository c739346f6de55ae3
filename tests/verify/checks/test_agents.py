"""The verdict names what kept an agent from trading."""

import pytest

from backtester import Agent, Masks, Model
from backtester.data.synthetic import random_walk
from helpers import COSTS
from verify import verify_agent

BARS = random_walk(8, seed=2).assign(symbol="ACME")
MASKS = Masks("a seed that only its owner knows")
CHECKS = "model_refusals", "model_truncation", "own_symbols", "own_dates"


def judged(tool="get_clock", reason="stop", trades=False, masks=None, **arguments):
    def decide(tools):
        tools.ask([])
        tools.call(tool, arguments)
        if trades and tools.turn == 1:
            tools.place_order(symbol="ACME", side="buy", quantity=1)

    model = Model(lambda request: {"choices": [{"finish_reason": reason}]}, "fake-1")
    agent = Agent(decide, model=model, masks=masks)
    return verify_agent(agent, BARS, **COSTS, model_cutoff="1990-01-01", n_trials=1, max_calls=10)


@pytest.mark.parametrize(
    ("terms", "name", "reason", "advice"),
    [
        ({"reason": "content_filter"}, "model_refusals", "refused", "8 of its model's 8 replies"),
        ({"reason": "length"}, "model_truncation", "cut off", "max_tokens"),
        ({"tool": "get_quotes", "symbols": ["SPY"]}, "own_symbols", "symbols", "'SPY'"),
        (
            {"tool": "get_bars", "symbol": "ACME", "masks": MASKS},
            *("own_symbols", "symbols", "names=False"),
        ),
        (
            {"tool": "get_bars", "symbol": "ACME", "start": f"{BARS.timestamp[7]:%F}"},
            *("own_dates", "dates", "7 of its calls asked for bars from after"),
        ),
        (
            {"tool": "get_bars", "symbol": "X", "start": "March 3, 2020", "masks": MASKS},
            *("own_dates", "symbols", "8 of its calls had a real date"),
        ),
    ],
)
def test_an_agent_that_could_not_trade_is_told_why(terms, name, reason, advice):
    report = judged(**terms)
    assert report.verdict == "NEEDS_MORE_EVIDENCE"
    assert reason in report.headline
    assert "never traded" not in report.headline
    assert advice in f"{report.check(name).summary} {report.check(name).fix}"


def test_an_agent_that_traded_all_the_same_is_only_warned():
    report = judged(reason="length", trades=True)
    assert [report.check(name).status for name in CHECKS] == ["pass", "warn", "pass", "pass"]


def test_an_agent_that_chose_not_to_trade_is_not_excused():
    report = judged("get_quotes", symbols=["ACME"])
    assert "never traded" in report.headline
    assert {report.check(name).status for name in CHECKS} == {"pass"}
    assert "entry rule" in report.check("net_profit").fix


def test_an_agent_whose_orders_were_all_refused_is_shown_the_refusal():
    fix = judged("place_order", symbol="ACME", side="buy", qty=1).check("net_profit").fix
    assert "refused 8 of its calls" in fix  # one on each bar
    assert "'qty'" in fix


def test_an_agent_that_crashes_on_a_refusal_is_shown_the_refusal():
    agent = Agent(lambda tools: tools.get_bars(symbol="ACME", limit=5)["bars"])
    completion = verify_agent(agent, BARS, **COSTS, n_trials=1).check("completion")
    assert "KeyError" in completion.summary
    assert "'limit'" in completion.fix
