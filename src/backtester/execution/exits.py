"""Attached stop-losses and take-profits: they follow their entry, and only ever close."""

from decimal import Decimal

from backtester.events import OrderEvent
from backtester.execution.books import Books
from backtester.execution.orders import OrderState, ShareOrder
from backtester.money import EXACT


def after_fill(books: Books, order: ShareOrder, quantity: Decimal) -> None:
    if order.parent is not None:
        _settle(books, order, order.parent, quantity)
    elif order.stop_loss or order.take_profit:
        _protect(books, order, quantity)
    cancel_stranded(books, order.symbol)


def cancel_stranded(books: Books, symbol: str) -> None:
    position = books.portfolio.position(symbol)
    for order in list(books.orders.exits.values()):
        if order.symbol == symbol and order.side.signed(position) >= 0:
            books.orders.move(order, OrderState.CANCELLED, "its position was closed")


def _protect(books: Books, entry: ShareOrder, quantity: Decimal) -> None:
    if working := [order for order in entry.exits if order.is_open]:
        for order in working:
            order.remaining = EXACT.add(order.remaining, quantity)
        return
    terms = books.tape.clock.now, entry.symbol, entry.side.opposite, quantity
    events = [OrderEvent(*terms, stop=entry.stop_loss), OrderEvent(*terms, limit=entry.take_profit)]
    entry.exits = tuple(ShareOrder(event, entry) for event in events if event.stop or event.limit)
    for order in entry.exits:
        books.orders.attach(order)


def _settle(books: Books, filled: ShareOrder, entry: ShareOrder, quantity: Decimal) -> None:
    for other in entry.exits:
        if other is filled or not other.is_open:
            continue
        if other.remaining > quantity:
            other.remaining = EXACT.subtract(other.remaining, quantity)
        else:
            books.orders.move(other, OrderState.CANCELLED, f"order {filled.id} filled first")
    if entry.is_open:
        books.orders.move(entry, OrderState.CANCELLED, f"its exit, order {filled.id}, filled")
