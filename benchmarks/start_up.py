"""How soon `optserve serve` is ready, and has finished a first job, on a home that it has used before.

python -m benchmarks.start_up [--repeats 3]
"""

import argparse
import statistics
import time
from contextlib import closing

from benchmarks.round_trip import TINY_PROBLEM, upload_tiny
from benchmarks.serving import Caller, server
from tests.service.backing import eventually
from tests.service.stack import Json, Stack


def restart(stack: Stack, spec: Json) -> tuple[float, float]:
    stack.api.terminate()
    stack.api.wait()
    began = time.perf_counter()
    stack.api = stack.spawn("serve", "--port", stack.port, "--home", stack.home)
    eventually(lambda: Caller(stack.port).send("GET", "/readyz"), ConnectionError)
    ready = time.perf_counter() - began
    with closing(Caller(stack.port)) as caller:
        caller.solve(spec)
    return ready, time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with server(embedded=True, warm_up=True, gpu=True) as stack:
        with closing(Caller(stack.port)) as caller:
            spec = {"dataset": upload_tiny(caller), "problem": TINY_PROBLEM}
            caller.solve(spec)
        runs = [restart(stack, spec) for _ in range(options.repeats)]
    ready, finished = map(statistics.median, zip(*runs, strict=True))
    print(f"Ready in {ready:.2f} s. A first job is finished in {finished:.2f} s.")


if __name__ == "__main__":
    main()
