"""No kernel is compiled twice, and a warm-up leaves none for a job."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numba.core import event
from scipy import sparse

import optserve
from optserve.arrays import frozen
from optserve.warming import aside, jobs
from tests.core import oracle
from tests.drills import kernels
from tests.service.backing import eventually
from tests.service.stack import is_alive

# Only a GPU, a named method or a library's own arrays reach these.
NOT_OF_AUTO = (
    "gpu/",
    "matrices/by_column:",
    "matrices/compressing:",
    "methods/games/kernels:",
    "methods/stochastic/kernels:",
    "neighbors/walking:",
)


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


def test_a_kernel_is_compiled_anew_when_what_it_takes_from_another_file_changes(tmp_path):
    shutil.copytree(kernels.ROOT, tmp_path / "optserve", ignore=shutil.ignore_patterns("__pycache__"))
    files = {
        "constants": "STEP = 1",
        "helpers": "from optserve.jit import formula\n@formula\ndef helper(): return 10",
        "callees": "from optserve.jit import kernel\n@kernel\ndef callee(): return 100",
        "callers": "from optserve import helpers, jit\nfrom optserve.constants import STEP\n"
        "from optserve.callees import callee\n"
        "@jit.kernel\ndef total(): return STEP + helpers.helper() + callee()",
    }
    found, program = [], "from optserve.callers import total; print(total())"
    for changed in ("callers", "constants", "helpers", "callees"):
        files[changed] = files[changed].replace(" 1", " 2")
        for name, source in files.items():
            (tmp_path / "optserve" / f"{name}.py").write_text(source)
        found.append(int(run_python(program, PYTHONPATH=str(tmp_path), PYTHONDONTWRITEBYTECODE="1")))
    assert found == [111, 112, 122, 222]


@pytest.fixture
def own_marks(tmp_path, monkeypatch):
    monkeypatch.setattr(aside, "_folder", lambda: tmp_path)


def test_the_compiling_process_stands_still_between_steps_and_while_any_job_is_at_work(own_marks):
    others, steps = set(psutil.Process().children()), aside.compiled("common")
    with aside.held_back():
        next(steps)
        (compiler,) = set(psutil.Process().children()) - others
        assert os.WIFSTOPPED(os.waitpid(compiler.pid, os.WUNTRACED)[1])
        switches = compiler.num_ctx_switches()
        for _ in zip(range(50), steps, aside.compiled("common"), strict=False):  # The second awaits its turn.
            assert set(psutil.Process().children()) - others == {compiler}
        assert compiler.num_ctx_switches() == switches

    list(steps)

    assert aside.mark("common").exists()
    assert not list(aside.compiled("common"))
    assert compiled_by(optserve.warm_up) == []


def test_a_warm_up_that_fails_leaves_no_mark(own_marks):
    with pytest.raises(ChildProcessError):
        list(aside.compiled("no such stage"))
    assert not aside.mark("no such stage").exists()


def test_the_compiling_process_does_not_outlive_one_that_is_killed(tmp_path):
    program = f"""
import os, pathlib, psutil
from optserve.warming import aside
aside._folder = lambda: pathlib.Path({str(tmp_path)!r})
next(steps := aside.compiled("stored"))
(compiler,) = psutil.Process().children()
os.waitpid(compiler.pid, os.WUNTRACED)
print(compiler.pid, flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], start_new_session=True, **pipes) as solver:
        compiler = psutil.Process(int(solver.stdout.readline()))
        solver.kill()
    eventually(lambda: not is_alive(compiler))


def warm_up_as_a_server():
    for job in (*jobs.common(), *jobs.stored()):
        job()


def run_other_jobs():
    shapes = (900, 7, 1), (60_000, 50, 1), (20_000, 200, 0.05), (150, 2500, 1), (2000, 6000, 0.01)
    for seed, (rows, columns, density) in enumerate(shapes):
        case = oracle.generated(seed, rows, columns, "squared", density)
        X, y = frozen(case.X) if density == 1 else sparse.csr_array(case.X), frozen(case.y)
        classes = np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]))
        for loss, target, l1 in (
            *(("logistic", classes > 1, l1) for l1 in (0, 0.005)),
            *(("squared", y, l1) for l1 in (0, 0.01)),
            *((loss, classes > 1, 0) for loss in ("hinge", "squared_hinge")),
            *((loss, classes, 0) for loss in ("softmax", "poisson")),
        ):
            optserve.solve(X, target, loss=loss, l1=l1, l2=0 if l1 else 1e-3, intercept=seed % 2 == 0)
        optserve.path(X, y, loss="squared", points=3, min_ratio=0.2)


@pytest.fixture(scope="module")
def unreached():
    """The kernels that a server's warm-up leaves out. It runs in a process that has used no others."""
    program = f"from {__name__} import *; warm_up_as_a_server(); print(*kernels.unused())"
    return set(run_python(program).split())


def test_a_servers_warm_up_reaches_every_kernel_that_its_auto_may_use(unreached):
    """For a new kernel, add to `warming/jobs.py` a job that reaches it."""
    assert not {kernel for kernel in unreached if not kernel.startswith(NOT_OF_AUTO)}


def test_a_second_warm_up_compiles_nothing_and_other_jobs_need_no_other_kernel(unreached):
    program = f"""
from {__name__} import *
compiled, warm = compiled_by(warm_up_as_a_server), kernels.loaded()
run_other_jobs()
print(*compiled, *kernels.loaded() - warm, sep="\\n")
"""
    assert run_python(program).strip() == ""
