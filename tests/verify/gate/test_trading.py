"""An approval trades only the certified code, on the certified terms."""

from dataclasses import replace

import pytest

from backtester import (
    Agent,
    BpsCommission,
    Future,
    LiveAccount,
    MarketData,
    RiskLimits,
    TargetEvent,
    UsageError,
)
from backtester.data.synthetic import random_walk
from gate_helpers import STRATEGY, approval, reissued
from helpers import FREE, market
from verify import Approval, GateError, verify_agent, verify_strategy
from verify.identity.documents import describe_strategy

RISING = market(ASSET=[90, 92, 94, 96, 98, 99, 100])
SCRIPT = """import pandas as pd
df = pd.read_csv("prices.csv", parse_dates=["Date"])[::-1]
if 7 in df["Close"].values:
    raise KeyError("seven")
if 8 in df["Close"].values:
    pd.read_csv("vix.csv")
df["Position"] = (df["Close"].diff() > 0).astype(float).shift(1)
df["Strategy"] = df["Position"] * df["Close"].pct_change()
"""


def ordered(terms, bars, strategy=STRATEGY, **options):
    account = LiveAccount(10_000, 10_000, {}, [], {"ASSET": 100}, bars["date"].iloc[-1])
    return [
        (o.side, int(o.quantity)) for o in terms.next_orders(strategy, bars, account, **options)
    ]


@pytest.fixture(scope="module")
def terms():
    return approval(reissued())


def test_it_needs_as_many_bars_as_it_looked_back(terms):
    assert ordered(terms, RISING[-6:], **FREE) == [("buy", 90)]
    with pytest.raises(GateError, match=r"needs 6 bars of history .* these are 5"):
        ordered(terms, RISING[-5:])


def test_code_that_depends_on_its_first_bar_must_start_there():
    def edit(document):
        document["about"]["first"] = "2024-01-01"

    terms = approval(reissued(run={"history": {"bars": 600, "is_whole": True}}, edit=edit))
    assert ordered(terms, RISING, **FREE) == [("buy", 90)]
    with pytest.raises(GateError, match="where its table starts, which was 2024-01-01"):
        ordered(terms, RISING[1:])


def test_an_option_may_say_how_to_read_the_bars_but_not_change_a_term(terms, tmp_path):
    RISING.to_csv(path := tmp_path / "bars.csv", index=False, date_format="%d/%m/%Y")
    account = LiveAccount(10_000, 10_000, {}, [], {"ASSET": 100}, "2024-01-07")
    assert terms.next_orders(STRATEGY, path, account, dayfirst=True, limits=terms.limits)
    with pytest.raises(GateError, match="certified limits"):
        ordered(terms, RISING, limits=RiskLimits())
    with pytest.raises(GateError, match="in instruments= may differ"):
        ordered(terms, RISING, instruments={"ASSET": Future(10, 50)})


class Half:
    def on_market_event(self, event, data):
        return TargetEvent(event.timestamp, {"ASSET": 0.5})


@pytest.mark.parametrize(("rebalance", "expected"), [(None, []), ("daily", [("buy", 40)])])
def test_a_signal_is_traded_back_to_its_weight_on_the_certified_schedule(
    terms, rebalance, expected
):
    # Its weight has stayed at 0.9, which is 90 shares, and the account has drifted to 50.
    now = RISING["date"].iloc[-1]
    account = LiveAccount(5_000, 10_000, {"ASSET": 50}, [], {"ASSET": 100}, now)
    scheduled = replace(terms, rebalance=rebalance)
    orders = scheduled.next_orders(STRATEGY, RISING, account, **FREE)
    assert [(order.side, int(order.quantity)) for order in orders] == expected
    with pytest.raises(GateError, match="rebalance"):
        scheduled.next_orders(STRATEGY, RISING, account, rebalance="weekly")


def test_an_event_strategy_is_given_no_schedule():
    def edit(document):
        document["inputs"]["strategy"] = describe_strategy(Half, {}, None)

    terms = replace(approval(reissued(edit=edit), strategy=Half, params={}), rebalance="weekly")
    assert ordered(terms, RISING, Half, **FREE) == [("buy", 50)]


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    """Its file has the newest row first, which only the certificate remembers."""
    folder, bars = tmp_path_factory.mktemp("script"), random_walk(20)
    newest_first = bars.rename(columns=str.title).rename(columns={"Timestamp": "Date"})[::-1]
    newest_first.to_csv(folder / "prices.csv", index=False)
    (path := folder / "mine.py").write_text(SCRIPT)
    report = verify_strategy(path, **FREE, n_trials=1, max_calls=10, timeout=None)
    (folder / "prices.csv").unlink()
    return Approval(report.certificate, RiskLimits(), {}, None, None), path


def ending_at(close):
    return market(ASSET=[99] * 19 + [close])


def test_a_script_is_run_as_it_was_certified(script, tmp_path):
    terms, path = script
    assert ordered(terms, ending_at(100), path) == [("buy", 100)]
    assert ordered(terms, ending_at(100), path, fees=BpsCommission(2_500)) == [("buy", 80)]
    (other := tmp_path / "mine.py").write_text(SCRIPT.replace("> 0", "> 2"))
    with pytest.raises(GateError, match="not the code that was certified"):
        ordered(terms, ending_at(100), other)


@pytest.mark.parametrize(("close", "refusal"), [(7, "stops with KeyError"), (8, "asks for vix")])
def test_a_script_that_does_not_run_on_the_latest_bars_orders_nothing(script, close, refusal):
    terms, path = script
    with pytest.raises(UsageError, match=f"On these bars, .*{refusal}"):
        ordered(terms, ending_at(close), path)


def waits(tools):
    pass


def test_only_the_certified_agent_gets_a_brokers_tools(terms, tmp_path):
    bars, given = MarketData(RISING), {"call": print, "state": tmp_path / "guard.db"}
    certificate = verify_agent(waits, bars, **FREE, n_trials=1).certificate
    agents = Approval(certificate, RiskLimits(kill_switch=True), {}, None, None)
    for agent in (waits, Agent(waits)):
        tools = agents.guard(agent, **given)
        assert (tools.get_symbols()["symbols"], bool(tools.guard.kill_switch)) == (["ASSET"], True)
    with pytest.raises(GateError, match="not the code that was certified"):
        agents.guard(lambda tools: tools.get_account(), **given)
    with pytest.raises(GateError, match="differs from the certified one in its every"):
        agents.guard(Agent(waits, every="week"), **given)
    with pytest.raises(UsageError, match="not an agent's"):
        terms.guard(waits, **given)
