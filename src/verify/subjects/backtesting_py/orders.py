"""What `next()` orders, as a subject."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from backtester.data.sheet import Floats, Positions, Sheet
from verify.subjects.backtesting_py.adapter import Adapter, Enough, blank_indicators
from verify.subjects.channels import (
    IncomparableError,
    judged,
)
from verify.subjects.output import Output

ORDER_TERMS = {"limit": "limit", "stop": "stop", "sl": "stop-loss", "tp": "take-profit"}


@dataclass
class OrderSubject(Adapter):
    """Orders as they are placed. `blank` names the indicators with no value on the real table."""

    blank: frozenset[str]

    def observe(self, sheet: Sheet, until: int) -> Output:
        watcher = _OrderWatcher(sheet, until, self.blank)
        self._run(sheet, watcher)
        return judged(sheet, self.first, watcher.channels, {}, flat=True)


class _OrderWatcher:
    rows: Positions

    def __init__(self, sheet: Sheet, until: int, blank: frozenset[str]) -> None:
        self.channels: dict[str, Floats] = defaultdict(lambda: np.zeros(len(sheet.times)))
        self._last_row, self._blank = int(sheet.times.searchsorted(until, "right")) - 1, blank

    def after_init(self, strategy: Any) -> None:
        self._note(self.rows[0], (), strategy.orders)
        blank = blank_indicators(strategy)
        # The library waits for every indicator's first value, but not for one that never comes.
        # On a table that ends within the warm-up, it would start trading at once.
        if blank - self._blank:
            raise Enough
        if blank != self._blank:
            raise IncomparableError("an indicator that is blank on the real table has values")

    def around_next(self, strategy: Any, decide: Any) -> None:
        row, before = self.rows[len(strategy.data) - 1], tuple(strategy.orders)
        if row <= self._last_row:
            decide()
            self._note(row, before, strategy.orders)
        if row >= min(self._last_row, self.rows[-1]):
            raise Enough

    def _note(self, row: int, before: tuple[Any, ...], after: tuple[Any, ...]) -> None:
        old, kept = set(map(id, before)), set(map(id, after))
        repeats: Counter[str] = Counter()
        changes = [("the order", order) for order in after if id(order) not in old]
        changes += [("the cancelled order", order) for order in before if id(order) not in kept]
        for change, order in changes:
            name = f"{change} to {'buy' if order.is_long else 'sell'}"
            name += " out of a trade" * (order.parent_trade is not None)
            repeats[name] += 1
            name += f" (no. {repeats[name]})" * (repeats[name] > 1)
            self.channels[name][row] = abs(order.size)
            for term, words in ORDER_TERMS.items():
                if price := getattr(order, term):
                    self.channels[f"the {words} of {name}"][row] = price
