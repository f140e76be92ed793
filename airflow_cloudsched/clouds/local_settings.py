"""The settings of the local cloud, and how a `cloudsched_local` connection gives them."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_cloudsched.core.money import DOLLAR, Money, from_usd
from airflow_cloudsched.core.sizes import parse_size
from airflow_cloudsched.errors import BadInput

_KEYS = ("folder", "boot_seconds", "minimum_seconds", "instance_types")
_TYPE_KEYS = ("cpus", "memory", "usd_per_hour")
_EXAMPLE = '{"small": {"cpus": 1, "memory": "4GiB", "usd_per_hour": 0.05}}'
_MAX_SECONDS = 86_400


@dataclass(frozen=True)
class LocalType:
    name: str
    cpus: int
    memory: int  # bytes
    per_hour: Money


DEFAULT_TYPES = (
    LocalType("local.small", 1, 4 * 2**30, 5 * DOLLAR // 100),
    LocalType("local.medium", 2, 8 * 2**30, 10 * DOLLAR // 100),
    LocalType("local.large", 8, 32 * 2**30, 40 * DOLLAR // 100),
)


@dataclass(frozen=True)
class LocalSettings:
    folder: str  # for the VMs' records and work folders
    boot_s: float = 5.0
    minimum_s: float = 60.0  # the shortest time that is billed
    types: tuple[LocalType, ...] = DEFAULT_TYPES
    stop_s: float = 5.0

    @classmethod
    def from_extra(cls, extra: Mapping[str, Any], default_folder: Path) -> LocalSettings:
        """Read a connection's extra. A blank field, which Airflow's form saves, is the default."""
        given = _filled(extra, _KEYS, "a cloudsched_local connection")
        return cls(
            folder=_folder(given["folder"])
            if "folder" in given
            else str(default_folder.absolute()),
            boot_s=_seconds(given.get("boot_seconds", cls.boot_s), "boot_seconds"),
            minimum_s=_seconds(given.get("minimum_seconds", cls.minimum_s), "minimum_seconds"),
            types=_types(given["instance_types"]) if "instance_types" in given else DEFAULT_TYPES,
        )


def _filled(fields: Mapping[str, Any], known: Sequence[str], what: str) -> dict[str, Any]:
    if unknown := [repr(key) for key in fields if key not in known]:
        raise BadInput(f"{what} has no setting {', '.join(unknown)}; it takes {', '.join(known)}")
    return {key: value for key, value in fields.items() if value is not None and str(value).strip()}


def _folder(value: object) -> str:
    # A relative path would name a different folder in each of Airflow's processes.
    if isinstance(value, str) and "\0" not in value:
        path = Path(value.strip())
        if path.parts[:1] == ("~",):
            path = path.expanduser()
        if path.is_absolute():
            return str(path)
    raise BadInput(f"folder must be an absolute path; got {value!r}")


def _number(value: object) -> float:
    """NaN, which fails every comparison, for what is not a number."""
    try:
        return float(str(value))
    except ValueError:
        return math.nan


def _seconds(value: object, what: str) -> float:
    seconds = _number(value)
    if not 0 <= seconds <= _MAX_SECONDS:
        raise BadInput(f"{what} must be a number from 0 to {_MAX_SECONDS:,}; got {value!r}")
    return seconds


def _types(value: object) -> tuple[LocalType, ...]:
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise BadInput(f"instance_types is not JSON ({error}); write {_EXAMPLE}") from error
    if not isinstance(value, Mapping) or not value:
        raise BadInput(f"instance_types must name one type or more, as {_EXAMPLE}; got {value!r}")
    return tuple(_type(name, fields) for name, fields in value.items())


def _type(name: object, fields: object) -> LocalType:
    what = f"instance type {name!r}"
    if not isinstance(name, str) or not name.strip() or not isinstance(fields, Mapping):
        raise BadInput(f"{what} must be written as {_EXAMPLE}; got {fields!r}")
    given = _filled(fields, _TYPE_KEYS, what)
    if missing := [key for key in _TYPE_KEYS if key not in given]:
        raise BadInput(f"{what} lacks {', '.join(missing)}; write {_EXAMPLE}")
    cpus = _number(given["cpus"])
    if not (cpus >= 1 and cpus.is_integer()):
        raise BadInput(f"cpus of {what} must be a whole number from 1 up; got {given['cpus']!r}")
    return LocalType(
        name=name,
        cpus=int(cpus),
        memory=parse_size(given["memory"], f"memory of {what}"),
        per_hour=from_usd(given["usd_per_hour"], f"usd_per_hour of {what}"),
    )
