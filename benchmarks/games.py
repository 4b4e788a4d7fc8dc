"""Races `auto` and the named methods against each solver of HiGHS, on large zero-sum games.

python -m benchmarks.games [--side 1500] [--tolerance 1e-2] [--games uniform]

Every entrant is graded by the bracket of the strategies that it returns.
"""

import argparse
import math
import time

import highspy
import numpy as np
from scipy import sparse

import optserve

LEAD = 25  # A peer is stopped at this many times auto's time, or after LEAST_SECONDS if that is later.
LEAST_SECONDS = 3.0
# HiGHS's solvers, each with the option that lets it stop early.
PEERS = {
    "pdlp": "pdlp_optimality_tolerance",
    "hipdlp": "pdlp_optimality_tolerance",
    "ipm": "ipm_optimality_tolerance",
    "simplex": None,
}


def blotto(rng, side):
    soldiers = math.isqrt(2 * side) - 1
    armies = np.array(
        [(a, b, soldiers - a - b) for a in range(soldiers + 1) for b in range(soldiers + 1 - a)]
    )
    return np.sign(armies[:, None] - armies).sum(axis=2).astype(float)


def burglar(rng, side):
    houses = np.arange(side)
    return abs(rng.standard_normal((side, 1))) * (1 - np.exp(-0.05 * abs(houses[:, None] - houses)))


def biased(rng, side):
    return rng.uniform(-1, 1, (side, side)) + rng.uniform(-1, 1, (side, 1)) + rng.uniform(-1, 1, side)


GAMES = {
    "uniform": lambda rng, side: rng.uniform(-1, 1, (side, side)),
    "biased": biased,
    "blotto": blotto,
    "burglar": burglar,
    "sparse": lambda rng, side: sparse.random_array((side, side), density=0.02, format="csr", rng=rng),
}


def width(payoffs, p, q):
    p, q = (np.maximum(s, 0) / np.maximum(s, 0).sum() for s in (p, q))
    return ((payoffs @ q).max() - (p @ payoffs).min()) / abs(payoffs).max()


def program(payoffs):
    """The least v with M q <= v, for a strategy q."""
    (rows, columns), lp = payoffs.shape, highspy.HighsLp()
    blocks = [[sparse.csc_array(payoffs), -np.ones((rows, 1))], [np.ones((1, columns)), None]]
    matrix = sparse.block_array(blocks, format="csc")
    lp.num_row_, lp.num_col_ = matrix.shape
    lp.col_cost_ = np.append(np.zeros(columns), 1)
    lp.col_lower_, lp.col_upper_ = np.append(np.zeros(columns), -np.inf), np.full(columns + 1, np.inf)
    lp.row_lower_, lp.row_upper_ = np.append(np.full(rows, -np.inf), 1), np.append(np.zeros(rows), 1)
    lp.a_matrix_.start_, lp.a_matrix_.index_, lp.a_matrix_.value_ = matrix.indptr, matrix.indices, matrix.data
    return lp


def highs_seconds(payoffs, lp, solver, tolerance, limit):
    """At the loosest setting that suffices, without building the program. Infinite if over the limit."""
    for rung in tolerance * np.array([10, 3, 1, 0.3, 0.1, 0.01]):
        options = {"output_flag": False, "solver": solver, "presolve": "off", "run_crossover": "off"}
        if PEERS[solver]:
            names = PEERS[solver], "primal_feasibility_tolerance", "dual_feasibility_tolerance"
            options |= dict.fromkeys(names, max(rung, 1e-10))
        highs = highspy.Highs()
        for name, value in (options | {"time_limit": limit}).items():
            assert highs.setOptionValue(name, value) == highspy.HighsStatus.kOk, name
        highs.passModel(lp)
        began = time.perf_counter()
        highs.run()
        seconds, solution = time.perf_counter() - began, highs.getSolution()
        if seconds >= limit:
            break
        with np.errstate(invalid="ignore"):
            if (
                width(payoffs, -np.array(solution.row_dual[:-1]), np.array(solution.col_value[:-1]))
                <= tolerance
            ):
                return seconds
    return math.inf


def our_seconds(payoffs, method, tolerance):
    """And the share of the matrix that the method's loop read."""
    optserve.solve(payoffs, kind="game", method=method, max_iterations=2)
    seconds = []
    while len(seconds) < 3 and sum(seconds) < 1:
        began = time.perf_counter()
        result = optserve.solve(payoffs, kind="game", method=method, tolerance=tolerance)
        seconds.append(time.perf_counter() - began)
    assert width(payoffs, result.row_strategy, result.column_strategy) <= tolerance
    return min(seconds), result.counters["passes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=1500)
    parser.add_argument("--tolerance", type=float, default=1e-2)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--methods", nargs="+", default=[], help="named methods to time beside auto")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    options = parser.parse_args()
    for name in options.games:
        payoffs = GAMES[name](np.random.default_rng(0), options.side)
        print(f"{name}, {payoffs.shape[0]:,} x {payoffs.shape[1]:,}")
        for method in (*options.methods, "auto"):
            ours, passes = our_seconds(payoffs, method, options.tolerance)
            print(f"  optserve {method:15} {ours * 1000:10.1f} ms  {passes:.3g} passes", flush=True)
        best = limit = max(LEAD * ours, LEAST_SECONDS)
        for solver in options.peers:
            seconds = highs_seconds(payoffs, program(payoffs), solver, options.tolerance, best)
            shown = f"{seconds * 1000:10.1f} ms" if seconds < best else f"not within {best * 1000:,.0f} ms"
            print(f"  HiGHS {solver:18} {shown}", flush=True)
            best = min(best, seconds)
        if options.peers:
            print(f"  ratio: {'over ' * (best == limit)}{best / ours:.1f}x")


if __name__ == "__main__":
    main()
