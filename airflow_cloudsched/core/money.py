"""Money as whole nano-dollars, so that sums are exact."""

from __future__ import annotations

from decimal import Decimal, InvalidOperation

from airflow_cloudsched.errors import BadInput

Money = int
DOLLAR: Money = 10**9
MAX_USD = 10**9  # keeps every sum inside a 64-bit column


def from_usd(value: object, what: str) -> Money:
    """Read a positive number of dollars. `what` names it in the error."""
    try:
        amount = Decimal(str(value)) if isinstance(value, int | float | Decimal | str) else None
    except InvalidOperation:
        amount = None
    if amount is None or not amount.is_finite() or not Decimal(1) / DOLLAR <= amount <= MAX_USD:
        raise BadInput(
            f"{what} must be a number of dollars above 0 and at most {MAX_USD:,}; got {value!r}"
        )
    return int(amount * DOLLAR)


def to_usd(amount: Money) -> float:
    return amount / DOLLAR


def show(amount: Money, *, up: bool = False) -> str:
    """Format for people: cents from $1 up, and three significant digits below that.

    `up` rounds upwards, for an amount that must be enough when the user types it back.
    """
    places = 2 if amount >= DOLLAR or amount <= 0 else min(9, 12 - len(str(amount)))
    unit = 10 ** (9 - places)
    units = -(-amount // unit) if up else (amount + unit // 2) // unit
    whole, fraction = f"{Decimal(units).scaleb(-places):,.{places}f}".split(".")
    return f"${whole}.{fraction.rstrip('0').ljust(2, '0')}"
