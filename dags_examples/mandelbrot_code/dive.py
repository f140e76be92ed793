"""Zoom in on the survey's best square. Each step needs the last, so this cannot be split."""

import json
from pathlib import Path

from escape import detail

_, x, y, width = max(json.loads(path.read_text()) for path in Path("survey").glob("*.json"))
centre = complex(x, y)
for _ in range(6):
    width /= 2
    nearby = [centre + complex(x, y) * width / 4 for x in range(-2, 3) for y in range(-2, 3)]
    centre = max(nearby, key=lambda candidate: detail(candidate, width, 700, 56))
    print(f"Looking at {centre:.7f}, {width:.1e} wide")
Path("view.json").write_text(json.dumps([centre.real, centre.imag, width]))
