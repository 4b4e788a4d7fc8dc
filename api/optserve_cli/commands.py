"""The commands that talk to a server. Each loads what it needs when it runs, so that --help is quick."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from optserve_cli.session import Session

app = typer.Typer()

# These commands take options that only the server knows.
OPEN = {"ignore_unknown_options": True}

Words = Annotated[list[str], typer.Argument(metavar="FILE [--FIELD VALUE]...", show_default=False)]
JobId = Annotated[str, typer.Argument(metavar="JOB")]
Home = Annotated[
    Path | None,
    typer.Option(envvar="OPTSERVE_HOME", help="The folder of `optserve serve`; by default ~/.optserve."),
]
Url = Annotated[str | None, typer.Option(envvar="OPTSERVE_URL", help="By default, the server in --home.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the server's reply as JSON, for scripts.")]
Wait = Annotated[bool, typer.Option(help="With --no-wait, only queue it and print its id.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="NAME=VALUE", help="May be repeated.")]
Once = Annotated[
    str | None, typer.Option("--idempotency-key", help="A repeat with the same key follows the first one.")
]
Webhook = Annotated[
    str | None, typer.Option(metavar="URL", help="Is told of the end, signed with OPTSERVE_WEBHOOK_SECRET.")
]


def _session(url: str | None, home: Path | None, as_json: bool = False) -> "Session":
    from optserve_cli.session import Session

    return Session(url, home, as_json)


@app.command(context_settings=OPEN)
def submit(
    words: Words,
    output: Annotated[
        list[Path] | None, typer.Option(help="A .json file for the solution, or .svg for a path's plot.")
    ] = None,
    validate_only: Annotated[bool, typer.Option("--validate-only", help="Say what would run.")] = False,
    wait: Wait = True,
    labels: Labels = None,
    webhook: Webhook = None,
    key: Once = None,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Upload a file, solve a problem on it, and print the outcome.

    \b
      optserve submit a9a.gz --loss logistic --l2 1e-4
      optserve submit sales.csv --target sold --exclude id,date --loss poisson
      optserve submit sales.csv --target sold --loss poisson --folds 5 --output cv.svg
      optserve submit points.npz --kind enclosing_ball --tolerance 1e-3

    FILE may also be a dataset's id, an s3:// URL, or - for stdin. Every field of a job and every option
    for reading is an option here, such as --method, --max-seconds and --separator; `optserve options`
    lists them. Ctrl-C cancels the job.

    The exit code is 0 if the job converged, 3 if it stopped short, and 1 if it could not run.
    """
    from optserve_cli import fitting

    with _session(url, home, as_json) as session:
        fitting.submit(
            session, words, fitting.extras(labels, webhook), key, wait, output or [], validate_only
        )


@app.command("continue", context_settings=OPEN)
def continue_(
    words: Annotated[list[str], typer.Argument(metavar="JOB [--FIELD VALUE]...", show_default=False)],
    output: Annotated[list[Path] | None, typer.Option(help="A .json file for the solution.")] = None,
    wait: Wait = True,
    labels: Labels = None,
    webhook: Webhook = None,
    key: Once = None,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Go on from where a job stopped, as a new job.

    \b
      optserve continue job_... --max-seconds 600
      optserve continue job_... --tolerance 1e-10

    It takes the limits and tolerances of `submit`, and has the same exit codes. The limits count from now.
    """
    from optserve_cli import fitting

    with _session(url, home, as_json) as session:
        fitting.continue_(session, words, fitting.extras(labels, webhook), key, wait, output or [])


@app.command(context_settings=OPEN)
def compare(
    words: Words,
    methods: Annotated[
        list[str] | None,
        typer.Option(
            "--method", "--methods", "--solver", "--solvers", help="Such as gd,fista:restart=false."
        ),
    ] = None,
    output: Annotated[
        list[Path] | None, typer.Option(help="Write a .csv, .json or .svg file. May be repeated.")
    ] = None,
    wait: Wait = True,
    webhook: Webhook = None,
    key: Once = None,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Run several solvers on one problem, and rank them.

    \b
      optserve compare a9a.gz --loss logistic --l2 1e-4 --methods auto,lbfgs,saga --seeds 3
      optserve compare a9a.gz w8a.gz --loss logistic --methods gd,gd:step_size=1 --output plot.svg
      optserve compare job_... job_...

    It takes the options of `submit`. The exit code is 0 if every run converged, and 3 if one did not.
    """
    from optserve_cli import fitting

    with _session(url, home, as_json) as session:
        fitting.compare(session, words, methods or [], fitting.extras(None, webhook), key, wait, output or [])


@app.command(context_settings=OPEN)
def batch(
    words: Words,
    output: Annotated[list[Path] | None, typer.Option(help="A .parquet file for the models.")] = None,
    wait: Wait = True,
    labels: Labels = None,
    webhook: Webhook = None,
    key: Once = None,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Fit one model for each value of a column.

    \b
      optserve batch sales.csv --group-by store --target sold --loss poisson --output models.parquet

    It takes the options of `submit`. The exit code is 0 if every group converged, and 3 if one did not.
    """
    from optserve_cli import fitting

    with _session(url, home, as_json) as session:
        fitting.batch(session, words, fitting.extras(labels, webhook), key, wait, output or [])


@app.command()
def jobs(
    state: Annotated[str | None, typer.Option(help="queued, running, finished, failed or cancelled.")] = None,
    outcome: Annotated[str | None, typer.Option(help="Such as optimal or time_limit.")] = None,
    dataset: Annotated[str | None, typer.Option(help="A dataset's id.")] = None,
    method: Annotated[str | None, typer.Option(help="The one that was asked for, or that ran.")] = None,
    kind: str | None = None,
    loss: str | None = None,
    pool: str | None = None,
    labels: Labels = None,
    limit: Annotated[int, typer.Option(min=1, help="How many to list.")] = 20,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """List jobs, newest first."""
    from optserve_cli import fitting

    problem = {"dataset": dataset, "kind": kind, "loss": loss}
    with _session(url, home, as_json) as session:
        fitting.jobs(
            session, limit, state=state, outcome=outcome, method=method, pool=pool, label=labels, **problem
        )


@app.command()
def watch(
    id: str,
    output: Annotated[list[Path] | None, typer.Option(help="As for the command that queued it.")] = None,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Follow a job, comparison or batch to its outcome.

    The exit code is that of `submit`. Ctrl-C leaves it running.
    """
    from optserve_cli import fitting

    with _session(url, home, as_json) as session:
        fitting.watch(session, id, output or [])


@app.command()
def cancel(ids: list[str], as_json: AsJson = False, url: Url = None, home: Home = None) -> None:
    """Stop jobs, comparisons or batches. They keep what they had reached."""
    from optserve_cli import fitting

    with _session(url, home, as_json) as session:
        fitting.cancel(session, ids)


@app.command()
def usage(as_json: AsJson = False, url: Url = None, home: Home = None) -> None:
    """Show what your project stores, and its quota."""
    from optserve_cli import looking

    with _session(url, home, as_json) as session:
        looking.usage(session)


@app.command(context_settings=OPEN)
def upload(words: Words, as_json: AsJson = False, url: Url = None, home: Home = None) -> None:
    """Upload a file, and see how it was read."""
    from optserve_cli import looking

    with _session(url, home, as_json) as session:
        looking.upload(session, words)


@app.command(context_settings=OPEN)
def predict(
    job: JobId,
    words: Words,
    output: Annotated[
        str | None, typer.Option(help="A .csv or .parquet file, or an s3:// URL. By default CSV is printed.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Predict for each row of a file, with a job's model.

    \b
      optserve predict job_... new.csv --keep id --output scores.parquet

    --keep copies columns to the output, and --iteration chooses a stored iterate.
    """
    from optserve_cli import using

    with _session(url, home, as_json) as session:
        using.predict(session, job, words, output)


@app.command()
def export(
    job: JobId,
    format: Annotated[
        str | None, typer.Option(help="json, sql or parquet. By default, as --output ends, or json.")
    ] = None,
    output: Annotated[Path | None, typer.Option(help="By default it is printed.")] = None,
    iteration: Annotated[int | None, typer.Option(help="A stored iterate, in place of the solution.")] = None,
    url: Url = None,
    home: Home = None,
) -> None:
    """Write a job's model as JSON, SQL or Parquet."""
    from optserve_cli import using

    with _session(url, home) as session:
        using.export(session, job, format, output, iteration)


@app.command(context_settings=OPEN)
def grade(
    words: Words,
    solution: Annotated[Path, typer.Option(help="A JSON file with `coefficients` and `intercept`.")],
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Prove how good another tool's solution is.

    \b
      optserve grade a9a.gz --loss logistic --l2 1e-4 --solution theirs.json
    """
    from optserve_cli import using

    with _session(url, home, as_json) as session:
        using.grade(session, words, solution)


@app.command(context_settings=OPEN)
def query(
    job: JobId,
    words: Words,
    k: Annotated[int, typer.Option("--k", min=1, help="How many neighbours of each point.")] = 1,
    as_json: AsJson = False,
    url: Url = None,
    home: Home = None,
) -> None:
    """Find nearest neighbours in a job's index.

    The job is of the kind neighbors, and the file has the points. It prints CSV, with a line for each
    neighbour of each point; both are counted from 0.
    """
    from optserve_cli import using

    with _session(url, home, as_json) as session:
        using.query(session, job, words, k)


@app.command()
def options(
    name: Annotated[str, typer.Argument(help="A kind of problem, or a method.")] = "linear",
    url: Url = None,
    home: Home = None,
) -> None:
    """List the options that the server takes."""
    from optserve_cli import looking

    with _session(url, home) as session:
        looking.list_options(session, name)
