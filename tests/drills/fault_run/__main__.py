"""The full fault run: `python -m tests.drills.fault_run`. It exits with 1 on any finding."""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.drills.fault_run.campaign import campaign
from tests.drills.fault_run.fleet import launched

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument("--form", choices=["s3", "deployed", "embedded"], default="s3", help=launched.__doc__)
parser.add_argument(
    "--jobs", type=int, default=1000, help="at least; more are added if a fault finds no work"
)
parser.add_argument("--rounds", type=int, default=10, help="each has every sort of fault once")
parser.add_argument("--seed", type=int, default=0, help="of the jobs, and of the faults' order and lengths")
options = parser.parse_args()

signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped then too.
folder = Path(tempfile.mkdtemp(prefix="optserve-fault-run-"))
print(f"The logs are in {folder}, which is kept if anything goes wrong.")
with launched(folder, options.form, concurrency=2) as fleet:
    report = campaign(fleet, options.seed, options.jobs, options.rounds)
print(report)
if report.findings:
    sys.exit(1)
shutil.rmtree(folder)
