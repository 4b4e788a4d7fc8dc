"""How the operator's commands end when something is wrong."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def explained() -> Iterator[None]:
    """Report what the operator can fix in one line, with no traceback."""
    from sqlalchemy.exc import OperationalError

    from optserve_store.errors import Conflict, NotFound, SetupError

    try:
        yield
    except (SetupError, NotFound, Conflict) as error:
        sys.exit(f"optserve: {error}")
    except OperationalError as error:
        sys.exit(f"optserve: cannot use the database; check OPTSERVE_DATABASE_URL ({error.orig})")
