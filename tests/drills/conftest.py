"""The drills have the fixtures of the service's tests."""

from tests.service.conftest import (  # noqa: F401
    client,
    database_url,
    deployed,
    embedded,
    postgres,
    stack,
    store,
    table,
    victim,
)
