"""What the commands do that use a model which has been fitted."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

from optserve_cli import summaries, terminal
from optserve_cli.options import Options
from optserve_cli.session import Session, columns
from optserve_client import Dataset, Grade, InvalidInput, Prediction
from optserve_client.fields import Form


def predict(session: Session, id: str, words: Sequence[str], output: str | None) -> None:
    job = session.client.job(id)
    given = session.options(words, Prediction.route)
    dataset = session.upload(given.source, job.reading(given.source) | given.read())
    fields = given.fields(columns(dataset))
    if session.as_json and not output:
        terminal.say_json(job.predict(dataset, **fields).json)
        return
    is_remote = output is not None and output.startswith("s3://")
    format = "parquet" if str(output).lower().endswith(".parquet") else "csv"
    fields = {"format": format, **fields, "url": output if is_remote else None}
    prediction = job.predict_file(dataset, **fields).attend()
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
        session.print(prediction.json, [f"Wrote {prediction.rows:,} predictions to {output}"])
    if not is_remote:
        prediction.delete()  # The server's copy has no other use.


def export(session: Session, id: str, format: str | None, output: Path | None, iteration: int | None) -> None:
    format = format or (output and output.suffix[1:].lower()) or "json"
    content = session.client.job(id).export(format, iteration=iteration)
    if output:
        output.write_bytes(content)
    else:
        terminal.pour(content.splitlines(keepends=True))


def grade(session: Session, words: Sequence[str], path: Path) -> None:
    try:
        solution = json.loads(path.read_bytes())
    except ValueError as error:
        raise InvalidInput(f"{path} is not JSON: {error}") from None
    dataset, fields = session.request(words, Grade.route)
    grade = session.client.grade(dataset, solution=solution, **fields)
    session.print(grade.json, summaries.of_grade(grade))


def query(session: Session, id: str, words: Sequence[str], k: int) -> None:
    from optserve import InputError, data  # The server takes points, and not files of them.

    job, given = session.client.job(id), Options(words, Form([]), session.client.form(Dataset.route))
    roles = {"features": tuple(job.solution().features), "supervised": False, "missing": "refuse"}
    try:
        points = data.read(Path(given.source), **roles, **given.read()).X
    except InputError as error:
        raise InvalidInput(str(error), field=error.field) from None
    found = job.query(points, k)
    session.print(found.json, summaries.of_neighbors(found))
