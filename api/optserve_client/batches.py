"""Batches: one model for each group of rows."""

from optserve_client.connection import Json
from optserve_client.replies import Output


class Batch(Output):
    """`download` saves a Parquet file with a row for each group."""

    route = "/v1/batches"

    progress: Json | None
    result: Json | None

    @property
    def converged(self) -> bool:
        """Whether every group has."""
        return bool(self.result and self.result["converged"])
