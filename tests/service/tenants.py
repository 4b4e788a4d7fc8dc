"""Projects to test with."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from tests.service.stack import Client, Json, Stack


class Tenant:
    """A new project, and a client for each scope."""

    def __init__(self, stack: Stack, **limits: object) -> None:
        self.stack, self.name = stack, f"p{uuid.uuid4().hex[:12]}"
        stack.client.call("POST", "/v1/projects", json={"name": self.name, **limits})
        self.clients = {
            scope: Client(stack.port, self.key(scope)["secret"]) for scope in ("read", "submit", "admin")
        }
        self.read, self.submit, self.admin = self.clients.values()

    def key(self, scope: str) -> Json:
        return self.stack.client.call("POST", "/v1/keys", json={"project": self.name, "scope": scope})


@contextmanager
def tenant(stack: Stack, **limits: object) -> Iterator[Tenant]:
    made = Tenant(stack, **limits)
    try:
        yield made
    finally:
        for client in made.clients.values():
            client.close()
        assert stack.client.delete(f"/v1/projects/{made.name}?purge=true").status_code in (204, 404)
