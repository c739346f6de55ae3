"""Count the trials behind a result, as declared or journalled. See docs/guides/journal.md."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from backtester import MarketData
from backtester.data.bar_table import Floats
from verify.curves.curve import Curve, beyond_market
from verify.identity.hashes import sha256_of
from verify.statistics.overfitting import Overfitting, backtest_overfitting
from verify.statistics.sharpe import sharpe_ratios
from verify.subjects.subject import Description
from verify.trials.journal import Entry, Journal, Trial, name_key

ROWS_AT_ONCE = 64
FEW_MORE_BARS = 0.05  # as a share of the period that was tried
WIDEST_ZONE = 14 * 3600 * 10**9  # the furthest that a wall clock is from UTC, in nanoseconds

Times = Callable[[Entry], tuple[int | None, ...]]


@dataclass(frozen=True, eq=False)
class Variants:
    """What the statistics need of a search's variants that did not crash, on the bars searched."""

    params: tuple[Mapping[str, Any], ...]
    sharpes: Floats  # per bar, of those whose returns vary
    overfitting: Overfitting | None
    beyond: Floats  # bars x variants: excess returns, less what exposure to the market earned
    winner: int

    @classmethod
    def of(
        cls,
        params: Sequence[Mapping[str, Any]],
        returns: Floats,
        lengths: Sequence[int],
        winner: int,
        market: Curve | None,
    ) -> "Variants":
        """Measure the variants. To keep only one table of their size, `returns` is overwritten.

        It has a row of excess returns for each. A variant that was ruined has zeros after the
        number of them that `lengths` gives.
        """
        parts = (returns[at : at + ROWS_AT_ONCE].T for at in range(0, len(returns), ROWS_AT_ONCE))
        sharpes = np.concatenate(list(map(sharpe_ratios, parts)))
        overfitting = backtest_overfitting(returns.T)
        for row, length in zip(returns, lengths, strict=True):
            row[:length] = beyond_market(row[:length], market)
        return cls(tuple(params), sharpes, overfitting, returns.T, winner)


@dataclass(frozen=True)
class Trials:
    """The number of trials that a verdict allows for, and how that number is known."""

    count: int = 1
    basis: Literal["assumed", "declared", "journalled"] = "assumed"
    searched: int = 0  # how many of them the verifier ran itself
    crashed: int = 0  # how many of the searched ones crashed
    looks: int = 1  # at the holdout, this one included
    variants: Variants | None = None


@dataclass(frozen=True)
class TrialCounter:
    """What is known of the trials that came before a verification."""

    earlier: int | None = None  # the number that the user declared
    journal: Journal | None = None
    recorded: Trials | None = None  # the count of a certificate that is being rechecked
    # Journal under this table when the bars are only its earlier part. Symbols that list later
    # could otherwise make the two count as different markets.
    whole: MarketData | None = None

    def settle(
        self,
        data: MarketData,
        made: Sequence[Trial],
        count: int,
        holdout: int | None,
        description: Description | None = None,
        inside: int = 1,
    ) -> Trials:
        """Record the `count` trials just `made`, and return the total with the earlier ones.

        A declared trial that no journal recorded may have seen the holdout, so it counts as a look.
        So does each of the variants that a search `inside` the code tried.
        """
        if self.recorded:
            return self.recorded
        count *= inside
        known = Trials(count, looks=1 if holdout is None else inside)
        if self.journal is not None:
            code = description.code_key if description else None
            made = [replace(trial, code=code or name_key(trial.name)) for trial in made]
            made += [_inner(trial, number) for trial in made for number in range(1, inside)]
            table = data if self.whole is None else self.whole
            known = _journalled(self.journal, table, made, count, holdout)
        if self.earlier is None:
            return known
        unrecorded = count + self.earlier - known.count
        if self.journal is not None and unrecorded <= 0:
            return known
        looks = 1 if holdout is None else known.looks + unrecorded
        return Trials(count + self.earlier, "declared", looks=looks)


def _inner(trial: Trial, number: int) -> Trial:
    """Return the record of one more variant that the trial's code tried by itself."""
    strategy = trial.strategy and sha256_of([trial.strategy, number])
    return replace(trial, key=sha256_of([trial.key, number]), strategy=strategy)


def _journalled(
    journal: Journal, data: MarketData, made: Sequence[Trial], count: int, holdout: int | None
) -> Trials:
    journal.record(data, made)
    # A walk-forward's own tuning is not counted, since it is judged on later bars.
    tuned = {trial.key for trial in made if trial.tuning}
    entries = [e for e in journal.history(data, made) if not (e.tuning and e.key in tuned)]
    # `count` covers the variants just made, which may share keys. Subtract those keys only.
    own = {trial.key for trial in made if not trial.tuning}
    looks = 1 if holdout is None else count_looks(entries, int(data.timeline[holdout]))
    return Trials(count + count_trials(entries) - len(own), "journalled", looks=looks)


def count_trials(entries: Sequence[Entry]) -> int:
    """Count one for each strategy on each market, window and choice of holdout."""
    strategies = {entry.key: entry.strategy for entry in entries if entry.strategy}
    tried: dict[tuple[str, int], list[Entry]] = defaultdict(list)
    for entry in entries:
        if not entry.tuning:
            tried[strategies.get(entry.key, entry.key), entry.market].append(entry)
    # Another walk-forward's variants saw these bars too, but nobody chose among their windows.
    tuned = {entry.key for entry in entries if entry.tuning and entry.same_bars}
    tuned -= {entry.key for entry in entries if not entry.tuning and entry.same_bars}
    return sum(map(_count_on_one_market, tried.values())) + len(tuned)


def count_looks(entries: Sequence[Entry], holdout: int) -> int:
    """Count the trials that reached the time `holdout`, and this code's other holdouts."""
    return count_trials(
        [e for e in entries if e.last >= holdout or (e.same_code and e.holdout is not None)]
    )


def _count_on_one_market(entries: Sequence[Entry]) -> int:
    """Count one strategy's trials. A plain run and a verification of the same window are one."""
    windows = _grouped(entries, lambda entry: (entry.first, entry.last))
    trials = [trial for window in windows for trial in _choices(window) or [window]]
    # Trying a strategy on the early bars and then judging it on the rest is one trial.
    for judged in sorted((t for t in trials if t[0].holdout), key=lambda t: t[0].holdout or 0):
        before = (run for run in trials if any(_leads_to(a, b) for a in run for b in judged))
        if run := next(before, None):
            trials.remove(run)
    return len(trials)


def _choices(window: Sequence[Entry]) -> list[list[Entry]]:
    """Group the entries that chose a holdout or a cutoff, or recorded a model's answers."""
    draws: dict[str | None, list[Entry]] = defaultdict(list)
    for entry in window:
        draws[entry.key if entry.recording else None].append(entry)
    choices = []
    for draw, entries in draws.items():
        split = [e for e in entries if e.holdout is not None or e.cutoff is not None]
        groups = _grouped(split, lambda entry: (entry.holdout, entry.cutoff))
        choices += groups or ([entries] if draw else [])
    return choices


def _grouped(entries: Iterable[Entry], times: Times) -> list[list[Entry]]:
    """Put each entry with the one that it repeats, or that it brings up to date."""
    groups: list[list[Entry]] = []
    for entry in entries:
        repeated = (g for g in groups if any(_repeats(entry, old, times) for old in g))
        updated = (g for g in groups if _updates(entry, g, times))
        if group := next(repeated, None) or next(updated, None):
            group.append(entry)
        else:
            groups.append([entry])
    return groups


def _repeats(new: Entry, old: Entry, times: Times) -> bool:
    return _moved_on(times(old), times(new), 0, _slack(new, old))


def _updates(new: Entry, group: Sequence[Entry], times: Times) -> bool:
    """Return whether `new` only reruns the group on fresh bars, with its dates moved a little.

    The move is measured from the group's first entry, so that small steps add up.
    """
    old = group[0]
    most = FEW_MORE_BARS * (old.table_end - old.first)
    is_newer = all(new.table_end > each.table_end + _slack(new, each) for each in group)
    return is_newer and _moved_on(times(old), times(new), most, _slack(new, old))


def _moved_on(
    old: Sequence[int | None], new: Sequence[int | None], most: float, slack: int
) -> bool:
    return all(
        a == b if a is None or b is None else -slack <= b - a <= most + slack
        for a, b in zip(old, new, strict=True)
    )


def _leads_to(run: Entry, judged: Entry) -> bool:
    """Whether the run began on the same bar as the judged one, and stopped before its holdout."""
    if judged.holdout is None or run.holdout is not None or run.recording:
        return False
    same_start = abs(run.first - judged.first) <= _slack(run, judged)
    return same_start and run.last < judged.holdout and run.cutoff in (None, judged.cutoff)


def _slack(one: Entry, other: Entry) -> int:
    """Return the tolerance for comparing times, since dropping a time zone shifts a bar's time."""
    return 0 if one.zoned == other.zoned else WIDEST_ZONE
