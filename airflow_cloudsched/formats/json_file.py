"""Read a JSON file that a person saved, within limits on its size and depth."""

from __future__ import annotations

import json
import reprlib
from collections import Counter
from pathlib import Path

from airflow_cloudsched.errors import BadInput

MAX_BYTES = 128 * 2**20
MAX_DEPTH = 64
MAX_SECONDS = 10**9  # about 30 years; beyond it a float loses the microseconds that bills count


def read_json(path: Path) -> object:
    """UTF-8, UTF-16 and UTF-32 read alike, with or without a byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{path}: is larger than the limit of {MAX_BYTES // 2**20} MiB")
    too_deep = BadInput(f"{path}: is nested deeper than the limit of {MAX_DEPTH} levels")
    try:
        document: object = json.loads(data, object_pairs_hook=_without_duplicates)
    except RecursionError:
        raise too_deep from None
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: byte {error.start} is not text; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise BadInput(f"{path}: is not valid JSON at {where}: {error.msg}") from None
    except ValueError as error:
        raise BadInput(f"{path}: {error}") from None
    if _too_deep(document):
        raise too_deep
    return document


def seconds(value: object, task: str) -> float:
    """Check one task's runtime."""
    if isinstance(value, bool) or not (
        isinstance(value, int | float) and 0 <= value <= MAX_SECONDS
    ):
        raise BadInput(
            f"task {task!r} has the runtime {reprlib.repr(value)}; "
            f"it must be a number of seconds from 0 to {MAX_SECONDS:,}"
        )
    return float(value)


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    members = dict(pairs)
    if len(members) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        owner = f" of {members['id']!r}" if isinstance(members.get("id"), str) else ""
        raise BadInput(f"duplicate key {key!r} in one object{owner}; keep only one")
    return members


def _too_deep(document: object) -> bool:
    level = [document] if isinstance(document, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            member
            for holder in level
            for member in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(member, dict | list)
        ]
    return bool(level)
