"""What `upload`, `usage` and `options` do: they show how a file is read, what is stored and what is taken."""

from collections.abc import Sequence

from optserve_cli import options, summaries, terminal
from optserve_cli.options import Options
from optserve_cli.session import Session
from optserve_client import Dataset, InvalidInput, Job
from optserve_client.fields import Form


def upload(session: Session, words: Sequence[str]) -> None:
    given = Options(words, Form([]), session.client.form(Dataset.route))
    dataset = session.upload(given.source, given.read(), announce=False)
    session.print(dataset.json, summaries.of_dataset(dataset, given.source))


def usage(session: Session) -> None:
    held = session.client.usage()
    quota = "no quota" if (most := held["max_storage_bytes"]) is None else f"a quota of {most:,}"
    kept = "for good" if (days := held["retention_days"]) is None else f"for {days:g} days"
    total = f"{held['project']} holds {held['stored_bytes']:,} bytes, with {quota}; ended work is kept {kept}"
    kinds = ((kind, f"{size:,}") for kind, size in held["by_kind"].items() if size)
    session.print(held, [total, *terminal.table(kinds, "  ")])


def list_options(session: Session, name: str) -> None:
    form = session.client.form(Job.route)
    if name not in (names := {field.variant for field in form.fields if field.variant}) | {"linear"}:
        raise InvalidInput(
            f"{name!r} is none of those that have options of their own: {', '.join(sorted(names))}"
        )
    parts = {f"For {name}": options.described(form, name)}
    if name == "linear":
        parts["For every job"] = options.described(form, None)
        parts["For reading a file"] = options.described(session.client.form(Dataset.route), None, form)
    for title, described in parts.items():
        terminal.say(f"{title}:", *terminal.explained(described), "")
    terminal.say("`optserve options NAME` lists those of another kind of problem, or of a method.")
