"""What a job needs, and the ways to get a VM."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from airflow_cloudsched.core.money import Money

_MICROSECONDS_PER_HOUR = 3600 * 10**6


@dataclass(frozen=True)
class Needs:
    cpus: float = 1
    memory: int = 0  # bytes
    gpus: int = 0


@dataclass(frozen=True)
class Offer:
    """One way to get a VM."""

    instance_type: str
    cpus: int
    memory: int  # bytes
    per_hour: Money
    boot_s: float  # expected time from launch to ready
    minimum_s: float = 60.0  # the shortest time that is billed
    stop_s: float = 0.0  # billed time from the lapse of a lease until the VM is gone
    zone: str = ""
    market: Literal["on-demand", "spot"] = "on-demand"
    gpus: int = 0

    @property
    def spot(self) -> bool:
        return self.market == "spot"

    def fits(self, needs: Needs) -> bool:
        return needs.cpus <= self.cpus and needs.memory <= self.memory and needs.gpus <= self.gpus

    def price(self, seconds: float) -> Money:
        """The price of a stretch of time, rounded up, with no minimum."""
        return -(-self.per_hour * round(seconds * 10**6) // _MICROSECONDS_PER_HOUR)

    def bill(self, seconds: float) -> Money:
        """The bill for a VM that lives this long."""
        return self.price(max(seconds, self.minimum_s))

    def seconds_for(self, amount: Money) -> float:
        """The longest stretch of time whose price is within `amount`."""
        return amount * _MICROSECONDS_PER_HOUR // self.per_hour / 10**6
