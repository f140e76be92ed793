"""Escape times of the Mandelbrot set, and a measure of how much there is to see in a view."""

import math


def escape_time(c: complex, limit: int) -> float:
    """A smooth count of the steps that z -> z*z + c takes to leave, or 0 if it stays."""
    z = 0j
    for step in range(limit):
        z = z * z + c
        if abs(z) > 16:
            return step + 4 - math.log2(math.log(abs(z)))
    return 0.0


def detail(centre: complex, width: float, limit: int, samples: int) -> float:
    """Entropy of the escape times on a grid. Flat views and black views score low."""
    offsets = [width * ((n + 0.5) / samples - 0.5) for n in range(samples)]
    times = [escape_time(centre + complex(x, y), limit) for x in offsets for y in offsets]
    bands = [int(12 * math.log(time)) for time in times if time > 1]
    shares = [bands.count(band) / len(times) for band in set(bands)]
    return -sum(share * math.log(share) for share in shares)
