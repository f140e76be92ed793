"""From a store's URL to the store."""

from __future__ import annotations

from airflow_cloudsched.agent import store as agent_store
from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.stores.base import Store


def open_store(url: str) -> Store:
    try:
        return agent_store.open_store(url)
    except ValueError as error:
        raise BadInput(str(error)) from error
