"""Score one share of the squares that cover the set's upper half."""

import json
import sys
from pathlib import Path

from escape import detail

WIDTH = 0.025

part, parts = int(sys.argv[1]), int(sys.argv[2])
squares = [complex(-2 + WIDTH * x, WIDTH * y) for x in range(100) for y in range(46)][part::parts]
scores = [(detail(centre, WIDTH, 300, 14), centre.real, centre.imag, WIDTH) for centre in squares]
Path("survey").mkdir(exist_ok=True)
Path(f"survey/{part}.json").write_text(json.dumps(max(scores)))
print(f"Best of {len(squares)} squares: detail {max(scores)[0]:.2f}")
