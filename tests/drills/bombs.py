"""Small files that are past a limit, each tried in a process with little memory and time.

`python -m tests.drills.bombs FOLDER` prints, for each file there, its name and the refusal.
"""

import resource
import sys
import time
from pathlib import Path

import pyarrow as pa

from optserve import InputError
from optserve.data import Limits, load
from optserve_worker.child.parsing import bounded_memory

MEMORY_BYTES, FILE_BYTES, SECONDS = 1536 * 2**20, 2**30, 20
# Only an input that really is large reaches the defaults of these two.
LIMITS = Limits(levels=1000, parts=100)

pa.set_memory_pool(pa.system_memory_pool())  # The default one reserves a gigabyte at once.
resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_BYTES, FILE_BYTES))
for file in sorted(Path(sys.argv[1]).iterdir()):
    started = time.process_time()
    resource.setrlimit(resource.RLIMIT_CPU, (int(started) + SECONDS, resource.RLIM_INFINITY))
    print(file.name, end="\t", flush=True)
    try:
        with bounded_memory(MEMORY_BYTES):
            load(file, limits=LIMITS)
        print("accepted")
    except InputError as error:
        print(f"{time.process_time() - started:.1f} s: {error}")
