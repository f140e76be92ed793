import pytest

from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.formats.predictions import read_runtimes


def test_runtimes_are_read_from_a_file_that_windows_saved(tmp_path):
    (tmp_path / "p.json").write_bytes('{\r\n"a": 3, "b": 0.5}'.encode("utf-16"))
    assert read_runtimes(tmp_path / "p.json") == {"a": 3, "b": 0.5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "must be an object"),
        ('{"a": -1}', "task 'a' has the runtime -1"),
        ('{"a": 1, "a": 2}', "duplicate key 'a'"),
        (None, "cannot be read"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, text, message):
    if text:
        (tmp_path / "p.json").write_text(text)
    with pytest.raises(BadInput, match=rf"p\.json: {message}"):
        read_runtimes(tmp_path / "p.json")
