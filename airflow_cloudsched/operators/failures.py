"""Raise our errors so that Airflow retries only those that a retry can mend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from airflow.sdk.exceptions import AirflowFailException, AirflowTaskTimeout

from airflow_cloudsched.errors import CloudschedError, JobTimedOut, revive


@contextmanager
def airflow_failures() -> Iterator[None]:
    try:
        yield
    except JobTimedOut as error:
        raise AirflowTaskTimeout(str(error)) from None
    except CloudschedError as error:
        if error.retry:
            raise
        # Still an instance of our class, so that a failure callback can tell the kinds apart.
        kind = type(error)
        final = type(kind.__name__, (kind, AirflowFailException), {"__module__": kind.__module__})
        raise final(str(error)) from None


def raise_failure_in(event: Mapping[str, Any]) -> None:
    if event.get("failure"):
        raise revive(event["failure"], event["message"])
