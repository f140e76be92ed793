import json

import pytest

from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.formats.spot_trace import read_trace


def trace(gap, data):
    return {"metadata": {"gap_seconds": gap}, "data": data}


@pytest.mark.parametrize(
    ("gap", "data", "ticks"),
    [
        (360, [4, 0, 1], [True, False, True]),
        (360.0, [1.0, False, True], [True, False, True]),
        (720, [1, 0], [True, True, False, False]),
        (180, [1, 1, 1, 0], [True, False]),
        (180, [1, 1, 1, 1, 0], [True, False]),
        (300, [1, 1, 1, 1, 1, 0], [True, True, True, True, False]),
    ],
)
def test_a_tick_has_capacity_only_if_all_of_its_samples_do(tmp_path, gap, data, ticks):
    (tmp_path / "z.json").write_text(json.dumps(trace(gap, data)))
    assert read_trace(tmp_path / "z.json") == tuple(ticks)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_trace_that_windows_saved_reads_the_same(tmp_path, encoding):
    text = json.dumps(trace(360, [1, 0]), indent=1).replace("\n", "\r\n")
    (tmp_path / "z.json").write_bytes(text.encode(encoding))
    assert read_trace(tmp_path / "z.json") == (True, False)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([1, 0], "must be an object"),
        ({"data": [1]}, "has no metadata.gap_seconds"),
        (trace(0, [1]), "gap_seconds is 0"),
        (trace("300", [1]), "gap_seconds is '300'"),
        (trace(360, None), "has no list of samples"),
        (trace(360, [1, None]), r"data\[1\] is None"),
        (trace(360, [1, -1]), r"data\[1\] is -1"),
        (trace(360, [float("nan")]), r"data\[0\] is nan"),
        (trace(360, []), "is shorter than one tick"),
        (trace(10**9, [1]), "lasts 2,777,777 ticks"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, document, message):
    (tmp_path / "z.json").write_text(json.dumps(document))
    with pytest.raises(BadInput, match=rf"z\.json: {message}"):
        read_trace(tmp_path / "z.json")
