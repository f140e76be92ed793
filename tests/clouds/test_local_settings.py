import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from airflow_cloudsched.clouds.local_settings import LocalSettings, LocalType
from airflow_cloudsched.errors import BadInput

BIG = {"cpus": "4", "memory": "16GiB", "usd_per_hour": "0.25"}


def read(**extra):
    return LocalSettings.from_extra(extra, Path("/default"))


@pytest.mark.parametrize("blank", [None, "", " "])
def test_blank_fields_mean_the_defaults(blank):
    settings = read(folder=blank, boot_seconds=blank, minimum_seconds=blank, instance_types=blank)
    assert settings == read() == LocalSettings("/default", boot_s=5, minimum_s=60)
    sizes = [each.name.removeprefix("local.") for each in settings.types]
    assert sizes == ["small", "medium", "large", "gpu"]


@pytest.mark.parametrize("types", [{"big": BIG}, json.dumps({"big": BIG})])
def test_fields_may_arrive_as_text(types):
    settings = read(folder="/x", boot_seconds="1.5", minimum_seconds=0, instance_types=types)
    assert settings == LocalSettings("/x", 1.5, 0, (LocalType("big", 4, 2**34, 250_000_000),))


def test_spot_fields_may_arrive_as_text(tmp_path):
    trace = tmp_path / "trace.json"
    trace.write_text('{"metadata": {"gap_seconds": 360}, "data": [1]}')
    traces = json.dumps({"east": str(trace)})
    settings = read(
        instance_types={"big": BIG | {"gpus": "2", "spot_usd_per_hour": "0.1"}},
        notice_seconds="0",
        revoke_by="stop",
        spot_traces=traces,
        trace_speed="60",
        trace_start="1.5",
    )
    assert (settings.types[0].gpus, settings.types[0].spot_price) == (2, 100_000_000)
    assert (settings.zones, settings.notice_s, settings.revoke_by) == (("east",), 0, "stop")
    assert (settings.trace_speed, settings.trace_start_h) == (60, 1.5)
    adapter = TypeAdapter(LocalSettings)
    assert adapter.validate_json(adapter.dump_json(settings)) == settings
    assert read(spot_traces=traces, zones="east, west").zones == ("east", "west")
    with pytest.raises(BadInput, match="spot_traces names 'east'"):
        read(spot_traces=traces, zones=["west"])


def test_stored_settings_need_no_spot_fields():
    types = [{"name": "a", "cpus": 1, "memory": 1, "per_hour": 30}]
    settings = TypeAdapter(LocalSettings).validate_python({"folder": "/x", "types": types})
    assert (settings.zones, settings.types[0].spot_price) == (("local-a", "local-b"), 10)


def test_settings_round_trip_through_json():
    adapter = TypeAdapter(LocalSettings)
    assert adapter.validate_json(adapter.dump_json(read())) == read()


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"boot_secs": 1}, "no setting 'boot_secs'"),
        ({"boot_seconds": -1}, "boot_seconds"),
        ({"boot_seconds": "nan"}, "boot_seconds"),
        ({"minimum_seconds": True}, "minimum_seconds"),
        ({"folder": "relative"}, "folder"),
        ({"folder": 3}, "folder"),
        ({"instance_types": "{big"}, "instance_types is not JSON"),
        ({"instance_types": ["big"]}, "instance_types"),
        ({"instance_types": {}}, "instance_types"),
        ({"instance_types": {"big": 4}}, "'big'"),
        ({"instance_types": {"big": BIG | {"usd_per_hour": None}}}, "'big' lacks usd_per_hour"),
        ({"instance_types": {"big": BIG | {"usd_per_hour": 0}}}, "usd_per_hour of .*'big'"),
        ({"instance_types": {"big": BIG | {"cpus": 1.5}}}, "cpus of .*'big'"),
        ({"instance_types": {"big": BIG | {"memory": 16}}}, "memory of .*'big'"),
        ({"instance_types": {"big": BIG | {"tpus": 1}}}, "'big' has no setting 'tpus'"),
        ({"instance_types": {"big": BIG | {"gpus": -1}}}, "gpus of .*'big'"),
        ({"instance_types": {"big": BIG | {"spot_usd_per_hour": 0}}}, "spot_usd_per_hour of"),
        ({"zones": "a,,b"}, "zones"),
        ({"zones": {"a": 1}}, "zones"),
        ({"notice_seconds": -1}, "notice_seconds"),
        ({"revoke_by": "pause"}, "revoke_by"),
        ({"spot_traces": "{a"}, "spot_traces is not JSON"),
        ({"spot_traces": ["a"]}, "spot_traces"),
        ({"spot_traces": {"a": "relative.json"}}, "'a' in spot_traces must be an absolute path"),
        ({"spot_traces": {"a": "/absent.json"}}, "/absent.json"),
        ({"trace_speed": 0}, "trace_speed"),
        ({"trace_start": -1}, "trace_start"),
    ],
)
def test_a_bad_setting_is_named(extra, named):
    with pytest.raises(BadInput, match=named):
        read(**extra)
