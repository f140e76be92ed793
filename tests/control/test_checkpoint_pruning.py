"""A spot task on real local VMs, with no Airflow."""

import time

import pytest

from airflow_cloudsched.clouds.local_settings import LocalSettings
from airflow_cloudsched.control.checkpoint_pruning import prune
from airflow_cloudsched.control.controller import Controller, local_site
from airflow_cloudsched.control.opening import PoolKey, PoolRequest
from airflow_cloudsched.control.pool_step import step
from airflow_cloudsched.control.spot_opening import start_spot
from airflow_cloudsched.control.spot_reports import spot_report
from airflow_cloudsched.control.submission import JobRequest
from airflow_cloudsched.control.winding_down import wind_down_run
from airflow_cloudsched.core.files import read_refs
from airflow_cloudsched.core.money import DOLLAR
from airflow_cloudsched.core.offers import Needs
from airflow_cloudsched.core.pool_spec import PoolSpec, SpotSpec
from airflow_cloudsched.ledger.database import Ledger
from airflow_cloudsched.ledger.tables import PoolRow
from tests.support.real_airflow import until

# Counts its starts, and fails until the third.
COUNT = """
test -e c/constant || echo constant > c/constant
echo >> c/n; touch "$CLOUDSCHED_CHECKPOINT_READY"
cat c/constant; wc -l < c/n; test "$(wc -l < c/n)" -ge 3
"""


@pytest.fixture
def run_task(sqlite_url, tmp_path):
    controller = Controller(Ledger(sqlite_url))
    site = local_site("local", LocalSettings.from_extra({"boot_seconds": 0}, tmp_path))

    def closed(pool_id):
        step(controller, pool_id)
        with controller.ledger.read() as session:
            return session.get_one(PoolRow, pool_id).state == "closed"

    def run_task(run_id, name, command, inputs=None, outputs=None, **spot):
        spec = PoolSpec(
            (), spot=True, spot_task=SpotSpec(Needs(), checkpoint="c", keep_checkpoint=True, **spot)
        )
        files = {"inputs": read_refs(inputs, "in"), "outputs": read_refs(outputs, "out")}
        job = JobRequest((name, -1), repr(time.time()), command, **files)
        pool_id, _ = start_spot(
            controller, PoolRequest(PoolKey("d", run_id, name), site, spec, DOLLAR), job
        )
        until(lambda: closed(pool_id), name)
        prune(controller, pool_id, keep_newest=True)
        return spot_report(controller, pool_id)[0]["last_line"]

    yield run_task
    for run_id in "12":
        wind_down_run(controller, "d", run_id, "the test ended", time.time())


def test_a_later_run_resumes_from_what_pruning_keeps_if_its_inputs_have_the_same_bytes(
    run_task, tmp_path
):
    run_task("1", "make", "echo same > data", outputs=["data"])
    assert [run_task("1", "count", COUNT, ["data"]) for _ in range(3)] == ["1", "2", "3"]
    # The first attempt uploaded a file that the last checkpoint still uses, and the second none.
    assert len(list(tmp_path.glob("store/checkpoints/*/*/manifests"))) == 2
    run_task("2", "make", "echo same > data", outputs=["data"])
    assert run_task("2", "count", COUNT, ["data"], resume_from="1") == "4"
