"""The phrases that several logs share."""

from __future__ import annotations

from datetime import UTC, datetime

from airflow_cloudsched.core.budget import window
from airflow_cloudsched.core.money import show
from airflow_cloudsched.ledger.tables import SiteRow, VMRow


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def pretend(site: SiteRow) -> str:
    return " (pretend money)" if site.pretend else ""


def describe(vm: VMRow, site: SiteRow) -> str:
    """As in "vm-3 (local.small, $0.05/h pretend)"."""
    price = f"{show(vm.offer.per_hour)}/h{' pretend' if site.pretend else ''}"
    return f"{vm.name} ({', '.join(filter(None, (vm.offer.instance_type, vm.offer.zone, price)))})"


def moment(at: float, now: float) -> str:
    """The time of day, with the date unless it is today."""
    today = window("day", at) == window("day", now)
    return datetime.fromtimestamp(at, UTC).strftime("%H:%M UTC" if today else "%b %d %H:%M UTC")
