"""Where a host's ranks listen. MPI has no authentication, so they listen on one interface only."""

import socket
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from ipaddress import ip_address
from typing import Any

from optserve_store.errors import SetupError
from optserve_store.store import Store

_MPI = {
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    # Joining blocks inside MPI, which otherwise spins against the very ranks that it waits for.
    "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1",
    "MPIR_CVAR_POLLS_BEFORE_YIELD": "1",
    "MPI4PY_RC_THREAD_LEVEL": "funneled",
}


def is_installed() -> bool:
    try:
        return all(version(name) for name in ("mpi4py", "mpich", "psutil"))
    except PackageNotFoundError:
        return False


@dataclass(frozen=True)
class Network:
    interface: str
    is_loopback: bool

    @classmethod
    def of(cls, store: Store, *, local: bool) -> "Network":
        """The interface in the settings; else loopback if `local`, or the one leading to the database."""
        if not is_installed():
            raise SetupError("the cluster pool needs MPI; install optserve with the extra `cluster`")
        import psutil

        found = {
            name: [ip_address(each.address) for each in addresses if each.family in _FAMILIES]
            for name, addresses in psutil.net_if_addrs().items()
        }
        if (name := store.settings.cluster_interface) is None:
            own = ip_address("127.0.0.1" if local else _own_address(store))
            name = next((name for name in found if own in found[name]), "")
        if not found.get(name):
            choices = ", ".join(name for name in found if found[name])
            raise SetupError(f"set OPTSERVE_CLUSTER_INTERFACE to one of this host's interfaces: {choices}")
        return cls(name, found[name][0].is_loopback)

    @property
    def name(self) -> str:
        """The same for all hosts whose ranks can reach one another."""
        return f"loopback of {socket.gethostname()}" if self.is_loopback else "shared"

    @property
    def environment(self) -> dict[str, str]:
        return _MPI | {"FI_TCP_IFACE": self.interface}


_FAMILIES = (socket.AF_INET, socket.AF_INET6)


def _own_address(store: Store) -> str:
    """This end of a connection to the database."""
    if not store.database.is_sqlite:
        with store.database.read() as db:
            connection: Any = db.connection.driver_connection
            with socket.socket(fileno=socket.dup(connection.fileno())) as own:
                if own.family in _FAMILIES:
                    return str(own.getsockname()[0])
    return "127.0.0.1"
