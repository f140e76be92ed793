"""Sizes of memory and disk, as whole bytes."""

from __future__ import annotations

import math
import re
from fractions import Fraction

from airflow_cloudsched.errors import BadInput

_BINARY = {"PiB": 2**50, "TiB": 2**40, "GiB": 2**30, "MiB": 2**20, "KiB": 2**10}
_DECIMAL = {"PB": 10**15, "TB": 10**12, "GB": 10**9, "MB": 10**6, "kB": 10**3, "B": 1}
_UNITS = {name.lower(): size for name, size in (_BINARY | _DECIMAL).items()}
_SIZE = re.compile(r"\s*([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})\s*([A-Za-z]*)\s*")
_MAX_BYTES = 2**63 - 1  # fits a 64-bit column


def parse_size(value: object, what: str) -> int:
    """Read a size such as "8GiB" or "512 MB", rounded up to a byte. `what` names it in errors."""
    match = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if match is None or match[2].lower() not in _UNITS:
        raise BadInput(
            f"{what} must be a size such as '8GiB' or '512MB'; got {value!r}. "
            "Sizes carry units: B, kB, MB, GB, TB, KiB, MiB, GiB or TiB."
        )
    size = math.ceil(Fraction(match[1]) * _UNITS[match[2].lower()])
    if size > _MAX_BYTES:
        raise BadInput(f"{what} is too large; got {value!r}")
    return size


def show_size(size: int) -> str:
    """Format for people, in binary units, to two decimal places at most."""
    for name, unit in _BINARY.items():
        if size >= unit:
            return f"{size / unit:.2f}".rstrip("0").rstrip(".") + name
    return f"{size}B"
