"""The short form of the LIBSVM reader's fuzzing. Bounds checks take a process of their own."""

import re
import subprocess
import sys
from pathlib import Path


def test_the_reader_agrees_with_a_plain_one_and_stays_in_bounds() -> None:
    command = [sys.executable, "-m", "tests.drills.libsvm_fuzz", "--files=4000", "--seed=1"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    read, refused = map(int, re.search(r"(\d+) read, (\d+) refused", ran.stdout).groups())
    assert min(read, refused) > 1000
