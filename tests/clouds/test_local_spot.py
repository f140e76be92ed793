import json
import math
import time

import psutil
import pytest

from airflow_cloudsched.clouds.base import NoCapacity
from airflow_cloudsched.clouds.local import LocalCloud
from airflow_cloudsched.clouds.local_capacity import up_until
from airflow_cloudsched.clouds.local_settings import LocalSettings
from airflow_cloudsched.core.offers import Needs


def trace(folder, *ticks):
    file = folder / "trace.json"
    file.write_text(json.dumps({"metadata": {"gap_seconds": 360}, "data": ticks}))
    return (("local-a", str(file)),)


def replay(local, folder, *ticks, **fields):
    settings = LocalSettings(str(folder), 0, spot_traces=trace(folder.parent, *ticks), **fields)
    local.cloud = LocalCloud(settings, local.store)


def busy(local, **fields):
    local.launch(zone="local-a", **fields)
    local.submit("echo $$; exec sleep 100")
    return psutil.Process(int(local.until(lambda: local.runner.output("a", 0))))


def test_each_type_is_offered_on_demand_and_as_spot_in_each_zone(local):
    offers = [offer for offer in local.cloud.offers() if offer.fits(Needs(gpus=1))]
    assert [(offer.market, offer.zone, offer.per_hour / 1e9) for offer in offers] == [
        ("on-demand", "", 0.9),
        ("spot", "local-a", 0.3),
        ("spot", "local-b", 0.3),
    ]


def test_a_trace_starts_at_its_first_use_and_wraps_round(tmp_path):
    traces = trace(tmp_path, 1, 0, 1, 1)
    settings = LocalSettings(str(tmp_path), spot_traces=traces, trace_speed=36, trace_start_h=0.2)
    times = [1000, 1025, 1031, 1040]
    assert [up_until(settings, "local-a", now) for now in times] == [1030, 1030, 1031, 1070]
    assert up_until(settings, "local-b", 1031) == math.inf


def test_a_key_refused_for_capacity_never_launches(local, folder):
    replay(local, folder, 0)
    for zone in "local-a", "local-b":
        with pytest.raises(NoCapacity, match=zone):
            local.launch(zone=zone)
    assert (local.cloud.find("lab", "vm"), local.cloud.live("lab")) == (None, [])
    local.launch("on-demand")
    local.launch("elsewhere", zone="local-b")
    assert len(local.cloud.live("lab")) == 2


def test_a_vm_gets_its_notice_when_its_zone_goes_down_with_nobody_looking(local, folder):
    replay(local, folder, 1, *[0] * 500, trace_speed=360, notice_s=100)
    local.launch(zone="local-a")
    local.until(lambda: (beat := local.runner.heartbeat("vm")) and beat.ended == "revoked")
    assert local.ended().revoked == "terminated"
    local.launch(zone="local-a")  # a repeat, and no refusal


def test_a_revocation_without_notice_leaves_no_word(local):
    job = busy(local)
    local.cloud.revoke("lab", "vm", 0, "terminate")
    assert (local.ended().revoked, job.is_running()) == ("terminated", False)
    heartbeat = local.runner.heartbeat("vm")
    assert (heartbeat.ended, heartbeat.revoked_at, local.runner.result("a")) == (None, None, None)


@pytest.mark.parametrize(
    ("how", "notice_s", "state"), [("stop", 1, "stopped"), ("hibernate", 0, "hibernated")]
)
def test_a_stopped_vm_runs_nothing_and_is_live_until_it_is_ended(local, how, notice_s, state):
    job = busy(local)
    local.cloud.revoke("lab", "vm", notice_s, how)
    local.until(lambda: local.cloud.find("lab", "vm").revoked)
    stopped_by = time.time()
    [vm] = local.cloud.live("lab")
    assert (vm.revoked, vm.ended, job.is_running()) == (state, None, False)
    local.cloud.end("lab", "vm")
    assert (local.ended().revoked, local.ended().ended <= stopped_by) == (state, True)


@pytest.mark.parametrize("boot_s", [100])
def test_a_vm_stopped_while_booting_ends_when_its_lease_lapses(local):
    local.launch(zone="local-a", lease_s=3)
    local.cloud.revoke("lab", "vm", 0, "stop")
    assert local.ended().revoked == "stopped"


def test_a_vm_that_was_ended_is_not_revoked(local):
    local.launch(zone="local-a")
    local.cloud.end("lab", "vm")
    local.ended()
    for key in "vm", "unknown":
        local.cloud.revoke("lab", key, 0, "stop")
    assert local.ended().revoked is None
