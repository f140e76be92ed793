import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_cloudsched.core.sizes import parse_size, show_size
from airflow_cloudsched.errors import BadInput


@pytest.mark.parametrize(
    ("text", "size"),
    [("8GiB", 8 * 2**30), ("512 MB", 512 * 10**6), (" 1.5gib ", 3 * 2**29), ("0.1KiB", 103)],
)
def test_a_size_is_read_in_any_case_and_rounded_up(text, size):
    assert parse_size(text, "memory") == size


@pytest.mark.parametrize("value", [8, 1.5, "8", "8G", "-1GiB", "GiB", "1,5GiB", "", None, True])
def test_what_is_not_a_number_with_a_unit_is_refused_by_name(value):
    with pytest.raises(BadInput, match=r"^memory .*Sizes carry units"):
        parse_size(value, "memory")


def test_a_size_beyond_64_bits_is_refused():
    with pytest.raises(BadInput, match="too large"):
        parse_size("99999PiB", "disk")


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0B"), (1000, "1000B"), (100 * 2**20, "100MiB"), (3 * 2**29, "1.5GiB")]
)
def test_a_size_is_shown_in_binary_units(size, text):
    assert show_size(size) == text


@given(st.integers(0, 2**60))
def test_a_shown_size_reads_back_as_nearly_the_same(size):
    assert parse_size(show_size(size), "memory") == pytest.approx(size, rel=0.01)
