import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_cloudsched.agent.lines import CUT, MAX_LINE, Lines


def read(*pieces):
    lines = Lines()
    return "".join(lines.feed(piece, 1.0) for piece in pieces) + lines.close(), lines.last


@pytest.mark.parametrize(
    ("data", "text", "last"),
    [
        (b"", "", ""),
        (b"a\n b \n \n\n", "a\n b \n \n\n", " b "),
        (b"no newline", "no newline\n", "no newline"),
        (b"a\r\nb\r\n", "a\nb\n", "b"),
        (b"10%\r50%\r100%\r", "100%\n", "100%"),
        (b"\xff\0\xc3", "\ufffd\ufffd\ufffd\n", "\ufffd\ufffd\ufffd"),
    ],
)
def test_any_bytes_become_whole_lines(data, text, last):
    assert read(data) == (text, last)


@given(st.lists(st.lists(st.sampled_from(b"a \r\n\0\xc3\xa9")).map(bytes)))
def test_where_the_stream_is_split_makes_no_difference(pieces):
    assert read(*pieces) == read(b"".join(pieces))


def test_a_progress_bar_is_shown_now_and_then():
    lines = Lines()
    shown = [lines.feed(b"\r%d%%" % second, second) for second in range(1, 13)]
    assert "".join(shown) == "6%\n11%\n"


def test_an_endless_line_is_cut_in_bounded_memory():
    tracemalloc.start()
    try:
        text, last = read(*[b"x" * 60_000] * 500)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert text == last + "\n" == "x" * MAX_LINE + CUT + "\n"
    assert peak < 2**21
