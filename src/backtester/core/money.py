"""Exact arithmetic, and the rules by which numbers become Decimals."""

import decimal
import functools
import numbers
from collections.abc import Callable, Iterable
from decimal import Context, Decimal
from typing import ParamSpec, TypeAlias, TypeVar

import numpy as np

from backtester.core.errors import UsageError, UsageTypeError

Exact: TypeAlias = Decimal | int | str
Number: TypeAlias = Decimal | int | float | str

ZERO, ONE = Decimal(0), Decimal(1)
BASIS_POINT = Decimal("0.0001")
SMALLEST_FRACTION = Decimal("1e-8")
# Float weights that are meant to sum to a limit may pass it by this factor.
WEIGHT_NOISE = Decimal("1.000001")
# Past these, an exact sum could take all the memory, or a product be too large for a float.
SMALLEST_EXPONENT, LARGEST_EXPONENT = -1_000, 100


def _context(digits: int, rounding: str) -> Context:
    # Every field is given, because Context() copies the rest from the mutable DefaultContext.
    traps = [decimal.InvalidOperation, decimal.DivisionByZero, decimal.Overflow]
    return Context(digits, rounding, decimal.MIN_EMIN, decimal.MAX_EMAX, 1, 0, [], traps)


# Sums and products never round here. `/` may not terminate: divide in another context.
EXACT = _context(decimal.MAX_PREC, decimal.ROUND_HALF_EVEN)
# Wide enough to keep any real product exact, yet a user's cost model may divide.
WIDE = _context(100, decimal.ROUND_HALF_EVEN)
COST_ROUNDING = _context(12, decimal.ROUND_CEILING)
PROCEEDS_ROUNDING = _context(12, decimal.ROUND_FLOOR)
FLOAT_ROUNDING = _context(15, decimal.ROUND_HALF_EVEN)  # a float keeps this many digits whole
ROUND_DOWN = _context(34, decimal.ROUND_DOWN)
ROUND_UP = _context(34, decimal.ROUND_UP)

# These are exact in any context. They are bound once, as the lookup is slower than the sum.
add, subtract, multiply, fma = EXACT.add, EXACT.subtract, EXACT.multiply, EXACT.fma

_FLOATS = (float, np.floating)

P = ParamSpec("P")
T = TypeVar("T")


def under(context: Context) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a function compute in `context`, whatever the caller's context is."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def in_context(*args: P.args, **kwargs: P.kwargs) -> T:
            callers = decimal.getcontext()
            decimal.setcontext(context)
            try:
                return function(*args, **kwargs)
            finally:
                decimal.setcontext(callers)

        return in_context

    return decorate


exact = under(EXACT)


def to_exact(value: object, name: str) -> Decimal:
    """Convert cash, a fee or a quantity. A float is refused, as it is rarely the number meant."""
    if isinstance(value, _FLOATS):
        raise UsageTypeError(
            f"{name} must be exact, but {value} is a float. "
            f'Pass an integer, a Decimal or a string such as "{value}".'
        )
    return to_number(value, name)


def to_number(value: object, name: str, any_size: bool = False) -> Decimal:
    """Convert a price, weight or rate. A float becomes the decimal that `repr` prints."""
    if type(value) is int and abs(value) < 1e18:
        return Decimal(value)
    if isinstance(value, Decimal):
        number = value
    elif isinstance(value, _FLOATS):
        number = Decimal(repr(float(value)))
    elif isinstance(value, numbers.Integral) and not isinstance(value, bool):
        number = Decimal(int(value))
    elif isinstance(value, str):
        try:
            number = Decimal(value, EXACT)
        except decimal.InvalidOperation:
            raise UsageError(f'{name} must be a number such as "12.50", not {value!r}.') from None
    else:
        raise UsageTypeError(f"{name} must be a number, not {value!r}.")
    if not number.is_finite():
        raise UsageError(f"{name} must be a finite number, not {value}.")
    if not (any_size or SMALLEST_EXPONENT <= number.adjusted() < LARGEST_EXPONENT):
        raise UsageError(f"{name} is out of range, at {number:.3g}. Check its digits.")
    return number


def positive(number: Decimal, name: str) -> Decimal:
    if number <= ZERO:
        raise UsageError(f"{name} must be above zero, not {number}.")
    return number


def not_negative(number: Decimal, name: str) -> Decimal:
    if number < ZERO:
        raise UsageError(f"{name} must be zero or more, not {number}.")
    return number


def to_count(value: object, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise UsageTypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise UsageError(f"{name} must be {least} or more, not {value}.")
    return int(to_number(value, name))


@exact
def total(amounts: Iterable[Decimal]) -> Decimal:
    return sum(amounts, ZERO)


def whole_lots(quantity: Decimal, lot: Decimal) -> Decimal:
    """Round a quantity toward zero, to a multiple of `lot`."""
    return multiply(EXACT.divide_int(quantity, lot), lot)


def format_decimal(number: Decimal) -> str:
    """All of a number's digits, with thousands separators and no trailing zeros."""
    return f"{number.normalize(EXACT):,f}"
