"""Read a record of one zone's spot capacity, as ticks that have capacity or do not."""

from __future__ import annotations

import math
import reprlib
from fractions import Fraction
from itertools import pairwise
from pathlib import Path

from airflow_cloudsched.errors import BadInput
from airflow_cloudsched.formats.json_file import MAX_SECONDS, read_json

TICK_S = 360
MAX_SAMPLES = 5_000_000
MAX_TICKS = 500_000  # 5.7 years

_NUMBER = (int, float)
_SHAPE = '{"metadata": {"gap_seconds": 300}, "data": [1, 1, 0]}'


def read_trace(path: Path) -> tuple[bool, ...]:
    """Whether each tick has capacity. One sample without it makes its whole tick unavailable."""
    document = read_json(path)
    try:
        return _resample(*_parse(document))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _parse(document: object) -> tuple[bytes, Fraction]:
    if not isinstance(document, dict):
        raise BadInput(f"must be an object, as in {_SHAPE}")
    metadata, data = document.get("metadata"), document.get("data")
    if not isinstance(metadata, dict) or "gap_seconds" not in metadata:
        raise BadInput(f"has no metadata.gap_seconds, as in {_SHAPE}")
    gap = metadata["gap_seconds"]
    if isinstance(gap, bool) or not (isinstance(gap, int | float) and 0 < gap <= MAX_SECONDS):
        raise BadInput(
            f"gap_seconds is {reprlib.repr(gap)}; "
            f"it must be a number above 0 and at most {MAX_SECONDS:,}"
        )
    if not isinstance(data, list):
        raise BadInput(f"has no list of samples under data, as in {_SHAPE}")
    if len(data) > MAX_SAMPLES:
        raise BadInput(f"has {len(data):,} samples; the limit is {MAX_SAMPLES:,}")
    for index, count in enumerate(data):
        if not (isinstance(count, _NUMBER) and 0 <= count < math.inf):
            raise BadInput(
                f"data[{index}] is {reprlib.repr(count)}; it must be a number of VMs, 0 or more"
            )
    return bytes(map(bool, data)), Fraction(str(gap))


def _resample(samples: bytes, gap: Fraction) -> tuple[bool, ...]:
    ticks = len(samples) * gap // TICK_S
    if not ticks:
        raise BadInput(f"is shorter than one tick of {TICK_S} s")
    if ticks > MAX_TICKS:
        raise BadInput(f"lasts {ticks:,} ticks of {TICK_S} s; the limit is {MAX_TICKS:,}")
    samples_in, per_ticks = (TICK_S / gap).as_integer_ratio()
    firsts = [tick * samples_in // per_ticks for tick in range(ticks)]
    if gap >= TICK_S:
        return tuple(samples[first] > 0 for first in firsts)
    return tuple(0 not in samples[first:end] for first, end in pairwise([*firsts, len(samples)]))
