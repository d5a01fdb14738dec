"""Real servers and a real PostgreSQL, on free loopback ports."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
import weakref
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest

from app.client import Client

TOKEN = "test-admin-token-0123456789"
# -P keeps the working folder off the path, so that it is the installed package that runs.
MUSTER = [sys.executable, "-P", "-m", "app"]


def free_port():
    """Below the range that the system gives to outgoing connections, one of which could take it before it is used."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port


def needs(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def environment(**settings):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("MUSTER_")}
    return inherited | {f"MUSTER_{key.upper()}": str(value) for key, value in settings.items() if value is not None}


class Process:
    """A muster command in the background, with its output in a log."""

    def __init__(self, folder, *arguments, prefix=(), program=MUSTER, **settings):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.command = [*prefix, *program, *map(str, arguments)]
        self.settings = {"data_dir": self.folder / "data", **settings}
        self.process = None

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        with (self.folder / "log").open("ab") as log:
            self.process = psutil.Popen(
                self.command, env=environment(**self.settings), stdout=log, stderr=log, start_new_session=True
            )
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            for process in [self.process, *self.process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class ServerAccess:
    """The ways to reach a server: raw HTTP, the client and the command line."""

    def __init__(self, url):
        self.url = url
        # The clients last as long as this object, since a test may stop its server and start it again.
        self._clients = contextlib.ExitStack()
        weakref.finalize(self, self._clients.close)
        self.http = httpx.Client(base_url=url, headers=bearer(TOKEN), timeout=60, trust_env=False)
        self._clients.callback(self.http.close)
        self.client = self.client_with(TOKEN)

    def client_with(self, token):
        return self._clients.enter_context(Client(self.url, token))

    def answers_ready(self):
        with contextlib.suppress(httpx.TransportError):
            return self.http.get("/readyz").is_success
        return False

    def cli(self, *arguments, stdin=None, **settings):
        env = environment(**{"url": self.url, "token": TOKEN, "data_dir": self.settings["data_dir"], **settings})
        command = [*MUSTER, *map(str, arguments)]
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True, timeout=120)

    def add(self, name, capabilities, type="GPU", **fields):
        self.client.register(name, type, **fields)
        return self.client.upload(name, capabilities)

    def token(self, role, devices=None):
        return self.client.create_token(uuid.uuid4().hex, role, devices).token


class Server(Process, ServerAccess):
    def __init__(self, folder, command="serve", **settings):
        port = free_port()
        Process.__init__(self, folder, command, **{"admin_token": TOKEN, "port": port, **settings})
        ServerAccess.__init__(self, f"http://{settings.get('host', '127.0.0.1')}:{port}")

    def start(self):
        super().start()
        eventually(self.is_ready, 90)
        return self

    def is_ready(self):
        assert self.process.poll() is None, self.log
        return self.answers_ready()


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class Postgres:
    def __init__(self):
        installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self.bin = Path(needs(shutil.which("initdb") or (installed and installed[-1]), "PostgreSQL")).resolve().parent
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        # PostgreSQL refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(self.folder, self.user)
        self._run("initdb", "-D", "data", "-U", "muster", "-A", "trust", "-E", "UTF8", "--no-sync")

    def _run(self, program, *arguments):
        command = [self.bin / program, *arguments]
        subprocess.run(command, user=self.user, cwd=self.folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self._run("pg_ctl", "start", "-w", "-D", "data", "-l", "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-D", "data", "-m", "fast")

    def new_database(self):
        name, base = f"db_{uuid.uuid4().hex}", f"postgresql://muster@127.0.0.1:{self.port}"
        with psycopg.connect(f"{base}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{base}/{name}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(subprocess.CalledProcessError):
            self.stop()
        shutil.rmtree(self.folder)
