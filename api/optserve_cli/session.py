"""What the commands that talk to a server do."""

import json
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, Self

from optserve_cli import options, summaries, terminal
from optserve_cli.options import Options
from optserve_cli.progress import Bar
from optserve_client import (
    Batch,
    Client,
    Comparison,
    Dataset,
    Failed,
    Grade,
    InvalidInput,
    Job,
    NotFound,
    OptserveError,
    Prediction,
)
from optserve_client.connection import Json
from optserve_client.fields import Form

COULD_NOT_RUN, NOT_CONVERGED, INTERRUPTED = 1, 3, 130
# The solution of a wider dataset is not fetched only to show a few of its numbers.
WIDEST_SHOWN = 100_000
LONGEST_PAGE = 1000

Work = Job | Comparison | Batch
ENDINGS = {Job: (".json", ".svg"), Comparison: (".csv", ".json", ".svg"), Batch: (".parquet",)}


class Session:
    """Inside its block, an error ends the command with one line and an exit code."""

    def __init__(self, url: str | None, home: Path | None, as_json: bool) -> None:
        self._as_json = as_json
        try:
            self._client = Client(url, home=home)
        except OptserveError as error:
            self._fail(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._client.close()
        if isinstance(error, KeyboardInterrupt):
            sys.exit(INTERRUPTED)
        if isinstance(error, OptserveError | OSError) and not isinstance(error, BrokenPipeError):
            self._fail(error)

    def extras(self, labels: Sequence[str] | None, webhook: str | None) -> Json:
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

    def submit(
        self,
        words: Sequence[str],
        extras: Json,
        key: str | None,
        wait: bool,
        outputs: Sequence[Path],
        validate_only: bool,
    ) -> None:
        _check_outputs(outputs, wait, *ENDINGS[Job])
        dataset, fields = self._request(words, Job.route, key)
        if validate_only:
            plan = self._client.validate(dataset, **fields | extras)
            first = f"{plan['method']} would run{': ' + plan['reason'] if plan['reason'] else ''}"
            self._print(plan, [first, *summaries.warned(plan["warnings"])])
            return
        job = self._client.submit(dataset, idempotency_key=key, **fields | extras)
        self._see_through(job, wait, outputs)

    def compare(
        self,
        words: Sequence[str],
        methods: Sequence[str],
        extras: Json,
        key: str | None,
        wait: bool,
        outputs: Sequence[Path],
    ) -> None:
        _check_outputs(outputs, wait, *ENDINGS[Comparison])
        given = self._options(words, Comparison.route)
        if given.sources and all(_is_id(source, "job") for source in given.sources):
            fields = {"jobs": given.sources, **given.fields(())}
        elif not methods or not given.sources:
            raise InvalidInput(
                "give a file and what to compare on it, as in a9a.gz --methods auto,lbfgs; or jobs' ids"
            )
        else:
            datasets = [
                self._upload(source, given.read(), key and f"{key}/{i}")
                for i, source in enumerate(given.sources)
            ]
            # One that the server had already may go by another name there.
            labelled = [
                {"dataset": each, "label": Path(source).name} if each.reused else each
                for each, source in zip(datasets, given.sources, strict=True)
            ]
            fields = {"datasets": labelled, **given.fields(_columns(*datasets))}
        if methods:
            fields["solvers"] = options.solvers(methods, self._client.form(Job.route))
        self._see_through(
            self._client.compare(wait=False, idempotency_key=key, **fields | extras), wait, outputs
        )

    def batch(
        self, words: Sequence[str], extras: Json, key: str | None, wait: bool, outputs: Sequence[Path]
    ) -> None:
        _check_outputs(outputs, wait, *ENDINGS[Batch])
        dataset, fields = self._request(words, Batch.route, key)
        if "group_by" not in fields:
            raise InvalidInput("give --group-by, the column whose values each get a model", field="group_by")
        batch = self._client.submit_batch(dataset, idempotency_key=key, **fields | extras)
        self._see_through(batch, wait, outputs)

    def watch(self, id: str, outputs: Sequence[Path]) -> None:
        work = self._find(id)
        _check_outputs(outputs, True, *ENDINGS[type(work)])
        self._conclude(self._follow(work), outputs)

    def jobs(self, most: int, **filters: Any) -> None:
        jobs = list(islice(self._client.jobs(limit=min(most, LONGEST_PAGE), **filters), most))
        self._print({"items": [job.json for job in jobs]}, summaries.of_jobs(jobs) if jobs else ["No jobs."])

    def cancel(self, ids: Sequence[str]) -> None:
        # Last to first, so that a queued one does not start in the place of one that is running.
        works = sorted(map(self._find, ids), key=lambda work: work.id, reverse=True)
        for work in works:
            work.cancel()
        for work in works:
            while not work.ended:
                work.refresh(wait=10)
        lines = [
            f"{work.id} {'is' if work.state == 'cancelled' else 'had already'} {work.state}" for work in works
        ]
        self._print(works[0].json if len(works) == 1 else {"items": [work.json for work in works]}, lines)

    def upload(self, words: Sequence[str]) -> None:
        given = Options(words, Form([]), self._client.form(Dataset.route))
        dataset = self._upload(_only(given), given.read(), announce=False)
        self._print(dataset.json, summaries.of_dataset(dataset, _only(given)))

    def predict(self, id: str, words: Sequence[str], output: str | None) -> None:
        job = self._client.job(id)
        given = self._options(words, Prediction.route)
        dataset = self._upload(_only(given), job.reading(_only(given)) | given.read())
        fields = given.fields(_columns(dataset))
        if self._as_json and not output:
            terminal.say_json(job.predict(dataset, **fields).json)
            return
        is_remote = output is not None and output.startswith("s3://")
        fields = {"format": "parquet" if str(output).lower().endswith(".parquet") else "csv", **fields}
        prediction = job.predict_file(dataset, **fields | {"url": output if is_remote else None}).attend()
        for line in summaries.warned(prediction.warnings):
            terminal.note(line)
        if output is None:
            with (
                tempfile.TemporaryDirectory() as folder,
                prediction.download(Path(folder, "all")).open("rb") as file,
            ):
                terminal.pour(file)
        elif not is_remote:
            prediction.download(output)
        if output is not None:
            self._print(prediction.json, [f"Wrote {prediction.rows:,} predictions to {output}"])
        if not is_remote:
            prediction.delete()  # The server's copy has no other use.

    def export(self, id: str, format: str | None, output: Path | None, iteration: int | None) -> None:
        format = format or (output and output.suffix[1:].lower()) or "json"
        content = self._client.job(id).export(format, iteration=iteration)
        if output:
            output.write_bytes(content)
        else:
            terminal.pour(content.splitlines(keepends=True))

    def grade(self, words: Sequence[str], path: Path) -> None:
        try:
            solution = json.loads(path.read_bytes())
        except ValueError as error:
            raise InvalidInput(f"{path} is not JSON: {error}") from None
        dataset, fields = self._request(words, Grade.route)
        grade = self._client.grade(dataset, solution=solution, **fields)
        self._print(grade.json, summaries.of_grade(grade))

    def query(self, id: str, words: Sequence[str], k: int) -> None:
        from optserve import InputError, data  # The server takes points, and not files of them.

        job, given = self._client.job(id), Options(words, Form([]), self._client.form(Dataset.route))
        roles = {"features": tuple(job.solution().features), "supervised": False, "missing": "refuse"}
        try:
            points = data.read(Path(_only(given)), **roles, **given.read()).X
        except InputError as error:
            raise InvalidInput(str(error), field=error.field) from None
        found = job.query(points, k)
        self._print(found.json, summaries.of_neighbors(found))

    def options(self, name: str) -> None:
        form = self._client.form(Job.route)
        if name not in (names := {field.variant for field in form.fields if field.variant}) | {"linear"}:
            raise InvalidInput(
                f"{name!r} is none of those that have options of their own: {', '.join(sorted(names))}"
            )
        parts = {f"For {name}": options.described(form, name)}
        if name == "linear":
            parts["For every job"] = options.described(form, None)
            parts["For reading a file"] = options.described(self._client.form(Dataset.route), None, form)
        for title, described in parts.items():
            terminal.say(f"{title}:", *terminal.explained(described), "")
        terminal.say("`optserve options NAME` lists those of another kind of problem, or of a method.")

    def _options(self, words: Sequence[str], route: str) -> Options:
        return Options(words, self._client.form(route), self._client.form(Dataset.route))

    def _request(self, words: Sequence[str], route: str, key: str | None = None) -> tuple[Dataset, Json]:
        given = self._options(words, route)
        dataset = self._upload(_only(given), given.read(), key)
        return dataset, given.fields(_columns(dataset))

    def _upload(self, source: str, read: Json, key: str | None = None, *, announce: bool = True) -> Dataset:
        with Bar() as bar:
            data = sys.stdin.buffer if source == "-" else source
            dataset = self._client.upload(
                data, wait=False, progress=bar.uploading, idempotency_key=key, **read
            )
            bar.show(f"reading {source}")
            dataset.wait()
        if announce:
            self._note(summaries.heading(dataset, source))
        return dataset

    def _find(self, id: str) -> Work:
        if _is_id(id, "batch"):
            return self._client.batch(id)
        return self._client.comparison(id) if _is_id(id, "cmp") else self._client.job(id)

    def _see_through(self, work: Work, wait: bool, outputs: Sequence[Path]) -> None:
        if not wait:
            self._print(work.json, [work.id])
            return
        try:
            page = f"  {self._client.url}{work.route.removeprefix('/v1')}/{work.id}"
            self._note(work.id + page * (not isinstance(work, Batch)))
            self._follow(work)
        except KeyboardInterrupt:
            terminal.note(f"Cancelling {work.id}")
            work.cancel()
        self._conclude(work, outputs)

    def _follow(self, work: Work) -> Work:
        if not work.ended:
            with Bar() as bar:
                bar.follow(work)
        return work

    def _conclude(self, work: Work, outputs: Sequence[Path]) -> None:
        work.wait()
        if isinstance(work, Comparison):
            for path in outputs:
                work.save(path)
            self._print(work.json, summaries.of_comparison(work))
        elif isinstance(work, Batch):
            for path in outputs if work.result else ():
                work.download(path)
            self._print(work.json, summaries.of_batch(work))
        else:
            for path in outputs if work.result else ():
                _save(work, path)
            self._print(work.json, [] if self._as_json else self._summary(work))
        if not work.converged:
            sys.exit(NOT_CONVERGED)

    def _summary(self, job: Job) -> list[str]:
        lines = summaries.of_result(job)
        with suppress(NotFound):  # The dataset may have been deleted.
            if job.result and (self._client.dataset(job.dataset).columns or 0) <= WIDEST_SHOWN:
                lines += ["", *summaries.of_solution(job.solution())]
        return lines

    def _print(self, document: object, lines: Iterable[str]) -> None:
        if self._as_json:
            terminal.say_json(document)
        else:
            terminal.say(*lines)

    def _note(self, line: str) -> None:
        if not self._as_json:
            terminal.note(line)

    def _fail(self, error: BaseException) -> NoReturn:
        terminal.note(f"optserve: {error}")
        if self._as_json:
            account = error.reply if isinstance(error, Failed) else {"field": getattr(error, "field", None)}
            terminal.say_json({"error": str(error), **account})
        sys.exit(COULD_NOT_RUN)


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


def _only(given: Options) -> str:
    if len(given.sources) != 1:
        found = f", not {len(given.sources)}: {' '.join(given.sources)}" if given.sources else ""
        raise InvalidInput(f"give one file{found}")
    return given.sources[0]


def _columns(*datasets: Dataset) -> set[str]:
    return {column["name"] for dataset in datasets for column in dataset.table}


def _is_id(word: str, prefix: str) -> bool:
    return word.startswith(f"{prefix}_") and not Path(word).exists()
