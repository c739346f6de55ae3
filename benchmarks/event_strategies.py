"""Count and time the runs in the verification of an event strategy, probed and fed.

    python benchmarks/event_strategies.py [--bars 2500 50000] [--only array] [--ways fed]

"probed" turns feeding off, as a recheck of an older certificate does. Neither way goes on to try
every prefix, and neither is shuffled, since the bars are a random walk. "Tables" is the number of
bars on which the strategy was called, over the table's length. CPU time includes the worker's.
"""

import argparse
import os
from dataclasses import replace
from unittest import mock

from backtester import BpsCommission, FixedBpsSlippage, TargetEvent
from verify.feeding.prepared import Preparation
from verify.subjects.adapters.strategies import StrategySubject
from verify.verification.judge import judge_strategy
from verify.verification.request import Request
from workloads import SYMBOL, single


class Cross:
    """Long while the mean of 10 closes is above that of 50."""

    is_long = False

    def on_market_event(self, event, data):
        if data.count(SYMBOL) < 50 or self.is_above(data) == self.is_long:
            return None
        self.is_long = not self.is_long
        return TargetEvent(event.timestamp, {SYMBOL: 0.9 * self.is_long})


class ByArray(Cross):
    def is_above(self, data):
        close = data.array(SYMBOL, 50)
        return close[-10:].mean() > close.mean()


class ByHistory(Cross):
    def is_above(self, data):
        close = data.history(SYMBOL, 50)["close"].to_numpy()
        return close[-10:].mean() > close.mean()


class ByPrepare(Cross):
    def prepare(self, df):
        self.above = (df["close"].rolling(10).mean() > df["close"].rolling(50).mean()).tolist()

    def is_above(self, data):
        return self.above[data.count(SYMBOL) - 1]


STRATEGIES = {"array": ByArray, "history": ByHistory, "prepare": ByPrepare}


def cpu_seconds():
    return sum(os.times()[:4])


def measure(strategy, count, way):
    """Return the runs, the tables that they add up to, the calls of `prepare`, and seconds."""
    lengths, decide = [], StrategySubject.decide

    def counted(subject, data, settings, until):
        lengths.append(int(data.timeline.searchsorted(until, "right")))
        return decide(subject, data, settings, until)

    bars = single(count)
    options = {"n_trials": 1, "max_calls": 200, "progress": False}
    request = Request.checked(bars, BpsCommission(1), FixedBpsSlippage(5), options)
    request = replace(request, probing=replace(request.probing, fed_before=way == "fed"))
    with (
        mock.patch.object(StrategySubject, "decide", counted),
        mock.patch.object(
            Preparation, "observe", autospec=True, side_effect=Preparation.observe
        ) as prepared,
    ):
        started = cpu_seconds()
        causality = judge_strategy(strategy, {}, request).check("causality")
        seconds = cpu_seconds() - started
    assert causality.status == "pass"
    assert causality.evidence.get("fed", False) == (way == "fed")
    lengths += [count] * (way == "fed")
    return len(lengths), sum(lengths) / count, prepared.call_count, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bars", type=int, nargs="+", default=[2_500, 50_000])
    parser.add_argument("--only", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument("--ways", nargs="+", choices=["probed", "fed"], default=["probed", "fed"])
    args = parser.parse_args()
    print("| Reads by | Bars | Way | Runs | Tables | Calls of `prepare` alone | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    for count in args.bars:
        for name in args.only:
            for way in args.ways:
                runs, tables, prepared, seconds = measure(STRATEGIES[name], count, way)
                row = f"{runs} | {tables:.1f} | {prepared} | {seconds:.1f}"
                print(f"| `{name}` | {count:,} | {way} | {row} |", flush=True)


if __name__ == "__main__":
    main()
