"""Zoom in on the survey's best square. Each step needs the last, so this cannot be split."""

import json
import os
from pathlib import Path

from escape import detail

ready = Path(os.environ["CLOUDSCHED_CHECKPOINT_READY"])
state = Path("ckpt/state.json")

if state.exists():
    level, x, y, width = json.loads(state.read_text())
    print(f"Going on from level {level}")
else:
    level = 0
    _, x, y, width = max(json.loads(path.read_text()) for path in Path("survey").glob("*.json"))
centre = complex(x, y)
while level < 6:
    level, width = level + 1, width / 2
    nearby = [centre + complex(x, y) * width / 4 for x in range(-2, 3) for y in range(-2, 3)]
    centre = max(nearby, key=lambda candidate: detail(candidate, width, 700, 56))
    print(f"Level {level}: {centre:.7f}, {width:.1e} wide")
    ready.unlink(missing_ok=True)
    state.write_text(json.dumps([level, centre.real, centre.imag, width]))
    ready.touch()
Path("view.json").write_text(json.dumps([centre.real, centre.imag, width]))
