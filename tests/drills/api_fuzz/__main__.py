"""A long run of Schemathesis: `python -m tests.drills.api_fuzz`. It exits with 1 on any finding."""

import argparse
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.drills.api_fuzz.campaign import SETTINGS, campaign, furnish
from tests.service.backing import Postgres
from tests.service.conftest import STACKS, started

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument("--form", choices=STACKS, default="deployed", help="of the server that it starts")
parser.add_argument("--examples", type=int, default=50, help="for each operation")
parser.add_argument("--phases", default="fuzzing", help="`coverage,fuzzing` adds 14,000 edge cases")
parser.add_argument("--seed", type=int, default=0, help="of the requests")
parser.add_argument("--only", default=".", help="a pattern of operations, such as 'POST /v1/jobs$'")
options = parser.parse_args()

with ExitStack() as held:
    postgres = held.enter_context(closing(Postgres())) if options.form == "deployed" else None
    stack = held.enter_context(started(Path(held.enter_context(TemporaryDirectory())), postgres, **SETTINGS))
    world = furnish(stack.client)
    report = campaign(stack, world, options.seed, options.examples, options.phases, options.only)
    print(report, flush=True)
sys.exit(not report.passed)
