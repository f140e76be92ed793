"""The `cloudsched_local` connection."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow.sdk import BaseHook

from airflow_cloudsched.clouds.local_settings import LocalSettings
from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.hooks import settings


class LocalCloudHook(BaseHook):
    conn_name_attr = "cloud_conn_id"
    default_conn_name = "local"
    conn_type = "cloudsched_local"
    hook_name = "Cloudsched: local VMs"

    def __init__(self, cloud_conn_id: str = default_conn_name) -> None:
        super().__init__()
        self.cloud_conn_id = cloud_conn_id

    def test_connection(self) -> tuple[bool, str]:
        try:
            extra = self.get_connection(self.cloud_conn_id).extra_dejson
            folder = Path(local_settings(extra).folder)
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except (BadInput, OSError) as error:
            return False, str(error)
        return True, f"Local VMs will run in {folder}, at pretend prices."


def local_settings(extra: Mapping[str, Any]) -> LocalSettings:
    return LocalSettings.from_extra(extra, Path(settings.text("local_folder")))
