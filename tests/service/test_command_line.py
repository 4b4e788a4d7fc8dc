"""The commands that talk to a server, as a user and a scheduler meet them."""

import json
import os
import pty
import re
import signal
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner, Result

from optserve_cli import terminal
from optserve_cli.main import app
from optserve_cli.options import Options
from optserve_cli.progress import share_done
from optserve_client import Client, Dataset, Job
from tests.service.backing import PATIENCE_SECONDS
from tests.service.examples import TABLE_B, submit_slow
from tests.service.stack import KEY, OPTSERVE, Stack, environment

FIT = ("--loss", "squared", "--target", "y")

Command = Callable[..., Result]


@pytest.fixture
def optserve(embedded: Stack, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Command:
    """Runs a command in a folder that holds b.csv."""
    (tmp_path / "b.csv").write_text(TABLE_B)
    monkeypatch.chdir(tmp_path)
    settings = {"OPTSERVE_HOME": str(embedded.home), "OPTSERVE_API_KEY": KEY, "OPTSERVE_URL": None}
    runner = CliRunner(env=settings)
    return lambda *words, **how: runner.invoke(app, words, catch_exceptions=False, **how)


def test_submit_prints_a_summary_and_can_save_the_solution(optserve: Command) -> None:
    done = optserve("submit", *FIT, "b.csv", "--output", "w.json")

    assert done.exit_code == 0
    assert "b.csv: 4 rows, 2 columns" in done.stderr
    assert re.search(r"outcome +optimal.*objective +0\.2875.*proven gap.*x +2\.3", done.stdout, re.DOTALL)
    assert json.loads(Path("w.json").read_text())["coefficients"] == pytest.approx([2.3])


def test_a_job_that_stopped_short_is_continued(optserve: Command) -> None:
    slow = ("--method", "gd", "--loss", "huber", "--target", "y", "--l2", "0.1", "--max-iterations", "1")
    id = json.loads(optserve("submit", "b.csv", *slow, "--json").stdout)["id"]

    done = optserve("continue", id, "--max-seconds", "60", "--tolerance", "1e-8", "--json")

    job = json.loads(done.stdout)
    assert (done.exit_code, job["parent"], job["result"]["continued_from"]) == (0, id, "state")
    assert "tolerance below 1e-08" in optserve("continue", job["id"]).stderr


@pytest.mark.parametrize(
    ("words", "code", "said"),
    [
        (("--method", "gd", "--max-iterations", "0"), 3, "iteration_limit"),
        (("--l2", "-1"), 1, "problem.l2"),
        (("--C", "1"), 1, "1 / (C * rows)"),
        (("--output", "none/w.json"), 1, "no such folder"),
        (("--max-iteration", "1"), 1, "did you mean --max-iterations"),
        (("--l2",), 1, "--l2 needs a value"),
        (("other.csv",), 1, "give one file"),
        (("--webhook", "https://hooks.invalid"), 1, "OPTSERVE_WEBHOOK_SECRET"),
        (("--validate-only",), 0, "normal-equations"),
    ],
)
def test_the_exit_code_says_whether_it_converged(optserve: Command, words, code: int, said: str) -> None:
    plain, scripted = (optserve("submit", "b.csv", *FIT, *more, *words) for more in ((), ("--json",)))

    assert (plain.exit_code, scripted.exit_code) == (code, code)
    assert said in plain.output
    assert said in json.dumps(json.loads(scripted.stdout))


def test_a_job_that_cannot_run_is_printed_for_scripts(optserve: Command) -> None:
    done = optserve("submit", "-", "--loss", "poisson", "--target", "-1", "--json", input="x,y\n1,-2\n2,3\n")

    assert (done.exit_code, json.loads(done.stdout)["state"]) == (1, "failed")


@pytest.mark.parametrize(
    ("words", "read", "fields"),
    [
        (
            "--no-intercept --restart false --relatedness",
            {},
            {"intercept": False, "restart": False, "relatedness": True},
        ),
        ("--l2=1e-4 --lower -.5 --max-seconds none", {}, {"l2": 1e-4, "lower": -0.5, "max_seconds": None}),
        ("--target 2020 --weights -1 --offset 1.5", {}, {"target": "2020", "weights": -1, "offset": "1.5"}),
        ("--exclude a,3 --exclude c,d --features x", {}, {"exclude": ["a", 3, "c,d"], "features": ["x"]}),
        ("--upper R=82=1 --upper x=2 --lower 0,null", {}, {"upper": {"R=82": 1, "x": 2}, "lower": [0, None]}),
        (
            "--kind mlp --hidden 8 --start job_1",
            {},
            {"kind": "mlp", "hidden": [8], "start": {"job": "job_1"}},
        ),
        (
            "--separator ; --no-header --index-base 0",
            {"separator": ";", "header": False, "index_base": 0},
            {},
        ),
        ("--read-decimal , --text-columns 1,b", {"decimal": ",", "text_columns": ["1", "b"]}, {}),
    ],
)
def test_options_take_the_types_of_the_catalog(embedded: Stack, words: str, read, fields) -> None:
    with Client(api_key=KEY, home=embedded.home) as client:
        given = Options([*words.split(), "file"], client.form(Job.route), client.form(Dataset.route))

    assert (given.sources, given.read(), given.fields({"2020", "c,d"})) == (["file"], read, fields)


def test_options_are_listed(optserve: Command) -> None:
    assert re.search("--l2 .*--max-seconds .*--separator", optserve("options").stdout, re.DOTALL)
    assert "--memory" in optserve("options", "lbfgs").stdout
    assert "mlp" in optserve("options", "nothing").stderr


def test_jobs_are_listed_watched_and_cancelled(optserve: Command, embedded: Stack) -> None:
    slow = embedded.client.progressing(submit_slow(embedded.client))["id"]
    queued = optserve("submit", "b.csv", *FIT, "--no-wait", "--label", "night=7").stdout.strip()

    assert re.search(rf"{queued} .* queued .* night=7", optserve("jobs", "--label", "night").stdout)
    assert [
        job["id"] for job in json.loads(optserve("jobs", "--state", "running", "--json").stdout)["items"]
    ] == [slow]
    assert optserve("cancel", slow).stdout == f"{slow} is cancelled\n"
    assert [optserve("watch", id).exit_code for id in (slow, queued, "job_0")] == [3, 0, 1]
    assert "had already finished" in optserve("cancel", queued).stdout


def test_compare_ranks_and_saves(optserve: Command) -> None:
    methods = "auto,gd:step-size=1e-9:label=Crawl"
    done = optserve(
        "compare", "b.csv", *FIT, "--methods", methods, "--max-iterations", "9", "--output", "p.svg"
    )
    ids = [
        optserve("submit", "b.csv", *FIT, "--no-wait", "--method", name).stdout.strip()
        for name in ("gd", "agd")
    ]
    existing = optserve("compare", *ids, "--json")

    assert (done.exit_code, existing.exit_code) == (3, 0)
    assert re.search(r"1 +auto .*optimal\n +2 +Crawl +- .*iteration_limit", done.stdout)
    assert "Crawl" in Path("p.svg").read_text()
    assert [run["job"] for run in json.loads(existing.stdout)["runs"]] == ids


def test_a_repeated_command_with_a_key_makes_nothing_new(optserve: Command) -> None:
    Path("once.csv").write_text(f"{TABLE_B}6,31\n")
    words = "compare", "once.csv", *FIT, "--methods", "gd", "--idempotency-key", "once", "--json"

    first, second = (json.loads(optserve(*words).stdout) for _ in range(2))

    assert first["state"] == "finished"
    assert first == second


def test_a_model_is_graded_used_and_exported(optserve: Command) -> None:
    id = json.loads(optserve("submit", "b.csv", *FIT, "--json", "--output", "w.json").stdout)["id"]
    Path("new.csv").write_text("name,x\na,10\nb,0\n")

    graded = optserve("grade", "b.csv", *FIT, "--solution", "w.json")
    printed = optserve("predict", id, "new.csv", "--keep", "name").stdout.splitlines()
    optserve("predict", id, "new.csv", "--output", "p.parquet")

    assert re.search(r"objective +0\.2875", graded.stdout)
    assert np.loadtxt(printed[1:], delimiter=",", usecols=1) == pytest.approx([22, -1])
    assert json.loads(optserve("predict", id, "new.csv", "--json").stdout)["predictions"] == pytest.approx(
        [22, -1]
    )
    assert Path("p.parquet").read_bytes().startswith(b"PAR1")
    assert '"x"' in optserve("export", id, "--format", "sql").stdout


def test_a_path_is_cross_validated_and_plotted(optserve: Command) -> None:
    Path("held.csv").write_text("y,x\n4,2.5\n7,3.5\n")

    folded = optserve("submit", "b.csv", *FIT, "--folds", "2", "--points", "5", "--output", "cv.svg")
    held = optserve("submit", "--path", "b.csv", *FIT, "--validation", "held.csv", "--json")

    assert re.search(r"path +optimal; .* of 5 \(best by 2-fold loss\)", folded.stdout)
    assert "<svg" in Path("cv.svg").read_text()
    assert (held.exit_code, json.loads(held.stdout)["result"]["path"]["chosen_by"]) == (0, "validation")


def test_a_batch_with_a_group_that_fails_says_so(optserve: Command) -> None:
    Path("g.csv").write_text("g,x,y\na,1,0\na,2,1\nb,1,1\nb,2,1\n")
    fit = "--group-by g --target y --loss logistic --l2 1 --output m.parquet"

    done = optserve("batch", "g.csv", *fit.split())

    assert done.exit_code == 3
    assert re.search(r"2 groups.*\n +b +failed", done.stdout)
    assert Path("m.parquet").read_bytes().startswith(b"PAR1")


def test_neighbours_are_found_for_a_file_of_points(optserve: Command) -> None:
    id = optserve("submit", "b.csv", "--kind", "neighbors", "--no-wait").stdout.strip()
    Path("points.csv").write_text("y,x\n12,8\n2,1\n")

    assert optserve("query", id, "points.csv").stdout == "point,index,distance\n0,3,5.0\n1,0,0.0\n"


def test_users_text_cannot_drive_the_terminal(optserve: Command) -> None:
    name = "\x1b]0;title\x07\x9b2J\u202e[bold]"
    Path(f"{name}.csv").write_text(f"{name},y\n1,2\n2,3\n3,7\n")

    shown = [
        optserve("upload", f"{name}.csv").output,
        optserve("submit", f"{name}.csv", *FIT, "--label", f"odd={name}").output,
        optserve("submit", f"{name}.csv", *FIT, "--weights", name, "--offset", name).output,
        optserve("jobs", "--label", "odd").output,
    ]

    for text in shown:
        assert "[bold]" in text
        assert text.replace("\n", "").isprintable()


@given(st.text())
def test_safe_text_is_printable_and_otherwise_unchanged(text: str) -> None:
    assert terminal.safe(text).isprintable()
    assert (terminal.safe(text) == text) == text.isprintable()


def test_the_bar_moves_with_the_digits_of_the_gap_or_the_nearest_limit() -> None:
    stop = {"tolerance": 1e-6, "max_seconds": 100, "max_iterations": None}
    metrics = [
        {"iteration": 1, "seconds": seconds, "gap": gap} for seconds, gap in ((0, 1e-3), (80, None), (0, 0))
    ]

    assert [share_done(metric, 1.0, stop) for metric in metrics] == pytest.approx([0.5, 0.8, 1])


def test_a_terminal_shows_the_live_gap_and_ctrl_c_cancels(embedded: Stack) -> None:
    dataset = submit_slow(embedded.client, wait=True, max_iterations=1)["dataset"]
    slow = "--loss squared --no-intercept --method fista --no-standardize --no-restart --max-seconds 100"
    screen, device = pty.openpty()
    settings = environment(home=embedded.home, api_key=KEY) | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        [OPTSERVE, "submit", dataset, *slow.split()],
        env=settings,
        stdout=device,
        stderr=device,
        # A shell's background jobs inherit a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        os.close(device)
        shown = b""
        while not re.search(rb"gap \d\.\de.\d\d \(to 1e-06\)", shown):
            shown += os.read(screen, 4096)
        command.send_signal(signal.SIGINT)
        with suppress(OSError):
            while text := os.read(screen, 4096):
                shown += text
    os.close(screen)

    assert command.returncode == 3
    assert re.search(rb"outcome +cancelled", shown)


def test_the_schedulers_recipe_can_be_run_twice(embedded: Stack, tmp_path: Path) -> None:
    page = (Path(__file__).parents[2] / "docs/scheduling.md").read_text()
    script = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "sales-2031-05-04.csv").write_text("store,price,sold\na,1,9\nb,2,7\na,3,4\nb,4,1\n")
    (tmp_path / "plans-2031-05-04.csv").write_text("store,price\nb,2.5\n")
    settings = environment(url=embedded.client.base_url, api_key=KEY)
    settings["PATH"] = f"{Path(OPTSERVE).parent}:{settings['PATH']}"

    for _ in range(2):
        command = ["sh", "-c", script, "nightly", "2031-05-04"]
        subprocess.run(command, env=settings, cwd=tmp_path, check=True, timeout=PATIENCE_SECONDS)

    (job,) = embedded.client.call("GET", "/v1/jobs", params={"label": "day=2031-05-04"})["items"]
    assert job["result"]["converged"]
    assert len((tmp_path / "forecast-2031-05-04.csv").read_text().splitlines()) == 2
