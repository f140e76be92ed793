"""The list of what a checkpoint holds, and where each file's bytes are."""

from __future__ import annotations

import hashlib
import json
from typing import NamedTuple

from . import protocol
from .files import inside
from .tree import BadFile


class Entry(NamedTuple):
    path: str
    kind: str  # as in a listing
    executable: bool
    mtime_ns: int
    source: str  # a file's blob, whose key ends in its SHA-256; or where a link leads


def encode(entries: list[Entry]) -> bytes:
    return protocol.encode({"entries": entries, "sha256": _digest(entries)})


def decode(data: bytes, key: str) -> list[Entry]:
    try:
        fields = protocol.decode(data, key)
        if fields["sha256"] != _digest(fields["entries"]):
            raise BadFile(f"{key} does not match its hash")
        return [Entry(inside(path), *rest) for path, *rest in fields["entries"]]
    except protocol.ProtocolError as error:
        raise BadFile(str(error)) from error
    except (KeyError, TypeError, ValueError) as error:
        raise BadFile(f"{key} is not the manifest of a checkpoint") from error


def hash_of_blob(key: str) -> str:
    return key.rpartition("/")[2]


def _digest(entries: object) -> str:
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()
