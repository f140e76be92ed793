import json

import pytest

from airflow_cloudsched.runners.agent import AgentRunner
from airflow_cloudsched.runners.base import JobSpec, StoredFile
from airflow_cloudsched.stores.folder import FolderStore


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path)


@pytest.fixture
def runner(store):
    return AgentRunner(store)


def test_orders_survive_being_kept_as_json(runner):
    job = JobSpec("true", {"A": "b"}, "code/x", (StoredFile("in", "k", 1),), ("out/",), 5.0)
    for order in runner.lease_order(1.5), runner.run_order("a", job), runner.cancel_order("a"):
        assert json.loads(json.dumps(order)) == order


def test_an_order_never_changes_once_sent(runner, store):
    runner.send("vm", 1, runner.lease_order(10))
    runner.send("vm", 1, runner.lease_order(20))
    assert json.loads(store.read("vms/vm/orders/1.json"))["until"] == 10


def test_what_is_not_yet_written_is_none(runner):
    assert (runner.heartbeat("vm"), runner.result("a"), runner.output("a", 0)) == (None,) * 3


@pytest.mark.parametrize(
    ("document", "problem"),
    [
        (b"", "is corrupt"),
        (b"\xff\xfe\xfd", "is corrupt"),
        (b"[]", "is corrupt"),
        (b'{"version": 1}', "is corrupt"),
        (b'{"version": 1, "at": "noon", "outcome": "great"}', "is corrupt"),
        (b'{"version": 2}', "has protocol version 2"),
    ],
)
def test_a_bad_document_is_an_os_error_that_names_its_key(runner, store, document, problem):
    store.write("vms/vm/heartbeat.json", document)
    store.write("attempts/a/result.json", document)
    with pytest.raises(OSError, match=f"vms/vm/heartbeat.json {problem}"):
        runner.heartbeat("vm")
    with pytest.raises(OSError, match=f"attempts/a/result.json {problem}"):
        runner.result("a")
