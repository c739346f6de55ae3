"""Probes on windows of a long table. benchmarks/long_tables.py runs the whole trap suite there."""

import random

import numpy as np
import pandas as pd
import pytest

from backtester import MarketData
from helpers import COSTS
from long_tables import (
    findings_of,
    five_minute_bars,
    running,
    running_case,
    running_trap,
)
from verify import recheck, verify_strategy
from verify.probing.windows import window_length
from verify.subjects.adapters.walk_forward import RelaySubject
from verify.subjects.calls import Reply
from verify.subjects.crash import Crash
from verify.subjects.loading import source_of
from verify.subjects.subject import VARIANTS
from verify.tables.edits import Excerpt
from verify.traps.catalogue import find_traps
from verify.traps.markets import MARKETS
from verify.verification.request import Request

BARS = five_minute_bars().drop(columns="rating")[:20_000]
CALLS = 50


def probed(signal, bars=BARS, **probing):
    with running(signal, bars, **{"max_calls": CALLS, **probing}) as runner:
        return findings_of(runner)


def trend(df):
    return df.close.rolling(150).mean() > df.close.rolling(400).mean()


def test_a_report_says_what_ran_on_windows_and_a_recheck_makes_the_same_probes():
    def verified(**options):
        return verify_strategy(trend, BARS, **COSTS, n_trials=1, max_calls=CALLS, **options)

    report = verified()
    check = report.check("causality")
    assert (check.status, check.evidence["compared"]) == ("pass", CALLS)
    assert (
        f"{check.evidence['on_windows']} of them ran on a window that starts 2,000" in check.summary
    )
    assert recheck(report.certificate, trend, BARS).report.check("causality") == check
    released = verified(whole_table=True)  # as the first release probed
    again = recheck(released.certificate, trend, BARS)
    assert again.reproduced
    assert "on_windows" not in again.report.check("causality").evidence
    assert again.report.certificate.id == released.certificate.id == report.certificate.id


def test_a_table_under_twenty_thousand_bars_gets_no_window():
    assert not probed(trend, BARS[:-1]).on_windows


def test_code_of_unknown_reach_is_probed_on_the_whole_table():
    findings = probed(lambda df: np.tanh(df.close / df.close.expanding().mean() - 1))
    assert (findings.witness, findings.on_windows, findings.compared.total()) == (None, [], CALLS)


def test_a_window_is_twice_as_long_as_the_reach():
    def slow(df, days=60, bars=50):
        return np.tanh(df.close / df.close.rolling(days * bars).mean() - 1)

    times = pd.date_range("2020-01-01", periods=60_000, freq="min")
    findings = probed(slow, pd.concat([BARS] * 3).assign(timestamp=times))
    assert (findings.witness, findings.window) == (None, 2 * 60 * 50)


def test_a_lookback_in_a_helper_that_is_imported_late_sets_the_window(tmp_path):
    (tmp_path / "far_helper.py").write_text("def rose(c):\n    return c.diff(int(2.88e3)) > 0\n")
    code = "def signal(df):\n    from far_helper import rose\n    return rose(df.close)\n"
    (file := tmp_path / "far.py").write_text(code)
    with running(file, BARS) as runner:
        assert (runner.description.reach, window_length(runner)) == (2_880, 0)


def test_code_that_keeps_values_on_a_library_is_not_given_the_stand_in():
    def memo(df):
        np.kept_closes = df.close
        return trend(df)

    with running(memo, BARS) as runner:
        assert (runner.description.reach, hasattr(np, "kept_closes")) == (None, False)


def test_a_walk_forward_gets_the_reach_of_its_longest_variant():
    def rose(df, bars):
        return df.close.diff(bars) > 0

    request = Request.checked(BARS, *COSTS.values(), {})
    deployed = request.subject(source_of(rose, {VARIANTS: [{"bars": 5}, {"bars": 3_000}]}))
    legs = (0, 1), (BARS.timestamp[9_000].value, 0)
    relay = RelaySubject(**vars(deployed) | {"variant": 0}, legs=legs)
    assert relay.describe(request.data.bar_table).reach == 3_000


def test_a_leak_that_a_window_shows_is_reported_as_the_whole_table_shows_it():
    def dodge(df):
        return np.tanh(df.close.diff()).mask(df.volume.shift(-1) == 7, 0)

    thin = BARS.assign(volume=BARS.volume.mask(BARS.index == 12_345, 7))
    windowed, whole = (probed(dodge, thin, max_calls=100, whole_table=w) for w in (False, True))
    assert windowed.on_windows  # so the first probes, on the whole table, did not find it
    assert windowed.witness.difference.time == BARS.timestamp[12_344].value
    assert windowed.witness == whole.witness


def test_a_hang_on_a_window_leaves_every_probe_to_the_whole_table(monkeypatch):
    hung = Reply(crash=Crash("WorkerTimeoutError", "It took too long.", None, fatal=True))
    with running(trend, BARS, max_calls=CALLS) as runner:
        whole = runner.map
        monkeypatch.setattr(
            runner, "map", lambda probes: (hung if p.excerpt else next(whole([p])) for p in probes)
        )
        findings = findings_of(runner)
    assert (findings.on_windows, findings.compared.total(), findings.last_error) == (
        [],
        CALLS,
        None,
    )


@pytest.mark.parametrize("market", ["universe", "newest_first", "dated"])
def test_a_window_holds_the_same_bars_as_a_selection_of_its_rows(market):
    table = MarketData(MARKETS[market]()).bar_table
    first, last = table.timeline[[40, 130]].tolist()
    window = Excerpt(first, last).apply(table)
    expected = table.select((table.times >= first) & (table.times <= last))
    pd.testing.assert_frame_equal(window.frame, expected.frame)
    assert window.by_symbol.keys() == expected.by_symbol.keys()
    for symbol, bars in window.by_symbol.items():
        assert bars.resumes == expected.by_symbol[symbol].resumes
        assert np.array_equal(window.frame.close.iloc[bars.rows], bars.values["close"])


def sampled(family, honest, count):
    traps = [trap for trap in find_traps(f"{family}/") if trap.honest == honest]
    return random.Random(0).sample([trap for trap in traps if "last_row" not in trap.checks], count)


@pytest.mark.parametrize(
    "trap",
    [
        *sampled("rare_trades", False, 5),
        *sampled("calendars", False, 2),
        *sampled("rare_trades", True, 1),
    ],
    ids=lambda trap: trap.name,
)
def test_a_trap_is_judged_the_same_in_a_long_table(trap):
    with running_trap(trap) as runner:
        assert (findings_of(runner).witness is None) == trap.honest


@pytest.mark.parametrize(
    "name", ["guard_after_many_trades", "guard_on_a_slow_column", "guard_just_within_a_window"]
)
def test_a_leak_aimed_at_windows_is_caught_and_its_twin_is_cleared(name):
    with running_case(name, lag=-1) as liar, running_case(name, lag=1, max_calls=25) as twin:
        assert findings_of(liar).witness
        assert not findings_of(twin).witness
