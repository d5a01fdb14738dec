"""Settings, from MUSTER_* variables and command-line flags."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_core import PydanticUseDefault
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.errors import Invalid

MIB = 2**20
LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


class ClientSettings(BaseSettings):
    """What it takes to find a server. A client reads no other variable, so a bad one cannot stop it."""

    model_config = SettingsConfigDict(env_prefix="MUSTER_", env_ignore_empty=True, frozen=True)

    url: str | None = Field(None, description="The server that the CLI and the client talk to")
    token: SecretStr | None = Field(None, description="The token that the CLI and the client send")

    host: str = Field("127.0.0.1", description="The address that the server listens on")
    port: int = Field(8470, ge=1, le=65535, description="The port that the server listens on")
    data_dir: Path = Field(Path("~/.muster"), description="Holds the SQLite store, model files, keys and local token")
    admin_token: SecretStr | None = Field(None, min_length=16, description="The server's first token")

    @field_validator("port", "cluster_port", mode="before", check_fields=False)
    @classmethod
    def _not_from_kubernetes(cls, value: Any) -> Any:
        """For a Service named muster or muster-cluster, Kubernetes sets these to tcp://HOST:PORT in every pod."""
        if isinstance(value, str) and value.startswith("tcp://"):
            raise PydanticUseDefault
        return value

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @classmethod
    def load(cls, **flags: Any) -> Self:
        """Flags that are None were not given, and leave the variable or the default in force."""
        try:
            return cls(**{key: value for key, value in flags.items() if value is not None})
        except ValidationError as error:
            found = (f"MUSTER_{str(fault['loc'][0]).upper()}: {fault['msg']}." for fault in error.errors())
            raise Invalid(" ".join(found)) from None

    @property
    def token_file(self) -> Path:
        return self.data_dir / "admin-token"

    @property
    def url_file(self) -> Path:
        return self.data_dir / "url"

    @property
    def local_host(self) -> str:
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)

    @property
    def local_url(self) -> str:
        host = f"[{self.local_host}]" if ":" in self.host else self.local_host
        return f"http://{host}:{self.port}"


class Settings(ClientSettings):
    workers: int = Field(1, ge=0, le=256, description="Local numpy workers that the server starts")
    extra_workers: str = Field("", description="Back ends, such as cupy, that each get one more local worker")
    compilers: str = Field("", description="NPU compilers that the server hosts, with semicolons between them")
    worker_threads: int = Field(1, ge=1, description="Math threads of a worker or a probe")
    database_url: SecretStr | None = Field(None, description="A SQLAlchemy URL; else SQLite in the data folder")
    files_url: str | None = Field(None, description="An fsspec URL for model and tensor files; else the data folder")

    cluster_dir: Path | None = Field(None, description="The cluster's certificate authority; else in the data folder")
    secret_key: SecretStr | None = Field(
        None, min_length=32, description="Encrypts webhooks' URLs and secrets; else a file in the cluster's folder"
    )
    cluster_port: int = Field(0, ge=0, le=65535, description="The embedded scheduler's port; 0 for any")
    scheduler: str | None = Field(
        None, pattern=r"^(tls://)?\S+:\d+$", description="HOST:PORT of `muster scheduler`, instead of an embedded one"
    )
    log_level: str | None = Field(
        None, pattern="(?i)^(debug|info|warning|error)$", description="Else warning on a terminal and info elsewhere"
    )
    retention_days: float = Field(
        30, gt=0, le=36_500, description="How long runs, placements, checks and deliveries are kept"
    )
    slowdown_threshold: float = Field(0.15, ge=0, description="The share by which a figure may grow, beyond its spread")
    worker_grace_seconds: float = Field(
        60, ge=0, le=86_400, description="How long a worker may be gone without an alert"
    )

    max_body_bytes: int = Field(256 * MIB, gt=0, description="A request body other than a model, once decompressed")
    max_model_bytes: int = Field(65_536 * MIB, gt=0, description="A model with all its files, once decompressed")
    max_data_set_bytes: int = Field(16_384 * MIB, gt=0, description="A data set, as it is sent and once unpacked")
    max_operations: int = Field(100_000, gt=0, description="Operations in a graph")
    max_run_bytes: int = Field(4096 * MIB, gt=0, description="The weights and live tensors of one run")
    max_run_seconds: float = Field(600, gt=0, description="From accepting a run to its end")
    max_run_attempts: int = Field(3, gt=0, description="Workers that may die under one run before it fails")
    max_queued_runs: int = Field(1000, gt=0, description="Unfinished runs on one replica")
    max_requests_per_minute: int = Field(120_000, gt=0, description="Of one token, on one replica")
    max_sequences: int = Field(1000, gt=0, description="Open sequences of /v2, on one replica")
    sequence_idle_seconds: float = Field(60, gt=0, description="How long a sequence is kept without a call")
    sequence_state_bytes: int = Field(256 * MIB, gt=0, description="The state of all open sequences")
    kept_output_bytes: int = Field(1024 * MIB, gt=0, description="Outputs of finished runs; the oldest are dropped")
    kept_graph_bytes: int = Field(128 * MIB, gt=0, description="Graphs that were posted and not stored as models")
    graph_cache_bytes: int = Field(256 * MIB, gt=0, description="Graphs that a server keeps read and priced")
    prepared_bytes: int = Field(2048 * MIB, gt=0, description="How much a worker may grow by keeping steps loaded")
    download_cache_bytes: int = Field(4096 * MIB, gt=0, description="Model files that an agent or a worker keeps")

    @property
    def authority_dir(self) -> Path:
        return self.cluster_dir or self.data_dir / "cluster"

    @property
    def downloads_dir(self) -> Path:
        return self.data_dir / "downloads"

    @property
    def scratch_dir(self) -> Path:
        return self.data_dir / "scratch"
