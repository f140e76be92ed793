"""Colour the rows, and write them as a PNG file."""

import json
import math
import struct
import zlib
from pathlib import Path


def colour(time: float) -> bytes:
    if not time:
        return bytes(3)
    angle = 4 * math.log(time)
    return bytes(int(127.5 * (1 + math.cos(angle + shift))) for shift in (0.0, 0.6, 1.2))


def chunk(kind: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


rows = {}
for path in Path("rows").glob("*.json"):
    rows.update({int(number): row for number, row in json.loads(path.read_text()).items()})
width, height = len(rows[0]), len(rows)
pixels = b"".join(b"\0" + b"".join(map(colour, rows[number])) for number in range(height))
header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
image = header + chunk(b"IDAT", zlib.compress(pixels)) + chunk(b"IEND", b"")
Path("mandelbrot.png").write_bytes(b"\x89PNG\r\n\x1a\n" + image)
print(f"Painted {width} x {height} pixels")
