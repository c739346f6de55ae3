import contextlib
import enum
import shutil
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from backtester import (
    CancelEvent,
    LiveAccount,
    OpenOrder,
    OrderEvent,
    RiskLimitError,
    RiskLimits,
    Shorting,
    TargetEvent,
    UsageError,
)
from guard_helpers import NOON, Broker, decision, execute
from helpers import FIXTURES, buy, day, engine, market, sell


@pytest.fixture
def broker(tmp_path):
    return Broker(tmp_path / "guard.db")


def timing_out(order):
    raise TimeoutError


def test_only_orders_within_the_limits_reach_the_broker(broker):
    guard = broker.guard(max_position_value=5000)
    with pytest.raises(RiskLimitError) as denial:
        guard(buy(51)(day(1)))
    assert (denial.value.value, denial.value.limit) == (5100, 5000)
    guard(buy(50)(day(1)))
    assert broker.sent == [buy(50)(day(1))]


def test_a_caller_may_supply_the_send(broker):
    guard = broker.guard(max_orders_per_day=2)
    assert guard.place(buy(1)(day(1)), send=str) == "buy 1 AAA"
    entered = []
    for _ in range(2):
        with contextlib.suppress(RiskLimitError), guard.sending(buy(1)(day(1))):
            entered.append(True)
    assert (entered, broker.sent) == ([True], [])


def test_the_days_count_survives_a_restart_and_ends_at_the_markets_midnight(broker):
    def restarted():
        return broker.guard({"timezone": "America/New_York"}, max_orders_per_day=1)

    assert decision(restarted(), buy(1)) == "sent"
    broker.wait(hours=16)  # 23:00 in New York
    assert decision(restarted(), buy(1)) == "max_orders_per_day"
    broker.wait(hours=1)
    assert decision(restarted(), buy(1)) == "sent"
    broker.wait(hours=-1)  # a clock that steps back gives no new day
    assert decision(restarted(), buy(1)) == "max_orders_per_day"


def test_only_a_reset_clears_a_trip(broker):
    guard = broker.guard(max_daily_loss=0.03)
    broker.fields |= {"positions": {"AAA": 10}}
    guard.observe()
    broker.fields |= {"equity": 9700}
    assert guard.observe().kill_switch is None
    broker.fields |= {"equity": 9699}
    assert decision(guard, buy(1)) == "kill_switch"
    broker.fields |= {"equity": 12_000}
    broker.wait(days=3)
    looser = broker.guard()
    assert "9,699 from 10,000" in looser.kill_switch
    orders = buy(1), sell(10), sell(1)
    assert [decision(looser, order) for order in orders] == ["kill_switch", "sent", "shorting"]
    guard.reset()
    assert decision(looser, buy(1)) == "sent"


def test_a_reset_forgives_only_the_loss_that_is_past_its_limit(broker):
    guard = broker.guard(max_daily_loss=0.05, max_drawdown=0.1)
    guard.observe()
    broker.fields |= {"equity": 9200}
    assert "max_daily_loss" in guard.observe().kill_switch
    guard.reset()
    assert guard.observe().kill_switch is None
    broker.fields |= {"equity": 8999}  # 2.2% below the reset, 10.01% below the peak
    assert "max_drawdown" in guard.observe().kill_switch


def test_a_kill_by_hand_needs_no_account_and_cancels_still_pass(broker):
    broker.guard({"account": lambda: 1 / 0}).kill("the feed looks wrong")
    guard = broker.guard()
    assert (guard.kill_switch, decision(guard, buy(1))) == ("the feed looks wrong", "kill_switch")
    assert decision(guard, CancelEvent) == "sent"


@pytest.mark.parametrize("shorting", [None, Shorting(0, 1)])
def test_a_sale_whose_legs_would_buy_again_does_not_pass_a_kill(broker, shorting):
    broker.fields |= {"positions": {"AAA": 10}}
    guard = broker.guard({"shorting": shorting})
    guard.kill()
    assert decision(guard, sell(10, stop_loss=105)) == "kill_switch"
    assert decision(guard, sell(10)) == "sent"


def test_limits_that_start_killed_hold_on_an_older_state(broker):
    broker.guard().observe()
    guard = broker.guard(kill_switch=True)
    assert decision(guard, buy(1)) == "kill_switch"
    with pytest.raises(UsageError, match="kill_switch=True"):
        guard.reset()


@pytest.mark.parametrize(
    "shown",
    [
        {},
        {"open_orders": [OpenOrder("AAA", "buy", 30)]},
        {"open_orders": [OpenOrder("AAA", "buy", 30, filled=10)], "positions": {"AAA": 10}},
        {"positions": {"AAA": 30}},
    ],
    ids=["unseen", "open", "partly filled", "filled"],
)
@pytest.mark.parametrize("limit", ["max_position_value", "max_order_value"])
def test_a_sent_order_counts_exactly_once(broker, shown, limit):
    assert decision(broker.guard(**{limit: 5000}), buy(30)) == "sent"
    broker.fields |= shown
    guard = broker.guard(**{limit: 5000})
    assert [decision(guard, buy(21)), decision(guard, buy(20))] == [limit, "sent"]


def test_an_order_that_never_shows_lapses(broker):
    guard = broker.guard(max_position_value=5000)
    decision(guard, buy(50))
    broker.wait(seconds=59)
    assert guard.observe().open_orders == [OpenOrder("AAA", "buy", 50)]
    broker.wait(seconds=1)
    assert decision(guard, buy(50)) == "sent"


def test_a_send_that_raised_may_have_arrived_or_not(broker):
    broker.fields |= {"positions": {"AAA": 50}}
    guard = broker.guard(max_gross_exposure=0.6)
    for order in (buy(10, "BBB"), sell(50)):
        with pytest.raises(TimeoutError):
            guard.place(order(day(1)), timing_out)
    # The buy takes up room, the sale frees none, and a second sale might go short.
    assert decision(guard, buy(1, "BBB")) == "max_gross_exposure"
    assert decision(guard, sell(50)) == "shorting"
    broker.wait(minutes=1)
    assert decision(guard, sell(50)) == "sent"


def test_short_sales_need_shorting_and_keep_its_gross_limit(broker):
    assert decision(broker.guard(), sell(1)) == "shorting"
    guard = broker.guard({"shorting": Shorting(100, 0.5)})
    assert [decision(guard, sell(51)), decision(guard, sell(50))] == ["gross_limit", "sent"]


def test_threads_cannot_each_take_the_same_room(broker):
    start = threading.Barrier(8)
    shared = broker.guard(max_position_value=5000)

    def race(number):
        start.wait()
        return decision(shared if number % 2 else broker.guard(max_position_value=5000), buy(20))

    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(race, range(8))) == {"sent": 2, "max_position_value": 6}


TRADER = """
import sys
from backtester import LiveGuard, OrderEvent, RiskLimitError, RiskLimits

def place_order(order):
    print("sent", flush=True)
    input()  # the broker never answers

now = "2024-01-02 12:00Z"
account = dict(cash=1e4, equity=1e4, positions={}, open_orders=[], prices={"AAA": 100}, as_of=now)
limits = RiskLimits(max_position_value=5000)
guard = LiveGuard(
    place_order, limits, account=lambda: account, state=sys.argv[1], clock=lambda: now
)
print("ready", flush=True)
input()
try:
    guard.place(OrderEvent(now, "AAA", "buy", 30))
except RiskLimitError as error:
    guard.kill("the other one was first")
    print(error.rule, flush=True)
    input()
"""


def test_two_processes_share_the_room_and_a_hard_kill_loses_nothing(broker):
    command = [sys.executable, "-c", TRADER, broker.path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with contextlib.ExitStack() as stack:
        traders = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        for trader in traders:
            stack.callback(trader.kill)
            assert trader.stdout.readline() == "ready\n"
        for trader in traders:
            print(file=trader.stdin, flush=True)
        said = {trader.stdout.readline().strip() for trader in traders}
    assert said == {"sent", "max_position_value"}
    guard = broker.guard(max_position_value=5000, max_orders_per_day=2)
    assert guard.kill_switch == "the other one was first"
    guard.reset()
    broker.wait(minutes=9)
    decisions = [decision(guard, buy(size)) for size in (21, 10, 1)]
    assert decisions == ["max_position_value", "sent", "max_orders_per_day"]


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "overwritten": lambda path: path.write_text("{}"),
    "one byte": lambda path: path.write_text("\n"),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:3000]),
    "edited": lambda path: execute(path, "UPDATE guard SET state = replace(state, 'hand', '')"),
    "no row": lambda path: execute(path, "DELETE FROM guard"),
    "no table": lambda path: execute(path, "DROP TABLE guard"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_lost_state_denies_until_a_reset(broker, damage):
    broker.guard().kill()
    DAMAGE[damage](broker.path)
    assert [decision(broker.guard(), buy(1)) for _ in range(2)] == ["state", "state"]
    broker.guard().reset()
    assert decision(broker.guard(), buy(1)) == "sent"


def test_a_running_guard_notices_its_folder_being_emptied(broker):
    guard = broker.guard()
    guard.kill()
    for file in broker.path.parent.iterdir():
        file.unlink()
    assert decision(guard, buy(1)) == "state"


@pytest.mark.parametrize("kind", ["newer", "foreign"])
def test_a_file_that_is_not_ours_to_read_denies_and_is_left_alone(broker, kind):
    if kind == "newer":
        broker.guard().observe()
        execute(broker.path, "PRAGMA user_version = 3")
    else:
        broker.path.write_text("date,close\n2024-01-02,100\n")
    before = broker.path.read_bytes()
    assert decision(broker.guard(), buy(1)) == "state"
    with pytest.raises(RiskLimitError, match="version 3" if kind == "newer" else "new file"):
        broker.guard().reset()
    assert broker.path.read_bytes() == before


def test_a_state_that_cannot_be_written_denies(broker):
    for path in (broker.path / "missing" / "guard.db", broker.path.parent):
        assert decision(broker.guard({"state": path}), buy(1)) == "state"


def test_a_state_of_version_1_opens(broker):
    # At noon it saw 10,000, sent a buy of 30 AAA that never showed, and was killed by hand.
    shutil.copy(FIXTURES / "formats" / "guard-state-1.db", broker.path)
    guard = broker.guard(max_orders_per_day=1, max_drawdown=0.1)
    assert guard.kill_switch == "this is a sample"
    assert guard.observe().open_orders == [OpenOrder("AAA", "buy", 30, limit=99)]
    guard.reset()
    assert decision(guard, buy(1)) == "max_orders_per_day"
    broker.fields |= {"equity": 8999}
    assert "from 10,000 at the peak" in guard.observe().kill_switch


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"cash": None, "open_orders": None}, "lacks cash, open_orders"),
        ({"equity": float("nan")}, "equity must be a finite number"),
        ({"equity": 0}, "equity must be above zero"),
        ({"prices": {"AAA": float("nan")}}, "price of AAA must be a finite"),
        ({"prices": {"AAA": 0}}, "price of AAA must be above zero"),
        ({"positions": {"CCC": 1}}, "prices has no CCC"),
        ({"positions": {"AAA": "ten"}}, "position in AAA must be a number"),
        ({"open_orders": [{"symbol": "AAA", "qty": 1}]}, "lacks side"),
        ({"open_orders": [{"symbol": "AAA", "side": "sell", "qty": 1, "type": "stop"}]}, "its lim"),
        ({"as_of": None}, "lacks as_of"),
        ({"as_of": {"BBB": NOON}}, "lacks as_of for AAA"),
        ({"as_of": pd.NaT}, "as_of must be a date"),
        ({"as_of": datetime(2024, 1, 2, 12)}, "time zone"),
        ({"as_of": NOON + timedelta(hours=1)}, "Check both clocks"),
        ({"as_of": NOON - timedelta(seconds=301)}, "stale: it is 0:05:01 old"),
    ],
)
def test_an_account_that_cannot_be_trusted_denies_and_says_why(broker, fields, message):
    broker.fields |= fields
    with pytest.raises(RiskLimitError, match=message):
        broker.guard().place(buy(1)(day(1)))
    assert broker.sent == []


def test_an_account_that_raises_denies(broker):
    assert decision(broker.guard({"account": lambda: 1 / 0}), buy(1)) == "account"


def test_a_stale_holding_blocks_new_risk_but_no_exit(broker):
    as_of = {"AAA": NOON - timedelta(minutes=5), "BBB": NOON - timedelta(days=1)}
    broker.fields |= {"positions": {"AAA": 5, "BBB": 5}, "as_of": as_of}
    decisions = [decision(broker.guard(), order) for order in (buy(1), sell(5, "BBB"), sell(5))]
    assert decisions == ["max_price_age", "sent", "sent"]


SdkSide = enum.Enum("SdkSide", ["BUY", "SELL"])
ACCOUNTS = {
    "dataclass": LiveAccount(
        8000, 10_000, {"AAA": 20}, [OpenOrder("AAA", "buy", 10, limit=100)], {"AAA": 100}, NOON
    ),
    "sdk objects": SimpleNamespace(
        cash="8000.00",
        equity="10000.00",
        positions=[SimpleNamespace(symbol="AAA", qty="20", side="long")],
        open_orders=[
            SimpleNamespace(symbol="AAA", side=SdkSide.BUY, qty="15", filled_qty="5"),
            SimpleNamespace(symbol="AAA", side=SdkSide.SELL, qty="20", limit_price="120"),
        ],
        prices={"AAA": Decimal(100), "IDLE": float("nan")},
        as_of="2024-01-02T07:00:00-05:00",
    ),
    "pandas": {
        "cash": 8000.0,
        "equity": np.float64(10_000),
        "positions": pd.Series({"AAA": 20.0, "GONE": 0.0}),
        "open_orders": pd.DataFrame([["AAA", "BUY", 10, np.nan]]).set_axis(
            ["symbol", "side", "quantity", "limit"], axis=1
        ),
        "prices": pd.Series({"AAA": 100.0}),
        "as_of": NOON.timestamp(),
    },
}


@pytest.mark.parametrize("form", ACCOUNTS)
def test_accounts_read_alike_however_they_are_written(broker, form):
    guard = broker.guard({"account": lambda: ACCOUNTS[form]}, max_position_weight=0.5)
    # 20 held and 10 on order leave room for 20.
    assert [decision(guard, buy(21)), decision(guard, buy(20))] == ["max_position_weight", "sent"]


@pytest.mark.parametrize(
    "option",
    [{"account": {}}, {"state": None}, {"max_price_age": "soon"}, {"timezone": "Mars/Base"}],
    ids=lambda option: next(iter(option)),
)
def test_a_bad_argument_is_named(broker, option):
    with pytest.raises(UsageError, match=next(iter(option))):
        broker.guard(option)


def test_what_cannot_be_guarded_is_refused(broker):
    async def later(order):
        pass

    with pytest.raises(UsageError, match="next_orders"):
        broker.guard().place(TargetEvent(day(1), {"AAA": 1}))
    with pytest.raises(UsageError, match="sending"):
        broker.guard().place(buy(1)(day(1)), later)


class Both:
    """Gives each random order to a guard that sees the engine's account, then to the engine."""

    def __init__(self, broker, guard, rng, can_short):
        self.broker, self.guard, self.rng, self.can_short = broker, guard, rng, can_short
        self.decisions = []

    def on_market_event(self, event, data):
        account, rng = data.account, self.rng
        prices = {symbol: data.array(symbol, 1)[0] for symbol in event.symbols}
        names = "cash", "equity", "positions", "open_orders"
        self.broker.fields = {name: getattr(account, name) for name in names} | {"prices": prices}
        self.broker.now = event.timestamp
        self.guard.observe()
        unsold = Counter(account.positions)
        unsold.subtract(o.symbol for o in account.open_orders for _ in range(int(o.quantity)))
        for _ in range(rng.integers(6)):
            symbol, side = rng.choice(event.symbols), rng.choice(["buy", "sell"])
            size = int(rng.integers(1, 22))
            if side == "sell" and not self.can_short:
                # The engine refuses an oversale at the fill, the guard at once.
                if (size := min(size, unsold[symbol])) <= 0:
                    continue
                unsold[symbol] -= size
            kind = rng.choice(["", "", "limit", "stop"])
            terms = {kind: round(prices[symbol] * rng.uniform(0.97, 1.03), 2)} if kind else {}
            order = OrderEvent(event.timestamp, symbol, side, size, time_in_force="day", **terms)
            self.decisions.append(decision(self.guard, lambda _, order=order: order))
            yield order


def test_engine_and_guard_decide_alike(tmp_path, monkeypatch):
    from backtester.execution.order_entry import OrderEntry

    submit, decided, seen = OrderEntry.submit, [], Counter()

    def recording(order_entry, event):
        breaches = order_entry._run.risk.breaches
        before = len(breaches)
        submit(order_entry, event)
        decided.append(breaches[-1].rule if len(breaches) > before else "sent")

    monkeypatch.setattr(OrderEntry, "submit", recording)
    for seed in range(8):
        rng, decided[:] = np.random.default_rng(seed), []
        walks = (100 * np.exp(rng.normal(0, 0.03, (4, 30)).cumsum(axis=1))).round(2).tolist()
        limits = {
            "max_order_value": 1900,
            "max_gross_exposure": 0.45,
            "max_orders_per_day": 3,
            "allowed_symbols": ["A", "B", "C"],
            **({"max_position_value": 2000} if seed % 2 else {"max_position_weight": 0.2}),
            **({"max_daily_loss": 0.012} if seed % 2 else {"max_drawdown": 0.025}),
        }
        shorting = {"shorting": Shorting(0, 2) if seed < 5 else None}
        broker = Broker(tmp_path / f"{seed}.db")
        both = Both(broker, broker.guard(shorting, **limits), rng, seed < 5)
        bars = market(**dict(zip("ABCD", walks, strict=True)))
        result = engine(
            bars, both, limits=RiskLimits(**limits), on_reject="record", **shorting
        ).run()
        assert both.decisions == decided
        seen.update(decided)
        seen.update(b.rule for b in result.breaches if "tripped" in b.reason)
    assert min(seen["sent"], seen.total() - seen["sent"]) > 150
    assert seen.keys() == {"sent", *RiskLimits.__annotations__} - {"liquidate"}


def test_a_position_on_the_sell_side_is_short_so_selling_more_is_no_exit(broker):
    broker.fields["positions"] = [{"symbol": "AAA", "qty": 50, "side": "SELL"}]
    guard = broker.guard({"shorting": Shorting(0, 1)}, max_position_weight=0.5)
    assert decision(guard, sell(10)) == "max_position_weight"


def test_a_stop_that_becomes_a_market_order_frees_no_room(broker):
    stop = {"symbol": "AAA", "side": "sell", "qty": 50, "type": "market", "stop_price": 90}
    broker.fields |= {"positions": {"AAA": 50}, "open_orders": [stop]}
    assert decision(broker.guard(max_position_weight=0.5), buy(10)) == "max_position_weight"


def test_a_denial_rounds_its_amounts_away_from_the_limit(broker):
    broker.fields["prices"] = {"AAA": "100.000000000001"}
    with pytest.raises(RiskLimitError, match=r"come to 5,000\.01 in AAA, but at most 5,000 is"):
        broker.guard(max_position_weight=0.5).place(buy(50)(day(1)))


@pytest.mark.parametrize(
    ("held", "far_off"), [(60, buy(1, limit=1)), (-60, sell(1, stop=1))], ids=["long", "short"]
)
def test_a_far_off_order_does_not_hide_a_holding(broker, held, far_off):
    broker.fields["positions"] = {"AAA": held}
    guard = broker.guard({"shorting": Shorting(0, 2)}, max_gross_exposure=1)
    # 61 AAA at 100 leave room for 39 BBB.
    decisions = [decision(guard, order) for order in (far_off, buy(40, "BBB"), buy(39, "BBB"))]
    assert decisions == ["sent", "max_gross_exposure", "sent"]


@pytest.mark.parametrize("step", [1, -1], ids=["stop first", "stop last"])
@pytest.mark.parametrize(("size", "second"), [(20, "sent"), (21, "max_position_value")])
def test_a_stop_above_the_market_prices_the_position_whichever_came_first(
    broker, step, size, second
):
    # When the stop fills, 40 shares at 125 reach the limit.
    guard, orders = broker.guard(max_position_value=5000), [buy(20, stop=125), buy(size)]
    assert [decision(guard, order) for order in orders[::step]] == ["sent", second]


@pytest.mark.parametrize(
    ("terms", "second"),
    [
        ({"limit": 100}, "shorting"),
        ({"stop": 100}, "shorting"),
        ({"stop": 101, "limit": 99}, "shorting"),
        ({"limit": 101}, "sent"),
        ({"stop": 99}, "sent"),
    ],
    ids=str,
)
def test_shares_offered_at_a_price_that_fills_now_are_not_sold_again(broker, terms, second):
    broker.fields["positions"] = {"AAA": 50}
    guard = broker.guard()
    assert [decision(guard, sell(50, **terms)), decision(guard, sell(50))] == ["sent", second]


def test_a_second_cover_does_not_pass_the_kill_switch_as_an_exit(broker):
    broker.fields["positions"] = {"AAA": -50}
    guard = broker.guard({"shorting": Shorting(0, 2)}, kill_switch=True)
    decisions = [decision(guard, order) for order in (buy(50, limit=101), buy(50))]
    assert decisions == ["sent", "kill_switch"]


@pytest.mark.parametrize("is_shown", [False, True])
def test_a_cancelled_order_neither_covers_a_sale_nor_frees_room(broker, is_shown):
    broker.fields["positions"] = {"AAA": 50}
    guard = broker.guard(max_gross_exposure=0.6)
    assert [decision(guard, order) for order in (buy(10, "BBB"), sell(50))] == ["sent"] * 2
    if is_shown:
        broker.fields["open_orders"] = [OpenOrder("BBB", "buy", 10), OpenOrder("AAA", "sell", 50)]
    guard.place(CancelEvent(day(1)))
    broker.fields["open_orders"] = []
    assert decision(guard, sell(10, "BBB")) == "shorting"
    assert decision(guard, buy(11, "BBB")) == "max_gross_exposure"
    assert decision(guard, buy(10, "BBB")) == ("sent" if is_shown else "max_gross_exposure")


def test_a_cancel_passes_when_nothing_can_be_read(broker):
    decision(broker.guard(), buy(1))
    assert decision(broker.guard({"account": lambda: 1 / 0}), CancelEvent) == "sent"
    broker.path.unlink()
    assert decision(broker.guard(), CancelEvent) == "sent"


def test_a_holding_counts_once_toward_gross_exposure(broker):
    broker.fields["positions"] = {"AAA": 30}
    assert decision(broker.guard(max_gross_exposure=0.5), buy(20)) == "sent"


def test_an_order_that_does_not_show_yet_counts_at_the_latest_price_known(broker):
    guard = broker.guard(max_gross_exposure=0.5)
    for price in (50, 100):
        broker.fields["prices"] = {"AAA": 100, "BBB": price}
        assert decision(guard, buy(10, "BBB")) == "sent"
    broker.fields["prices"] = {"AAA": 100}  # 20 BBB at 100 leave room for 30
    assert decision(guard, buy(31)) == "max_gross_exposure"
    broker.fields["prices"] = {"AAA": 100, "BBB": 50}
    assert decision(guard, buy(40)) == "sent"


@pytest.mark.parametrize(
    ("bought", "tripped", "second"),
    [({}, False, "sent"), ({"limit": 90}, False, "shorting"), ({}, True, "kill_switch")],
)
def test_only_a_buy_that_is_sure_to_fill_covers_a_sale(broker, bought, tripped, second):
    broker.fields["open_orders"] = [OpenOrder("AAA", "buy", 1, **bought)]
    assert decision(broker.guard(kill_switch=tripped), sell(1)) == second


@pytest.mark.parametrize(("at_close", "second"), [(True, "sent"), (False, "max_gross_exposure")])
def test_a_sale_at_the_close_frees_room_only_for_a_buy_at_the_close(broker, at_close, second):
    guard, broker.fields["positions"] = broker.guard(max_gross_exposure=0.5), {"AAA": 50}
    assert decision(guard, sell(50, at_close=True)) == "sent"
    assert decision(guard, buy(50, "BBB", at_close=at_close)) == second


def test_a_trailing_exit_needs_no_price(broker):
    broker.fields |= {"positions": {"AAA": 5}, "prices": {}}
    assert decision(broker.guard(kill_switch=True), sell(5, trail="5%")) == "sent"


@pytest.mark.parametrize(
    "fields", [{"equity": "?"}, {"open_orders": "?"}, {"positions": {"AAA": "?"}}, {"positions": 7}]
)
def test_an_account_that_is_read_only_in_part_is_not_handed_on(broker, fields):
    guard = broker.guard(max_drawdown=0.1)
    guard.observe()
    broker.fields |= fields
    with pytest.raises(RiskLimitError, match="account cannot be read"):
        guard.observe()
    assert guard.kill_switch is None


@pytest.mark.parametrize(
    ("fields", "options", "rule"),
    [
        ({"equity": "?"}, {}, "account"),
        ({}, {"clock": lambda: 1 / 0}, "clock"),
        ({"positions": {"AAA": 1}, "as_of": NOON - timedelta(days=1)}, {}, "max_price_age"),
    ],
)
def test_a_reset_needs_an_equity_that_can_be_trusted(broker, fields, options, rule):
    broker.guard().kill()
    broker.path.write_text("damaged")
    broker.fields |= fields
    with pytest.raises(RiskLimitError) as denial:
        broker.guard(options).reset()
    assert (denial.value.rule, broker.path.read_text()) == (rule, "damaged")


def test_a_reset_fails_if_the_account_fails_while_it_is_made(broker):
    accounts = [broker.account() | {"equity": "?"}, broker.account()]
    guard = broker.guard({"account": accounts.pop})
    guard.kill()
    with pytest.raises(RiskLimitError, match="equity"):
        guard.reset()
    assert guard.kill_switch


def test_an_exit_is_sent_again_after_a_kill_and_an_entry_is_not(broker):
    guard, broker.fields["positions"] = broker.guard(), {"AAA": 10}
    sale, purchase = (guard.admit(order(day(1))) for order in (sell(10), buy(1, "BBB")))
    guard.kill()
    broker.wait(minutes=9)
    assert guard.readmit(sale)
    with pytest.raises(RiskLimitError, match="kill switch"):
        guard.readmit(purchase)
    assert guard.latest.risk.orders_today == 2
    broker.wait(minutes=9)  # the sale counts for ten minutes from when it was last sent
    assert (guard.readmit(sale), guard.readmit(purchase)) == (True, False)
