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
    assert [each.name for each in settings.types] == ["local.small", "local.medium", "local.large"]


@pytest.mark.parametrize("types", [{"big": BIG}, json.dumps({"big": BIG})])
def test_fields_may_arrive_as_text(types):
    settings = read(folder="/x", boot_seconds="1.5", minimum_seconds=0, instance_types=types)
    assert settings == LocalSettings("/x", 1.5, 0, (LocalType("big", 4, 2**34, 250_000_000),))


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
        ({"instance_types": {"big": BIG | {"gpus": 1}}}, "'big' has no setting 'gpus'"),
    ],
)
def test_a_bad_setting_is_named(extra, named):
    with pytest.raises(BadInput, match=named):
        read(**extra)
