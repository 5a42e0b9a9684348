"""A day on 2,000 slots. Run with: python simulated_day.py [JOBS [TICK]]"""

import hashlib
import sys
import tempfile
import time
from pathlib import Path

from pyschedd.testing import Pool

count = int(sys.argv[1]) if sys.argv[1:] else 100_000
knobs = {"PYSCHEDD_CLOCK_TICK": sys.argv[2] if sys.argv[2:] else 60}

with tempfile.TemporaryDirectory() as directory, Pool(knobs, simulated=True, manual_clock=True) as pool:
    pool.simulate(duration="60 + (ProcId * 7919) % 3200")
    pool.add_machines("node", 250, Cpus=8, Memory=32000)
    log, start_time = Path(directory, "log"), time.perf_counter()
    pool.submit({"executable": "/bin/true", "log": str(log)}, count)
    pool.advance(days=1)
    seconds, events = time.perf_counter() - start_time, log.read_bytes()
    done = events.count(b"Job terminated.")
    print(f"{done} jobs in {seconds:.1f} s; the log's digest is {hashlib.sha256(events).hexdigest()[:16]}")
