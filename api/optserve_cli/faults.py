"""How an operator's commands fail."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def explained() -> Iterator[None]:
    """Report what the operator can fix in one line, with no traceback, and anything else with no secret."""
    from obstore.exceptions import BaseError as StorageError

    from optserve_store import logs
    from optserve_store.database import OUTAGES, reason
    from optserve_store.errors import Conflict, NotFound, SetupError
    from optserve_store.redaction import redact

    logs.configure("text", "warning")
    try:
        yield
    except (SetupError, NotFound, Conflict) as error:
        sys.exit(redact(f"optserve: {error}"))
    except OUTAGES as error:
        sys.exit(redact(f"optserve: cannot use the database; check OPTSERVE_DATABASE_URL ({reason(error)})"))
    except StorageError as error:
        cause = str(error).partition("\n")[0]
        sys.exit(redact(f"optserve: cannot use the storage; check OPTSERVE_STORAGE_URL ({cause})"))
    except OSError as error:
        sys.exit(redact(f"optserve: {error}"))
