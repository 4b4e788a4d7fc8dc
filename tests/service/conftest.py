from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

# A GPU machine may have only the solver core's packages, and run the tests here that use no fixture.
with suppress(ModuleNotFoundError):
    from optserve_migrations import upgrade
    from optserve_store.settings import Settings
    from optserve_store.store import Store
    from tests.service.backing import Postgres
    from tests.service.examples import TABLE_B
    from tests.service.stack import KEY, Client, Json, Stack

STACKS = ["embedded", "deployed"]
MAX_UPLOAD_BYTES = 8 * 2**20

# The rescuer hardly runs, so that it cannot cover for a broken broker.
HEALTHY = {"rescue_seconds": 3600, "max_upload_bytes": MAX_UPLOAD_BYTES, "webhook_hosts": "127.0.0.1"}

# For tests of what does not depend on the database or the broker.
embedded_only = pytest.mark.parametrize("stack", ["embedded"], indirect=True)


@pytest.fixture(scope="session")
def postgres() -> Iterator[Postgres]:
    with closing(Postgres()) as server:
        yield server


@contextmanager
def started(folder: Path, postgres: Postgres | None, **settings: object) -> Iterator[Stack]:
    with closing(Stack(folder, postgres, **settings)) as stack:
        stack.start()
        yield stack
    log = stack.log()
    assert "Traceback" not in log, log[log.find("Traceback") :][:4000]
    assert not any(secret in log for secret in [KEY, *(s.password for s in (postgres, stack.redis) if s)])


@pytest.fixture(scope="session")
def embedded(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    with started(tmp_path_factory.mktemp("embedded"), None, **HEALTHY) as stack:
        yield stack


@pytest.fixture(scope="session")
def deployed(tmp_path_factory: pytest.TempPathFactory, postgres: Postgres) -> Iterator[Stack]:
    with started(tmp_path_factory.mktemp("deployed"), postgres, **HEALTHY) as stack:
        yield stack


@pytest.fixture(params=STACKS)
def stack(request: pytest.FixtureRequest) -> Stack:
    """A healthy server. Each is started once, whatever the order of the tests."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module", params=STACKS)
def victim(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Stack]:
    """A server to break. Each test leaves it working and idle."""
    quick = {"lease_seconds": 6, "rescue_seconds": 0.1, "cancel_grace_seconds": 2}
    postgres = request.getfixturevalue("postgres") if request.param == "deployed" else None
    with started(tmp_path_factory.mktemp("victim"), postgres, **quick) as stack:
        yield stack


@pytest.fixture
def client(stack: Stack) -> Client:
    return stack.client


@pytest.fixture
def table(client: Client) -> Json:
    return client.upload(TABLE_B)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request: pytest.FixtureRequest, tmp_path: Path) -> str:
    """An empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/test.db"
    return request.getfixturevalue("postgres").new_database()


@pytest.fixture
def store(database_url: str, tmp_path: Path) -> Iterator[Store]:
    """A migrated store with no worker."""
    store = Store(
        Settings(database_url=database_url, broker_url="memory://", storage_url=str(tmp_path / "blobs"))
    )
    upgrade(store.database)
    yield store
    store.database.engine.dispose()
