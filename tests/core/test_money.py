from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_cloudsched.core.money import DOLLAR, from_usd, show
from airflow_cloudsched.errors import BadInput


@pytest.mark.parametrize(
    ("usd", "text"),
    [(1234.5, "$1,234.50"), (0.1, "$0.10"), (0.031, "$0.031"), (0.00041249, "$0.000412")],
)
def test_small_amounts_keep_three_digits(usd, text):
    assert show(from_usd(usd, "it")) == text


@settings(derandomize=True)
@given(st.integers(1, 10**15))
def test_an_amount_rounded_up_is_enough_when_typed_back(amount):
    assert amount <= from_usd(show(amount, up=True)[1:].replace(",", ""), "it") <= amount * 1.011


def test_dollars_are_read_exactly():
    assert from_usd(0.29, "it") == from_usd(Decimal("0.29"), "it") == 29 * DOLLAR // 100


@pytest.mark.parametrize("value", [0, -1, "ten", None, True, float("inf"), float("nan"), 1e30, []])
def test_what_is_not_an_amount_is_refused_by_name(value):
    with pytest.raises(BadInput, match="max_cost must be"):
        from_usd(value, "max_cost")
