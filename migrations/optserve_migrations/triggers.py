"""The triggers that keep the storage ledger. Like a migration, they never change once released."""

from alembic import op


def create_ledger_triggers(table: str, *, tombstones: bool) -> None:
    """Enter each change of `stored_bytes` in the ledger. SQLite drops these if it rebuilds the table."""

    def entry(row: str, change: str) -> str:
        return f"INSERT INTO ledger (project, kind, bytes) VALUES ({row}.project, '{table}', {change})"

    change = "coalesce(NEW.stored_bytes, 0) - coalesce(OLD.stored_bytes, 0)"
    _trigger(table, "added", "INSERT", "NEW.stored_bytes > 0", entry("NEW", "NEW.stored_bytes"))
    _trigger(table, "resized", "UPDATE OF stored_bytes", f"{change} <> 0", entry("NEW", change))
    _trigger(table, "freed", "DELETE", "OLD.stored_bytes > 0", entry("OLD", "-OLD.stored_bytes"))
    if tombstones:
        burial = "INSERT INTO tombstones (id) VALUES (OLD.id) ON CONFLICT DO NOTHING"
        _trigger(table, "buried", "DELETE", "true", burial)


def _trigger(table: str, name: str, event: str, condition: str, statement: str) -> None:
    name, body = f"{table}_{name}", f"BEGIN {statement}; END"
    if op.get_bind().dialect.name == "postgresql":
        function = f"BEGIN {statement}; RETURN NULL; END"
        op.execute(f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ {function} $$")
        body = f"EXECUTE FUNCTION {name}()"
    op.execute(f"CREATE TRIGGER {name} AFTER {event} ON {table} FOR EACH ROW WHEN ({condition}) {body}")
