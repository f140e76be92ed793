"""The Ising model, cooled through its critical temperature by the Metropolis method.

The argument is a pause after each sweep, which stands in for a larger lattice.
"""

import math
import os
import pickle
import random
import signal
import sys
import time
from pathlib import Path

SIDE, SWEEPS = 96, 200
STATE = Path("ckpt/state.pickle")
READY = Path(os.environ["CLOUDSCHED_CHECKPOINT_READY"])
PROGRESS = Path(os.environ["CLOUDSCHED_PROGRESS"])

asked_to_save: list[int] = []
signal.signal(signal.SIGUSR1, lambda number, _: asked_to_save.append(number))

if STATE.exists():
    # The random generator is part of the state, or a resumed run would differ.
    sweep, spins, dice = pickle.loads(STATE.read_bytes())
    print(f"Going on from sweep {sweep}")
else:
    sweep, dice = 0, random.Random(1)
    spins = [[dice.choice((-1, 1)) for _ in range(SIDE)] for _ in range(SIDE)]

while sweep < SWEEPS:
    temperature = 3.0 - 1.5 * sweep / SWEEPS
    for y, row in enumerate(spins):
        above, below = spins[y - 1], spins[(y + 1) % SIDE]
        for x in range(SIDE):
            energy = 2 * row[x] * (above[x] + below[x] + row[x - 1] + row[(x + 1) % SIDE])
            if energy <= 0 or dice.random() < math.exp(-energy / temperature):
                row[x] = -row[x]
    sweep += 1
    time.sleep(float(sys.argv[1]))
    PROGRESS.write_text(str(sweep / SWEEPS))
    if sweep % 40 == 0:
        print(f"Sweep {sweep}: magnetisation {sum(map(sum, spins)) / SIDE**2:+.3f}")
    if asked_to_save or sweep % 10 == 0:
        asked_to_save.clear()
        READY.unlink(missing_ok=True)
        STATE.write_bytes(pickle.dumps((sweep, spins, dice)))
        READY.touch()

rows = ["".join("1" if spin > 0 else "0" for spin in row) for row in spins]
Path("spins.pbm").write_text("\n".join(["P1", f"{SIDE} {SIDE}", *rows, ""]))
