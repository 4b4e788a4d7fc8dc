"""What `submit`, `compare` and `batch` do, and the commands that look after their work."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from optserve_cli import options, summaries, terminal
from optserve_cli.progress import Bar
from optserve_cli.session import Session, columns
from optserve_client import Batch, Comparison, InvalidInput, Job, NotFound
from optserve_client.connection import Json

NOT_CONVERGED = 3
# The solution of a wider dataset is not fetched only to show a few of its numbers.
WIDEST_SHOWN = 100_000
LONGEST_PAGE = 1000

Work = Job | Comparison | Batch
ENDINGS = {Job: (".json", ".svg"), Comparison: (".csv", ".json", ".svg"), Batch: (".parquet",)}


def submit(
    session: Session,
    words: Sequence[str],
    more: Json,
    key: str | None,
    wait: bool,
    outputs: Sequence[Path],
    validate_only: bool,
) -> None:
    _check_outputs(outputs, wait, *ENDINGS[Job])
    dataset, fields = session.request(words, Job.route, key)
    if validate_only:
        plan = session.client.validate(dataset, **fields | more)
        first = f"{plan['method']} would run{': ' + plan['reason'] if plan['reason'] else ''}"
        session.print(plan, [first, *summaries.warned(plan["warnings"])])
        return
    job = session.client.submit(dataset, idempotency_key=key, **fields | more)
    _see_through(session, job, wait, outputs)


def compare(
    session: Session,
    words: Sequence[str],
    methods: Sequence[str],
    more: Json,
    key: str | None,
    wait: bool,
    outputs: Sequence[Path],
) -> None:
    _check_outputs(outputs, wait, *ENDINGS[Comparison])
    given = session.options(words, Comparison.route)
    if given.sources and all(_is_id(source, "job") for source in given.sources):
        fields = {"jobs": given.sources, **given.fields(())}
    elif not methods or not given.sources:
        raise InvalidInput(
            "give a file and what to compare on it, as in a9a.gz --methods auto,lbfgs; or jobs' ids"
        )
    else:
        datasets = [
            session.upload(source, given.read(), key and f"{key}/{i}")
            for i, source in enumerate(given.sources)
        ]
        # One that the server had already may go by another name there.
        names = [Path(source).name for source in given.sources]
        names = names if len(set(names)) == len(names) else given.sources
        labelled = [
            each if name == each.id else {"dataset": each, "label": terminal.safe(name)}
            for each, name in zip(datasets, names, strict=True)
        ]
        fields = {"datasets": labelled, **given.fields(columns(*datasets))}
    if methods:
        fields["solvers"] = options.solvers(methods, session.client.form(Job.route))
    _see_through(
        session, session.client.compare(wait=False, idempotency_key=key, **fields | more), wait, outputs
    )


def batch(
    session: Session, words: Sequence[str], more: Json, key: str | None, wait: bool, outputs: Sequence[Path]
) -> None:
    _check_outputs(outputs, wait, *ENDINGS[Batch])
    dataset, fields = session.request(words, Batch.route, key)
    if "group_by" not in fields:
        raise InvalidInput("give --group-by, the column whose values each get a model", field="group_by")
    batch = session.client.submit_batch(dataset, idempotency_key=key, **fields | more)
    _see_through(session, batch, wait, outputs)


def continue_(
    session: Session, words: Sequence[str], more: Json, key: str | None, wait: bool, outputs: Sequence[Path]
) -> None:
    _check_outputs(outputs, wait, *ENDINGS[Job])
    given = session.options(words, Job.route)
    if len(given.sources) != 1 or given.read():
        raise InvalidInput("give one job's id and its new limits, as in job_... --max-seconds 60")
    if not (parent := session.client.job(given.source)).ended:
        raise InvalidInput(f"{parent.id} is still {parent.state}; wait for it or cancel it first")
    _see_through(session, parent.continue_(idempotency_key=key, **given.fields(()) | more), wait, outputs)


def watch(session: Session, id: str, outputs: Sequence[Path]) -> None:
    work = _find(session, id)
    _check_outputs(outputs, True, *ENDINGS[type(work)])
    _conclude(session, _follow(work), outputs)


def jobs(session: Session, most: int, **filters: Any) -> None:
    jobs = list(islice(session.client.jobs(limit=min(most, LONGEST_PAGE), **filters), most))
    session.print({"items": [job.json for job in jobs]}, summaries.of_jobs(jobs) if jobs else ["No jobs."])


def cancel(session: Session, ids: Sequence[str]) -> None:
    # Last to first, so that a queued one does not start in the place of one that is running.
    works = sorted((_find(session, id) for id in ids), key=lambda work: work.id, reverse=True)
    for work in works:
        work.cancel()
    for work in works:
        while not work.ended:
            work.refresh(wait=10)
    lines = [
        f"{work.id} {'is' if work.state == 'cancelled' else 'had already'} {work.state}" for work in works
    ]
    session.print(works[0].json if len(works) == 1 else {"items": [work.json for work in works]}, lines)


def extras(labels: Sequence[str] | None, webhook: str | None) -> Json:
    """The fields that have options of their own."""
    fields: Json = {"labels": options.pairs(labels)} if labels else {}
    if webhook:
        # Not an option, which every user of the machine could read.
        if not (secret := os.environ.get("OPTSERVE_WEBHOOK_SECRET")):
            raise InvalidInput(
                "--webhook needs OPTSERVE_WEBHOOK_SECRET, such as whsec_$(openssl rand -base64 32)"
            )
        fields["webhook"] = {"url": webhook, "secret": secret}
    return fields


def _find(session: Session, id: str) -> Work:
    if _is_id(id, "batch"):
        return session.client.batch(id)
    return session.client.comparison(id) if _is_id(id, "cmp") else session.client.job(id)


def _see_through(session: Session, work: Work, wait: bool, outputs: Sequence[Path]) -> None:
    if not wait:
        session.print(work.json, [work.id])
        return
    try:
        page = f"  {session.client.url}{work.route.removeprefix('/v1')}/{work.id}"
        session.note(work.id + page * (not isinstance(work, Batch)))
        _follow(work)
    except KeyboardInterrupt:
        terminal.note(f"Cancelling {work.id}")
        work.cancel()
    _conclude(session, work, outputs)


def _follow(work: Work) -> Work:
    if not work.ended:
        with Bar() as bar:
            bar.follow(work)
    return work


def _conclude(session: Session, work: Work, outputs: Sequence[Path]) -> None:
    work.wait()
    if isinstance(work, Comparison):
        for path in outputs:
            work.save(path)
        session.print(work.json, summaries.of_comparison(work))
    elif isinstance(work, Batch):
        for path in outputs if work.result else ():
            work.download(path)
        session.print(work.json, summaries.of_batch(work))
    else:
        for path in outputs if work.result else ():
            _save(work, path)
        session.print(work.json, [] if session.as_json else _summary(session, work))
    if not work.converged:
        sys.exit(NOT_CONVERGED)


def _summary(session: Session, job: Job) -> list[str]:
    lines = summaries.of_result(job)
    with suppress(NotFound):  # The dataset may have been deleted.
        if job.result and (session.client.dataset(job.dataset).columns or 0) <= WIDEST_SHOWN:
            lines += ["", *summaries.of_solution(job.solution())]
    return lines


def _save(job: Job, path: Path) -> None:
    if path.suffix.lower() == ".svg":
        job.save_path(path, "scores" if (job.json.get("path") or {}).get("folds") else "coefficients")
    else:
        path.write_text(json.dumps(job.solution().json))


def _check_outputs(paths: Sequence[Path], wait: bool, *endings: str) -> None:
    """Before the work, which may be long."""
    for path in paths:
        if not wait:
            raise InvalidInput(
                "--output needs the result; leave out --no-wait, or give it to `optserve watch`"
            )
        if path.suffix.lower() not in endings:
            raise InvalidInput(f"--output must end in {' or '.join(endings)}")
        if not path.parent.is_dir():
            raise InvalidInput(f"cannot write {path}: there is no such folder")


def _is_id(word: str, prefix: str) -> bool:
    return word.startswith(f"{prefix}_") and not Path(word).exists()
