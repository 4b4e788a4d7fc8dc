"""The operator's commands for projects and keys. They work on the database itself, and need no server."""

from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from optserve_cli import terminal
from optserve_cli.commands import Home
from optserve_cli.faults import explained

if TYPE_CHECKING:
    from optserve_store.projects import Limits
    from optserve_store.rows import Page

T = TypeVar("T")
L = TypeVar("L", bound="Limits")

keys_app = typer.Typer(no_args_is_help=True, help="Create, list and revoke API keys.")
projects_app = typer.Typer(no_args_is_help=True, help="Create, list, limit and delete projects.")

Name = Annotated[str, typer.Argument(metavar="PROJECT")]
Number = Annotated[str | None, typer.Option(metavar="N", help="`none` means the server's setting.")]
Size = Annotated[str | None, typer.Option(metavar="SIZE", help="Such as 500GB, or `none`.")]
Prefixes = Annotated[str | None, typer.Option(metavar="s3://...", help="With commas between, or `none`.")]


class Scope(StrEnum):
    READ = "read"
    SUBMIT = "submit"
    ADMIN = "admin"


@keys_app.command("create")
def create_key(
    name: Annotated[str, typer.Option(help="Who or what it is for.")] = "",
    project: Annotated[str, typer.Option(help="The only one that it will see.")] = "default",
    scope: Annotated[
        Scope, typer.Option(help="`submit` also creates, cancels and deletes; `admin` also manages keys.")
    ] = Scope.SUBMIT,
    home: Home = None,
) -> None:
    """Print a new key. It is shown only this once."""
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import keys

        name = name.encode(errors="replace").decode()  # An argument may hold any bytes.
        id, secret = keys.create(open_database(home), name, project, keys.Scope(scope))
    terminal.note(f"Created {id}, to {scope} in {project}. Keep the key below; it cannot be shown again.")
    typer.echo(secret)


@keys_app.command("list")
def list_keys(
    project: Annotated[str | None, typer.Option(help="By default, all of them.")] = None, home: Home = None
) -> None:
    """List the stored keys, newest first."""
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import keys, projects

        database = open_database(home)
        if project is not None:
            projects.get(database, project)
        found = list(_all(lambda after: keys.page(database, 1000, after, project)))
    for line in terminal.table(
        (k.id, _day(k.created_at), "revoked" if k.revoked_at else "active", k.project, k.scope, k.name)
        for k in found
    ):
        terminal.say(line)


@keys_app.command("revoke")
def revoke_key(id: Annotated[str, typer.Argument(help="From `keys list`.")], home: Home = None) -> None:
    """Refuse a key from now on, and end its sessions, waits and streams."""
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import keys

        keys.revoke(open_database(home), id)
    typer.echo(f"Revoked {id}.")


def _create_or_set(
    context: typer.Context,
    name: Name,
    max_storage_bytes: Size = None,
    max_running_jobs: Number = None,
    requests_per_minute: Number = None,
    retention_days: Number = None,
    s3_read_prefixes: Prefixes = None,
    s3_write_prefixes: Prefixes = None,
    home: Home = None,
) -> None:
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import projects

        if context.info_name == "create":
            projects.create(open_database(home), _parsed(projects.ProjectSpec, context.params))
            terminal.say(f"Created {name}. Give it a key: optserve keys create --project {name}")
        else:
            if not (limits := _parsed(projects.Limits, context.params)).model_fields_set:
                raise typer.BadParameter("give a limit to change, such as --max-running-jobs 4")
            projects.change(open_database(home), name, limits)
            terminal.say(f"Changed {name}.")


projects_app.command("create", help="Create a project, with no keys yet.")(_create_or_set)
projects_app.command("set", help="Change some of a project's limits.")(_create_or_set)


@projects_app.command("list")
def list_projects(home: Home = None) -> None:
    """List the projects, each with the limits that are its own."""
    with explained():
        from optserve_cli.home import open_database
        from optserve_store import projects

        database, lines = open_database(home), []
        for project in _all(lambda after: projects.page(database, 1000, after)):
            own = {name: getattr(project, name) for name in projects.Limits.model_fields}
            notes = [f"{name}={_text(value)}" for name, value in own.items() if value is not None]
            notes += ["(closed; delete it again with --purge)"] if project.closed_at else []
            lines.append((project.name, _day(project.created_at), " ".join(notes)))
    terminal.say(*terminal.table(lines))


@projects_app.command("delete")
def delete_project(
    name: Name,
    purge: Annotated[bool, typer.Option("--purge", help="Also delete all its work and data.")] = False,
    home: Home = None,
) -> None:
    """Delete a project with its keys. Without --purge, it must hold nothing else."""
    with explained():
        from optserve_cli.home import open_store
        from optserve_store import purging

        purging.delete_project(open_store(home), name, purge=purge)
    terminal.say(f"Deleted {name}.")


def _parsed(kind: type[L], options: dict[str, Any]) -> L:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    def value(name: str, text: str) -> object:
        if text == "none" and name != "name":
            return None
        if name.endswith("bytes"):
            return int(TypeAdapter(ByteSize).validate_python(text))
        return text.split(",") if name.endswith("prefixes") else text

    given = (name for name in kind.model_fields if options[name] is not None)
    try:
        return kind.model_validate({name: value(name, options[name]) for name in given}, strict=False)
    except ValidationError as invalid:
        fault = invalid.errors()[0]
        name = str(fault["loc"][0]) if fault["loc"] else "max_storage_bytes"
        hint = "PROJECT" if name == "name" else f"--{name.replace('_', '-')}"
        cause = fault.get("ctx", {}).get("error", fault["msg"])
        raise typer.BadParameter(str(cause), param_hint=hint) from None


def _all(read: Callable[[str | None], "Page[T]"]) -> Iterator[T]:
    yield from (page := read(None)).items
    while page.next:
        yield from (page := read(page.next)).items


def _day(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


def _text(value: object) -> str:
    return ",".join(value) if isinstance(value, list) else terminal.cell(value)
