"""No kernel is compiled twice, and a warm-up leaves none for a job."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
from numba.core import event

import optserve
from optserve import jit, spinning, warming
from tests.core import oracle


def compiled_by(work):
    with event.install_recorder("numba:compile") as compiled:
        work()
    return [happening.data["dispatcher"].__name__ for _, happening in compiled.buffer]


def run_python(program, *arguments, **environment):
    command, environment = [sys.executable, "-c", program, *arguments], os.environ | environment
    run = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert run.returncode == 0, run.stderr
    return run.stdout


def run_kernels_that_enclose_others():
    case = oracle.generated(0, 300, 3, "hinge", l2=0.1)
    for method in ("sdca", "sgd"):
        case.solve(method, max_iterations=1)
    optserve.solve(case.X, kind="neighbors", method="site-lists").index.query(case.X[:2], k=1)


def test_a_process_that_was_started_in_another_way_compiles_nothing():
    run_kernels_that_enclose_others()
    program = f"from {__name__} import *; print(compiled_by(run_kernels_that_enclose_others))"
    assert run_python(program) == "[]\n"


def test_processes_that_compile_one_kernel_at_once_keep_every_signature(tmp_path):
    (tmp_path / "doubling.py").write_text(
        "from optserve import jit\n@jit.kernel\ndef double(x): return x + x"
    )
    program = """
import sys, numpy
from doubling import double
print([double(numpy.dtype(name).type(3)) for name in sys.argv[1:]], len(double.stats.cache_hits))
"""
    names, path = ["int8", "int64", "float32", "float64"], os.pathsep.join([str(tmp_path), *sys.path])
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(lambda name: run_python(program, name, PYTHONPATH=path), names))
    assert run_python(program, *names, PYTHONPATH=path) == "[6, 6, 6.0, 6.0] 4\n"


def test_the_compiling_process_stands_still_between_steps_and_is_started_only_once():
    mark = jit.mark(spinning.watch, "common")
    mark.unlink(missing_ok=True)
    others, steps = set(psutil.Process().children()), warming._compiled_aside("common")
    next(steps)
    (compiler,) = set(psutil.Process().children()) - others
    assert os.WIFSTOPPED(os.waitpid(compiler.pid, os.WUNTRACED)[1])
    list(steps)
    assert mark.exists()
    assert not list(warming._compiled_aside("common"))
    assert compiled_by(optserve.warm_up) == []


def run_other_jobs():
    for seed, (rows, columns, density) in enumerate(
        ((900, 7, 1), (60_000, 50, 1), (20_000, 200, 0.05), (150, 2500, 1))
    ):
        for loss, l1 in (
            ("logistic", 0),
            ("logistic", 0.02),
            ("squared", 0),
            ("squared", 0.05),
            ("hinge", 0),
        ):
            case = oracle.generated(seed, rows, columns, loss, density, l1=l1, l2=0 if l1 else 1e-3)
            case.solve("auto", "dense" if density == 1 else "sparse")
        X = case.X.astype(np.float32)
        X.flags.writeable = False
        optserve.solve(X, np.arange(rows) % 4, loss="softmax", l2=1e-2)
        optserve.path(X, X[:, 0], loss="squared", points=3)


def test_after_a_whole_warm_up_jobs_on_other_data_compile_nothing():
    optserve.warm_up(everything=True)
    assert run_python(f"from {__name__} import *; print(compiled_by(run_other_jobs))") == "[]\n"
