"""Turn a `cloud_conn_id` into a site."""

from __future__ import annotations

from airflow.sdk import BaseHook
from airflow.sdk.exceptions import AirflowNotFoundException

from airflow_cloudsched.control.controller import local_site
from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.hooks.local import LocalCloudHook, local_settings
from airflow_cloudsched.ledger.tables import SiteRow


def find_site(conn_id: str) -> SiteRow:
    """The id "local" works with no connection, and a `cloudsched_local` one may refine it."""
    try:
        conn = BaseHook.get_connection(conn_id)
    except AirflowNotFoundException:
        conn = None
    if conn is not None and conn.conn_type == LocalCloudHook.conn_type:
        try:
            return local_site(conn_id, local_settings(conn.extra_dejson))
        except BadInput as error:
            raise BadInput(f"connection {conn_id!r}: {error}") from None
    if conn_id == LocalCloudHook.default_conn_name:
        return local_site(conn_id, local_settings({}))
    found = "there is no such connection" if conn is None else f"its type is {conn.conn_type!r}"
    raise BadInput(
        f"cloud_conn_id is {conn_id!r}, but {found}. Give 'local', or the id of a connection"
        " of type cloudsched_local."
    )
