import json

import pytest

from airflow_cloudsched.core.workflow import Task
from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.formats import json_file
from airflow_cloudsched.formats.wfformat import read_workflow

A, B = {"id": "é", "children": ["b"]}, {"id": "b", "parents": []}
RUN_A = {"id": "é", "runtimeInSeconds": 1.5, "command": {"program": "split"}}
RUN_B = {"id": "b", "runtimeInSeconds": 0}


def document(specified=(A, B), executed=(RUN_A, RUN_B)):
    body = {"specification": {"tasks": specified}, "execution": {"tasks": executed}}
    return json.dumps({"workflow": body}, indent=1, ensure_ascii=False)


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", time_scale=1.0):
        (tmp_path / "flow.json").write_bytes(text.encode(encoding))
        return list(read_workflow(tmp_path / "flow.json", time_scale).tasks.values())

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding):
    tasks = read(document().replace("\n", "\r\n"), encoding, time_scale=10)
    assert tasks == [Task("é", (), 15.0, family="split"), Task("b", ("é",), 0.0)]


def test_the_flat_layout_of_version_1_4_is_read(read):
    tasks = [
        {"name": "a", "id": "ID1", "category": "split", "runtimeInSeconds": 2},
        {"name": "b", "parents": ["a"], "runtime": 3},
    ]
    found = read(json.dumps({"workflow": {"tasks": tasks}}))
    assert found == [Task("a", (), 2, family="split"), Task("b", ("a",), 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (document([A, B | {"children": ["é"]}]), "'é' depends on itself"),
        (document([A, B | {"parents": ["x"]}]), "'b' has an unknown parent, 'x'"),
        (document([A, B | {"children": ["x"]}]), "'b' has an unknown child, 'x'"),
        (document([A, B | {"parents": "é"}]), "'b' needs a list of ids"),
        (document([A, B, B]), "duplicate task id 'b'"),
        (document([A, 7]), r"tasks\[1\] needs an \"id\""),
        (document([B]), "'é' is in workflow.execution but not"),
        (document(executed=[RUN_A]), "'b' has no runtime"),
        *[
            (document(executed=[RUN_A, RUN_B | {"runtimeInSeconds": bad}]), "'b' has the runtime")
            for bad in (-1, "5", None, True, float("nan"), float("inf"), 10**400)
        ],
        (document().replace('"parents": []', '"parents": [], "parents": []'), "'parents' .* 'b'"),
        (document([], []), "has no tasks"),
        ("[]", "not a WfFormat file"),
        ("", "not valid JSON at line 1"),
        ("[" * 65 + "]" * 65, "nested deeper than the limit of 64"),
        ("[" * 100_000, "nested deeper than the limit of 64"),
    ],
    ids=lambda value: value[:25],
)
def test_an_error_names_the_file_and_the_cause(read, text, message):
    with pytest.raises(BadInput, match=rf"flow\.json: .*{message}"):
        read(text)


def test_text_in_a_legacy_encoding_is_refused(read):
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read(document(), "cp1252")


def test_a_file_past_the_size_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr(json_file, "MAX_BYTES", 10)
    with pytest.raises(BadInput, match="larger than the limit"):
        read(document())
