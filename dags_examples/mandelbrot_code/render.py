"""Work out the escape times for one share of the picture's rows."""

import json
import sys
from pathlib import Path

from escape import escape_time

COLUMNS, ROWS = 900, 600

part, parts = int(sys.argv[1]), int(sys.argv[2])
x, y, width = json.loads(Path("view.json").read_text())
pixel = width / COLUMNS
corner = complex(x - pixel * COLUMNS / 2, y + pixel * ROWS / 2)
rows = {
    row: [round(escape_time(corner + pixel * complex(n, -row), 700), 2) for n in range(COLUMNS)]
    for row in range(part, ROWS, parts)
}
Path("rows").mkdir(exist_ok=True)
Path(f"rows/{part}.json").write_text(json.dumps(rows))
print(f"Rendered {len(rows)} rows")
