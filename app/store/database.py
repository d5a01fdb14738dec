"""Connections, transactions and migrations, on SQLite and PostgreSQL."""

import contextlib
import functools
import logging
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib import resources
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError

from app.base.extras import require
from app.errors import Invalid, StoreDamaged, Unavailable
from app.store.tables import clock
from app.store.vault import Vault

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")
Query = TypeVar("Query", bound=sa.Select[*tuple[Any, ...]])
Connection = sa.Connection
SQLITE_FILE = "muster.db"
RESTORE_A_BACKUP = "Stop the server, keep the old store aside, and run `muster restore` with the latest backup."
_MIGRATION_LOCK = 0x6D7573746572
_WAIT_SECONDS = 30
_PAGES_WORTH_A_VACUUM = 1000
_READ_CLOCK = sa.select(clock.c.version)


def now() -> datetime:
    return datetime.now(UTC)


def id_floor(moment: datetime) -> str:
    """Ids start with their time, so they sort by age. This sorts before every id made from that moment on."""
    return f"{max(int(moment.timestamp() * 1e6), 0):014x}"


def new_id() -> str:
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


class Database:
    def __init__(self, url: str, vault: Vault | None = None) -> None:
        self._vault = vault
        try:
            parsed = sa.make_url(url)
        except sa.exc.ArgumentError:
            raise Invalid("MUSTER_DATABASE_URL is not a URL such as postgresql://user:password@host/name.") from None
        self.is_sqlite = parsed.get_backend_name() == "sqlite"
        if self.is_sqlite:
            self._durable, self._quick = _sqlite(parsed, "FULL"), _sqlite(parsed, "NORMAL")
        elif parsed.get_backend_name() in ("postgresql", "postgres"):
            require("postgres", "psycopg")
            self._durable = self._quick = sa.create_engine(
                parsed.set(drivername="postgresql+psycopg"),
                pool_size=10,
                max_overflow=20,
                pool_pre_ping=True,
                # Without it, a database in SQL_ASCII would answer in bytes.
                connect_args={"connect_timeout": 5, "client_encoding": "utf8"},
            )
        else:
            raise Invalid(f"Muster stores in SQLite or PostgreSQL, not in {parsed.get_backend_name()}.")
        # SQLite has one writer. Its own wait for the lock sleeps and polls; this one wakes at once.
        self._sqlite_write_lock = threading.Lock()
        # By durability. They stay open, since going through the pool costs as much as a small write.
        self._sqlite_writers: dict[bool, Connection] = {}

    @classmethod
    def in_folder(cls, folder: Path, vault: Vault | None = None) -> "Database":
        return cls(sa.URL.create("sqlite", database=str(folder / SQLITE_FILE)).render_as_string(), vault)

    @property
    def vault(self) -> Vault:
        assert self._vault is not None, "Only `open_store` gives a database its key."
        return self._vault

    @contextlib.contextmanager
    def read(self) -> Iterator[Connection]:
        with _outages(), self._quick.connect() as connection:
            yield connection

    def fetch(self, query: Callable[Concatenate[Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls one of the store's reading functions on a connection of its own."""
        with self.read() as connection:
            return query(connection, *args, **kwargs)

    @contextlib.contextmanager
    def write(self, durable: bool = True) -> Iterator[Connection]:
        """On SQLite, a write that is not `durable` survives a crash of the process, but maybe not a power cut."""
        if not self.is_sqlite:
            with _outages(), self._durable.begin() as connection:
                yield connection
            return
        with _outages(), self._sqlite_write_lock:
            if durable not in self._sqlite_writers:
                self._sqlite_writers[durable] = (self._durable if durable else self._quick).connect()
            connection = self._sqlite_writers[durable]
            with connection.begin():
                connection.connection.cursor().execute("BEGIN IMMEDIATE")
                yield connection

    @contextlib.contextmanager
    def versioned_write(self, durable: bool = True) -> Iterator[Connection]:
        """A write that can change a plan. It starts with `lock_and_bump_version`."""
        with self.write(durable) as connection:
            lock_and_bump_version(connection)
            yield connection

    @contextlib.contextmanager
    def bulk_write(self) -> Iterator[Connection]:
        """For a write of the whole store, before anything else in this process uses it."""
        if not self.is_sqlite:
            with self.write() as connection:
                yield connection
            return
        self.close()
        try:
            with _outages(), self._durable.begin() as connection:
                cursor = connection.connection.cursor()
                # Each page is searched for in all of the write-ahead log, so a huge transaction would take quadratic
                # time there. SQLite keeps the log while another process has the file open.
                with contextlib.suppress(sqlite3.OperationalError):
                    cursor.execute("PRAGMA journal_mode=DELETE")
                cursor.execute("BEGIN IMMEDIATE")
                yield connection
        finally:
            self.close()  # The next connection turns the log on again.

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """Every read sees the store as it was at the first."""
        with self.read() as connection:
            begin = "BEGIN" if self.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(begin)
            yield connection

    def migrate(self) -> None:
        with self.bulk_write() if self.fetch(_is_outdated) else self.write() as connection:
            self.upgrade(connection, "head")
        if self.is_sqlite:
            self._give_back_space()

    def _give_back_space(self) -> None:
        """SQLite's file does not shrink by itself, and a migration may have freed most of it."""
        with self.read() as connection:
            free, pages = (
                connection.exec_driver_sql(f"PRAGMA {x}").scalar_one() for x in ("freelist_count", "page_count")
            )
            if free > max(pages / 2, _PAGES_WORTH_A_VACUUM):
                # It needs room for a copy, and the store works as well without it.
                with contextlib.suppress(sa.exc.OperationalError):
                    connection.exec_driver_sql("VACUUM")
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def upgrade(self, connection: Connection, revision: str) -> None:
        """Replicas that start together take turns."""
        if not self.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        is_outdated = _is_outdated(connection)
        if is_outdated:
            log.warning("Upgrading the store. That can take a minute for every 100,000 measurements.")
            self._analyse(connection)
        try:
            command.upgrade(alembic_config(connection, self._vault), revision)
        except CommandError as error:
            raise Invalid(f"The store was written by a newer Muster; upgrade this one. ({error})") from None
        if is_outdated:
            self._analyse(connection)

    def _analyse(self, connection: Connection) -> None:
        """Restored rows and new columns have no statistics, without which PostgreSQL passes over its indexes."""
        if not self.is_sqlite:
            connection.exec_driver_sql("ANALYZE")

    def close(self) -> None:
        with self._sqlite_write_lock:
            while self._sqlite_writers:
                self._sqlite_writers.popitem()[1].close()
        self._durable.dispose()
        self._quick.dispose()


def alembic_config(connection: Connection, vault: Vault | None = None) -> Config:
    config = Config(attributes={"connection": connection, "vault": vault})
    config.set_main_option("script_location", str(resources.files("app.migrations")).replace("%", "%%"))
    return config


def schema_of(connection: Connection) -> str | None:
    """None for a database that Muster has never used."""
    return MigrationContext.configure(connection).get_current_revision()


def _is_outdated(connection: Connection) -> bool:
    schema = schema_of(connection)
    return schema is not None and schema < _newest_schema()


@functools.cache
def _newest_schema() -> str:
    return str(ScriptDirectory(str(resources.files("app.migrations"))).get_current_head())


def read_version(connection: Connection) -> int:
    return int(connection.execute(_READ_CLOCK).scalar_one())


def lock_and_bump_version(connection: Connection) -> int:
    """Call it first in a transaction that can change a plan. It waits for every other such transaction."""
    advance = clock.update().values(version=clock.c.version + 1).returning(clock.c.version)
    return int(connection.execute(advance).scalar_one())


def newest_first(query: Query, ids: sa.ColumnElement[str], limit: int, before: str | None) -> Query:
    """Narrows a query to one page: the rows with the highest ids below `before`."""
    older = query.where(ids < before) if before else query
    return older.order_by(ids.desc()).limit(limit)


def _sqlite(url: sa.URL, synchronous: str) -> sa.Engine:
    if url.database in (None, "", ":memory:"):
        raise Invalid("MUSTER_DATABASE_URL must name a file: an in-memory store would lose everything.")
    engine = sa.create_engine(url, pool_size=8, max_overflow=-1, connect_args={"timeout": _WAIT_SECONDS})

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.isolation_level = None  # Transactions begin where `write` says so.
        for pragma in ("journal_mode=WAL", f"synchronous={synchronous}", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


@contextlib.contextmanager
def _outages() -> Iterator[None]:
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError, sqlite3.OperationalError) as error:
        cause = str(getattr(error, "orig", error)).splitlines()[0]
        raise Unavailable(f"The store cannot be used right now: {cause}") from error
    except (sa.exc.DatabaseError, sqlite3.DatabaseError) as error:
        original = getattr(error, "orig", error)
        # Python raises this very class for SQLITE_CORRUPT and SQLITE_NOTADB, and a subclass for the usual errors.
        if type(original) is sqlite3.DatabaseError:
            raise StoreDamaged(f"The database is damaged: {original}. {RESTORE_A_BACKUP}") from error
        raise
