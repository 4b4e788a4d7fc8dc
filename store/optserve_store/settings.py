"""Every `OPTSERVE_*` setting of a server."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from optserve_store.errors import SetupError

MIB = 2**20
GIB = 2**30

_IN_ANY_CASE = BeforeValidator(lambda text: text.lower())

# Each library would take a part of such a password for the host or the port, and quote it in its errors.
_MISREAD = {"database_url": r"://[^:/]*:[^@]*@[^?]*@", "broker_url": r"://.*[/?#\[\]].*@"}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="OPTSERVE_", env_ignore_empty=True, frozen=True)

    # URLs may hold passwords, so they are secrets too.
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    storage_url: SecretStr | None = None
    api_key: SecretStr | None = None
    metrics_key: SecretStr | None = None

    # The defaults of these two depend on the command.
    log_format: Annotated[Literal["json", "text"], _IN_ANY_CASE] | None = None
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _IN_ANY_CASE] | None = None

    max_upload_bytes: int = Field(default=16 * GIB, gt=0)
    max_iterate_bytes: int = Field(default=128 * MIB, gt=0)
    max_features: int = Field(default=10_000_000, gt=0)
    # None leaves these five to `optserve.data.Limits`.
    max_decompressed_bytes: int | None = Field(default=None, gt=0)
    max_expansion: int | None = Field(default=None, gt=0)
    max_columns: int | None = Field(default=None, gt=0)
    max_table_columns: int | None = Field(default=None, gt=0)
    max_parse_bytes: int | None = Field(default=None, gt=0)

    # Each holds for a project that has no figure of its own.
    max_storage_bytes: int | None = Field(default=None, ge=0, lt=2**63)
    max_running_jobs: int | None = Field(default=None, gt=0, lt=2**31)
    requests_per_minute: int | None = Field(default=None, gt=0, lt=2**31)
    retention_days: float | None = Field(default=None, gt=0, le=1e6)

    sweep_seconds: float = Field(default=60.0, gt=0, le=86_400)
    concurrency: int = Field(default=2, gt=0)  # If it is not set, a cpu worker with many cores runs more.
    memory_bytes: int | None = Field(default=None, ge=64 * MIB, lt=2**62)  # For one worker's jobs together.
    gpu: bool = True  # Without it, GPU jobs are refused, and `serve` leaves the devices alone.
    threads: int | None = Field(default=None, gt=0)
    warm_up: bool = True
    lease_seconds: float = Field(default=15.0, ge=1, allow_inf_nan=False)
    rescue_seconds: float = Field(default=1.0, gt=0, le=3600)
    cancel_grace_seconds: float = Field(default=0.6, gt=0, allow_inf_nan=False)
    webhook_hosts: str = ""  # Each `host` or `host:port`, with commas between.
    # Each `s3://bucket` or `s3://bucket/folder`, with commas between.
    s3_read_prefixes: str = ""
    s3_write_prefixes: str = ""

    max_nodes: int = Field(default=1024, ge=0, lt=2**31)
    node_seconds: float = Field(default=5.0, ge=1, le=3600)
    checkpoint_seconds: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    cluster_interface: str | None = None

    @field_validator(*_MISREAD)
    @classmethod
    def _is_unambiguous(cls, url: SecretStr | None, info: ValidationInfo) -> SecretStr | None:
        if url and re.search(_MISREAD[str(info.field_name)], url.get_secret_value()):
            raise ValueError("percent-encode its password, as in %40 for @ and %2F for /")
        return url

    @classmethod
    def from_environment(cls) -> "Settings":
        try:
            return cls()
        except ValidationError as error:
            faults = (f"OPTSERVE_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors())
            raise SetupError("; ".join(faults)) from None

    def require(self, *names: str) -> list[str]:
        """The values of these URL settings, or an error that names all the missing ones."""
        if missing := [f"OPTSERVE_{name.upper()}" for name in names if getattr(self, name) is None]:
            raise SetupError(f"set {' and '.join(missing)}, or use `optserve serve`, which needs no settings")
        return [getattr(self, name).get_secret_value() for name in names]
