import asyncio
import json
import random
import threading
import uuid
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pandas as pd
import pytest

from backtester import (
    Agent,
    AgentError,
    Cassette,
    CassetteError,
    Masks,
    Model,
    ModelError,
    RiskLimits,
    UsageError,
)
from backtester.agents.session import ExternalAgent
from backtester.data.synthetic import bars_of, planted_trend, random_walk
from helpers import COSTS, FIXTURES, engine
from sandbox_helpers import MockBroker, holding, waves
from verify import (
    GateError,
    compare_masks,
    keep_journal,
    recheck,
    require_pass,
    verify_agent,
    verify_strategy,
)

TERMS = {**COSTS, "n_trials": 1, "max_calls": 10}
LIMITS = RiskLimits(max_gross_exposure=1, max_drawdown=0.3, max_orders_per_day=5)
TRENDING = planted_trend(420, seed=3, edge=0.0025, memory=4).assign(symbol="ACME")
NOISE = random_walk(240, seed=2).assign(symbol="ACME")
SHORT = NOISE[:30]
SECRET = "a seed that only its owner knows"


def trader(tools):
    """Shows the model the latest bars, and holds the symbol while it says yes."""
    (symbol,) = tools.get_symbols()["symbols"]
    bars = tools.get_bars(symbol=symbol, count=5)["bars"]
    shown = {"symbol": symbol, "day": bars[-1]["time"], "closes": [b["close"] for b in bars]}
    wanted = tools.ask([{"role": "user", "content": json.dumps(shown)}])["content"] == "yes"
    held = tools.get_positions()["positions"]
    if wanted and not held:
        tools.place_order(
            symbol=symbol, side="buy", notional=round(0.9 * tools.get_account()["cash"])
        )
    elif held and not wanted:
        tools.place_order(symbol=symbol, side="sell", quantity=held[0]["quantity"])


def follows_trend(request):
    closes = json.loads(request["messages"][0]["content"])["closes"]
    return {"content": "yes" if closes[-1] > closes[0] else "no"}


def remembering(bars):
    opens = bars.set_index(bars["timestamp"].dt.strftime("%Y-%m-%d"))["open"]
    rises = (opens.shift(-2) > opens.shift(-1)).to_dict()

    def model(request):
        shown = json.loads(request["messages"][0]["content"])
        if shown["symbol"] == "ACME" and shown["day"] in rises:
            return {"content": "yes" if rises[shown["day"]] else "no"}
        return follows_trend(request)

    return model


def agent(call=follows_trend, **terms):
    return Agent(trader, **{"model": Model(call, "fake-1", {"temperature": 0}), **terms})


def unreachable(request):
    raise ConnectionError("down")


def test_a_sensible_agent_earns_a_certificate_and_the_gate_knows_it(tmp_path):
    masked = agent(masks=Masks(SECRET, rescale=True), prompt="Be careful.")
    report = verify_agent(masked, TRENDING, model_cutoff="2015-03-31", limits=LIMITS, **TERMS)
    assert report.verdict.passed
    assert report.result.equity.index[0].strftime("%F") == "2015-04-01"
    approval, broker = require_pass(report.certificate, masked), MockBroker()
    assert approval.limits == LIMITS
    live = approval.guard(masked, broker, state=tmp_path / "guard.db")
    live.take_turn()
    assert broker.orders == [{"symbol": "ACME", "side": "buy", "notional": 90_000}]
    inputs = report.certificate.to_dict()["inputs"]
    assert inputs["agent"]["masks"] == masked.masks.disclosure()
    assert SECRET not in json.dumps(inputs) + report.cassette.to_text()
    for change, named in (
        ({"prompt": "Be bold."}, r"in its prompt\. "),
        ({"model": Model(follows_trend, "fake-2", {"temperature": 0})}, "'fake-2', not 'fake-1'"),
        ({"model": Model(follows_trend, "fake-1", {"temperature": 1})}, "in its sampling"),
        ({"profile": "alpaca"}, "'alpaca', not 'probation'. and its tools"),
        ({"decide": lambda tools: trader(tools)}, "not the code"),
    ):
        with pytest.raises(GateError, match=named):
            require_pass(report.certificate, replace(masked, **change))
        with pytest.raises(GateError):
            approval.guard(replace(masked, **change), broker, state=tmp_path / "guard.db")


def test_a_runaway_agent_is_stopped_by_the_limits_and_refused_by_the_gate():
    def runaway(tools):
        while True:
            tools.place_order(symbol="ACME", side="buy", notional=30_000)

    wild = Agent(runaway, max_tool_calls=8)
    report = verify_agent(wild, SHORT, limits=LIMITS, **TERMS)
    assert len(report.result.trades) == 3
    assert report.check("turns").evidence["cut_short"] == 30
    with pytest.raises(GateError, match="Breaches of its risk limits") as refusal:
        require_pass(report.certificate, wild)
    assert "Use model_cutoff=" in str(refusal.value)  # an agent has no walk-forward


def test_an_agent_that_has_memorised_the_history_shines_unmasked_collapses_masked_and_is_flagged():
    masks = Masks(SECRET)
    comparison = compare_masks(agent(remembering(NOISE), masks=masks), NOISE, **COSTS)
    assert comparison.unmasked.metrics.sharpe > 5 > 1.5 > comparison.masked.metrics.sharpe
    assert comparison.flagged
    assert not any(real in f"{comparison}{comparison.to_dict()}" for real in ("ACME", "2015"))
    assert not compare_masks(agent(masks=masks), NOISE[:80], **COSTS).flagged

    cutoff = NOISE["timestamp"][139]
    report = verify_agent(agent(remembering(NOISE[:141])), NOISE, model_cutoff=cutoff, **TERMS)
    assert (report.check("memorisation").status, report.verdict.passed) == ("fail", False)


@pytest.mark.parametrize("cutoff", [None, "2030-01-01"])
def test_dates_that_the_model_may_know_cannot_show_causality(cutoff):
    report = verify_agent(agent(), SHORT, model_cutoff=cutoff, **TERMS)
    assert (report.check("determinism").status, report.check("causality").status) == (
        "pass",
        "skip",
    )
    assert report.certificate.to_dict()["run"]["out_of_sample"] == []


def test_a_peek_that_only_reaches_the_prompt_is_found():
    def peeker(tools):
        closes = tools._connection._session._run.data.by_symbol["ACME"].values["close"]
        tools.ask([{"role": "user", "content": json.dumps({"closes": closes[-2:].tolist()})}])

    report = verify_agent(
        replace(agent(), decide=peeker), SHORT, model_cutoff="2014-01-01", **TERMS
    )
    assert report.check("causality").status == "fail"


def test_a_file_read_or_a_crash_is_held_against_the_agent(tmp_path):
    (tmp_path / "tomorrow.csv").write_text("1")

    def reader(tools):
        (tmp_path / "tomorrow.csv").read_text()

    report = verify_agent(reader, SHORT, **TERMS)
    assert report.check("outside_data").status == "fail"
    assert "the broker's tools" in report.check("outside_data").fix
    with pytest.raises(GateError, match=r"by outside_data, causality.*It reads .*tomorrow\.csv"):
        require_pass(report.certificate, reader)
    crashed = verify_agent(lambda tools: 1 / (tools.turn - 3), SHORT, **TERMS)
    assert "ZeroDivisionError" in crashed.check("completion").summary
    with pytest.raises(UsageError, match="verify_agent"):
        verify_strategy(Agent(reader), SHORT, **TERMS)


def test_an_agent_that_rolls_its_own_dice_does_not_replay():
    def gambler(tools):
        tools.get_bars(symbol="ACME", count=random.SystemRandom().randint(1, 5000))

    assert verify_agent(gambler, SHORT, **TERMS).check("determinism").status == "fail"


def test_an_agent_that_cannot_be_copied_or_watched_is_replayed_by_its_calls():
    class Locked:
        lock = threading.Lock()

        def __call__(self, tools):
            with self.lock:
                tools.place_order(symbol="ACME", side="buy", quantity=1)

    class Elsewhere(ExternalAgent, Locked):
        name = "another process"

    for decide, causality, watch in ((Locked(), "warn", "pass"), (Elsewhere(), "skip", "skip")):
        report = verify_agent(decide, SHORT, **TERMS)
        assert (report.check("determinism").status, len(report.result.trades)) == ("pass", 29)
        assert report.check("causality").status == causality
        assert report.check("outside_data").status == watch


def test_a_replay_needs_no_model_and_gives_the_same_id(tmp_path):
    recorded = agent(cassette=tmp_path / "run.jsonl", masks=Masks(SECRET))
    terms = {**TERMS, "model_cutoff": "2015-01-20"}
    with keep_journal(tmp_path / "trials.db"):
        first = verify_agent(recorded, SHORT, **terms)
        again = verify_agent(replace(recorded, model=None), SHORT, **terms)
        other = verify_agent(agent(lambda request: {"content": "yes"}), SHORT, **terms)
    assert again.certificate.id == first.certificate.id
    assert other.check("trial_count").evidence["n_trials"] == 2
    first.save(tmp_path / "kept")
    assert recheck(tmp_path / "kept", agent(unreachable, masks=Masks(SECRET)))
    moved = SHORT.assign(high=SHORT["high"] + 1)
    (difference,) = recheck(first.certificate, recorded, moved).differences
    assert "get_bars gives another result" in difference


def test_a_mismatch_shows_a_diff(tmp_path):
    def asking(words):
        def decide(tools):
            try:
                tools.ask([{"role": "user", "content": f"Hello.\n{words}\nBye."}])
            except Exception:
                return

        return Agent(decide, model=Model(lambda request: {}, "m"), cassette=tmp_path / "run.jsonl")

    engine(SHORT, asking("Buy low.")).run()
    before = (tmp_path / "run.jsonl").read_bytes()
    with pytest.raises(CassetteError, match=r"Turn 1 departs(.|\n)*\n-Buy low.\n\+Buy high."):
        engine(SHORT, asking("Buy high.")).run()
    with pytest.raises(CassetteError, match="leaves out a recorded call"):
        engine(SHORT, replace(asking(""), decide=lambda tools: None)).run()
    with pytest.raises(CassetteError, match=r'other terms(.|\n)*\+ "every": "week"'):
        engine(SHORT, replace(asking("Buy low."), every="week")).run()
    assert (tmp_path / "run.jsonl").read_bytes() == before


def test_a_run_resumes_after_a_lost_endpoint_a_bound_a_kill_and_new_bars(tmp_path):
    file, asked = tmp_path / "run.jsonl", []

    def flaky(request):
        asked.append(request)
        return unreachable(request) if len(asked) == 6 else follows_trend(request)

    with pytest.raises(ModelError, match="turn 6"):
        engine(SHORT[:20], agent(flaky, cassette=file)).run()
    with pytest.raises(AgentError, match="over 12 model calls"):
        engine(SHORT[:20], agent(flaky, cassette=file, max_model_calls=12)).run()
    engine(SHORT[:20], agent(flaky, cassette=file)).run()
    file.write_bytes(file.read_bytes()[:-20])  # killed while writing the end of turn 20
    resumed = engine(SHORT, agent(flaky, cassette=file)).run()
    whole = engine(SHORT, agent(cassette=tmp_path / "whole.jsonl")).run()
    assert len(asked) == 30 + 1
    assert resumed.portfolio.equity_curve == whole.portfolio.equity_curve
    assert file.read_bytes() == (tmp_path / "whole.jsonl").read_bytes()


@pytest.mark.parametrize("content", ["date,close\n", '{"format": "probation/cassette/2"}\n', "[]"])
def test_a_file_that_is_no_cassette_is_refused_and_left_alone(tmp_path, content):
    (tmp_path / "file").write_text(content)
    with pytest.raises(CassetteError, match="not a cassette"):
        engine(SHORT, agent(cassette=tmp_path / "file")).run()
    assert (tmp_path / "file").read_text() == content


def test_a_version_1_cassette_still_opens_and_replays(tmp_path):
    sample = FIXTURES / "formats/cassette-1.jsonl"
    assert Cassette.load(sample).to_text() == sample.read_text(encoding="utf-8")
    saved = sample.read_text(encoding="utf-8").replace("\n", "\r\n")
    (tmp_path / "run.jsonl").write_text(saved, encoding="utf-16", newline="")
    replayed = Agent(trader, cassette=tmp_path / "run.jsonl", masks=Masks(SECRET))
    assert len(engine(SHORT[:8], replayed).run().trades) > 0


def test_comparing_masks_and_verifying_share_an_agent_in_either_order(tmp_path):
    masked = agent(masks=Masks(SECRET), cassette=tmp_path / "run.jsonl")
    first = compare_masks(masked, SHORT, **COSTS)
    verify_agent(masked, SHORT, model_cutoff=SHORT["timestamp"][14], **TERMS)
    offline = replace(masked, model=None)
    assert compare_masks(offline, SHORT, **COSTS).to_dict() == first.to_dict()


def test_roles_that_finish_in_another_order_on_replay_are_not_accused(tmp_path):
    async def committee(tools):
        async def role(quantity):
            await asyncio.sleep(0)
            tools.place_order(symbol="ACME", side="buy", quantity=quantity)

        await asyncio.gather(*map(role, finishing))

    def alone(tools):
        for quantity in finishing:
            tools.place_order(symbol="ACME", side="buy", quantity=quantity)

    path, finishing = tmp_path / "run.jsonl", [1, 2]
    recorded = engine(SHORT[:4], Agent(committee, cassette=path)).run()
    finishing = [2, 1]
    assert engine(SHORT[:4], Agent(committee, cassette=path)).run().trades.equals(recorded.trades)
    with pytest.raises(CassetteError, match="another result"):
        engine(SHORT[:4], Agent(alone, cassette=path)).run()


def random_ids(tools):
    (symbol,) = tools.get_symbols()["symbols"]
    key = str(uuid.uuid4())
    for _ in range(2):
        placed = tools.place_order(symbol=symbol, side="buy", quantity=1, client_order_id=key)
        assert placed["order"]["client_order_id"] == key
    tools.ask([{"role": "user", "content": json.dumps(tools.get_orders(count=2))}])


def test_random_order_ids_replay_and_resume_and_a_retry_still_trades_once(tmp_path):
    terms = {"model": Model(lambda request: {}, "fake-1"), "masks": Masks(SECRET)}
    made = Agent(random_ids, cassette=tmp_path / "run.jsonl", **terms)
    engine(SHORT[:4], made, cash=100_000, **COSTS).run()
    report = verify_agent(made, SHORT[:12], model_cutoff="2014-01-01", **TERMS)
    assert [report.check(name).status for name in ("determinism", "causality")] == ["pass"] * 2
    assert len(report.result.trades) == 11


def test_a_retry_with_a_new_id_departs_from_a_recording_that_kept_its_id(tmp_path):
    def decide(tools):
        for key in keys:
            tools.place_order(symbol="ACME", side="buy", quantity=1, client_order_id=str(key))

    made, keys = Agent(decide, cassette=tmp_path / "run.jsonl"), [uuid.UUID(int=1)] * 2
    engine(SHORT[:2], made).run()
    keys = [uuid.UUID(int=2), uuid.UUID(int=3)]
    with pytest.raises(CassetteError):
        engine(SHORT[:2], made).run()


def test_an_agent_with_its_own_client_does_not_trade_twice_when_it_resumes(tmp_path):
    def decide(tools):
        if tools.turn == 2:
            tools.place_order(symbol="ACME", side="buy", quantity=1)
            if is_down:
                raise ConnectionError

    made = Agent(decide, endpoints=["127.0.0.1:8000"], cassette=tmp_path / "run.jsonl")
    is_down = True
    with pytest.raises(ConnectionError):
        engine(SHORT[:4], made).run()
    is_down = False
    assert len(engine(SHORT[:4], made).run().trades) == 1


def test_a_cassette_that_cannot_be_written_is_no_fault_of_the_agent(tmp_path):
    with pytest.raises(CassetteError, match="Cannot write"):
        verify_agent(agent(cassette=tmp_path / "missing" / "run.jsonl"), SHORT, **TERMS)


def obstacles(report):
    return [check.id for check in report.checks if not check.ceiling.passed]


def test_levels_read_off_a_random_walk_do_no_better_than_on_shuffled_markets():
    ranging = holding(lambda tools, closes, held: closes[-1] < (108.3 if held else 103.6))
    report = verify_agent(ranging, random_walk(100, seed=76).assign(symbol="ACME"), **TERMS)
    assert obstacles(report) == ["shuffled_markets"]


def commenting(wants):
    """A coded rule that shows its model the prices on every turn, and ignores the answer."""

    def asks(tools, closes, held):
        tools.ask([{"role": "user", "content": f"Comment on {closes}."}])["content"].strip()
        return wants(closes, held)

    return holding(asks, model=Model(lambda request: {"content": str(request)[-20:]}, "fake-1"))


@pytest.mark.heavy
def test_asking_a_model_for_a_comment_does_not_spare_typed_levels_the_shuffles():
    ranging = commenting(lambda closes, held: closes[-1] < (108.3 if held else 103.6))
    bars = random_walk(100, seed=76).assign(symbol="ACME")
    report = verify_agent(ranging, bars, model_cutoff="2014-06-30", **TERMS)
    assert obstacles(report) == ["shuffled_markets"]


def test_a_coded_trend_with_the_same_comment_beats_them():
    trend = commenting(lambda closes, held: closes[-1] > closes[0])
    report = verify_agent(trend, waves(1, 4, 0.015), model_cutoff="2014-06-30", **TERMS)
    assert (obstacles(report), report.check("shuffled_markets").status) == ([], "pass")
    assert "canned replies" in report.check("shuffled_markets").summary


@pytest.mark.heavy
def test_canned_replies_do_not_count_against_the_budget_for_its_model():
    def confirms(tools, closes, held):
        """Asks only before it trades, which it does far more often on a shuffled market."""
        if (closes[-1] > closes[0]) == bool(held):
            return bool(held)
        reply = tools.ask([{"role": "user", "content": "Trade?"}])
        return (reply["content"] == "yes") != bool(held)

    model = Model(lambda request: {"content": "yes"}, "fake-1")
    trend = holding(confirms, model=model, max_model_calls=2)
    report = verify_agent(trend, waves(1, 4, 0.015), model_cutoff="2014-06-30", **TERMS)
    assert (obstacles(report), report.check("shuffled_markets").status) == ([], "pass")


def test_a_trend_beats_shuffles_but_a_cutoff_with_no_model_is_only_taken_on_trust():
    trend = holding(lambda tools, closes, held: closes[-1] > closes[0])
    terms = {**TERMS, "limits": LIMITS, "model_cutoff": "2014-06-30"}
    report = verify_agent(trend, waves(1, 4, 0.015), **terms)
    assert (obstacles(report), report.check("shuffled_markets").status) == ([], "pass")
    with pytest.raises(GateError, match="trained_until"):
        require_pass(report.certificate, trend, policy={"min_years": 0.1})
    assert require_pass(
        report.certificate, trend, policy={"min_years": 0.1, "accept": ["trained_until"]}
    )


def test_a_winner_typed_into_an_agent_with_a_model_earns_no_pass_but_timing_it_does():
    def judged(answer, bars):
        model = Model(lambda request: {"yes": answer(request["messages"][0]["closes"])}, "fake-1")
        asks = holding(lambda tools, closes, _: tools.ask([{"closes": closes}])["yes"], model=model)
        return verify_agent(asks, pd.concat([bars, other]), model_cutoff="2014-06-30", **TERMS)

    random = np.random.default_rng(2)
    other = bars_of(random.normal(0, 0.004, 100), 0.004, random).assign(symbol="OTHER")
    winner = bars_of(random.normal(0.004, 0.004, 100), 0.004, random).assign(symbol="ACME")
    assert obstacles(judged(lambda closes: True, winner)) == ["named_symbols"]
    timed = judged(lambda closes: closes[-1] > closes[0], waves())
    assert timed.check("named_symbols").status == "pass"
    assert timed.check("shuffled_markets").status == "skip"  # the timing is its model's
    assert "hindsight" in [each["kind"] for each in timed.certificate.to_dict()["assumptions"]]


def idle(tools, exit_on=None):
    pass


@pytest.mark.parametrize(
    ("made", "status"),
    [
        (Agent(lambda tools: tools.get_clock()["now"] >= "2015-01-06"), "skip"),
        (Agent(lambda tools: date(2015, 1, 6)), "skip"),
        (Agent(partial(idle, exit_on=date(2015, 1, 6))), "skip"),
        (Agent(idle, prompt="Sell everything in January 2015."), "skip"),
        (Agent(idle, prompt="Remember October 2008."), "pass"),
    ],
    ids=["text", "call", "state", "prompt", "earlier"],
)
def test_a_date_typed_among_the_judged_bars_is_found_in_the_code_or_the_prompt(made, status):
    assert verify_agent(made, SHORT[:3], **TERMS).check("typed_dates").status == status


def test_prices_pasted_into_the_prompt_are_held_data():
    report = verify_agent(Agent(idle, prompt=NOISE["close"].to_csv()), SHORT[:3], **TERMS)
    assert "its prompt" in report.check("held_data").summary
    assert report.check("causality").status == "skip"
