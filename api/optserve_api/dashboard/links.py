"""Links that sign a browser in."""

from optserve_store import sessions
from optserve_store.store import Store


def sign_in_link(store: Store, url: str, page: str = "/") -> str:
    """A link that opens `page`, signed in with the server's own key. It works once, within an hour.

    It holds no key, and a browser sends what follows the `#` to no server or proxy.
    """
    (key,) = store.settings.require("api_key")
    return f"{url}{page}#ticket={sessions.begin(store, key, ticket=True)}"
