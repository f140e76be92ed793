"""Read a JSON object of task id to seconds."""

from __future__ import annotations

from pathlib import Path

from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.formats.json_file import read_json, seconds


def read_runtimes(path: Path) -> dict[str, float]:
    document = read_json(path)
    if not isinstance(document, dict):
        raise BadInput(f'{path}: must be an object of task id to seconds, as in {{"align": 90}}')
    try:
        return {task: seconds(value, task) for task, value in document.items()}
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
