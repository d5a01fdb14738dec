"""Records what a release offered and wrote, for `test_promises.py`: `python -m tests.released.record COMMIT`.

The commit is installed from git history into a temporary environment. Never record a release twice.
"""

import json
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from tests.released.contents import fill
from tests.support.processes import Postgres, Server, environment

HERE = Path(__file__).parent


def install(commit, folder):
    """Returns the folder with the release's `python` and `muster`."""
    archive = folder / "source.tar.gz"
    subprocess.run(["git", "archive", "--prefix=muster/", "-o", archive, commit], check=True)
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    programs = folder / "env" / "bin"
    requirement = f"muster-registry[server,postgres] @ {archive.as_uri()}"
    subprocess.run([programs / "pip", "install", "--quiet", requirement], check=True)
    return programs


def record_surface(programs, server, target):
    served = {"openapi": server.http.get("/openapi.json").json(), "metrics": server.http.get("/metrics").text}
    command = [programs / "python", "-I", HERE / "surface.py"]
    target.write_text(subprocess.check_output(command, input=json.dumps(served), text=True))


def record_store(programs, server, dump, target):
    """`dump` gives the database as SQL."""
    paths, token = fill(server.http)
    answers = {path: server.http.get(path).json() for path in paths}
    backup = server.folder / "backup.zip"
    subprocess.run([programs / "muster", "backup", backup], env=environment(**server.settings), check=True)
    server.kill()
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as recording:
        recording.writestr("answers.json", json.dumps({"token": token, "answers": answers}))
        recording.writestr("store.sql", dump())
        recording.write(backup, "backup.zip")
        for file in sorted((server.settings["data_dir"] / "files").iterdir()):
            recording.write(file, f"data/files/{file.name}")


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as connection:
        return "\n".join(connection.iterdump())


def dump_postgres(postgres, url):
    dumped = subprocess.check_output([postgres.bin / "pg_dump", "--inserts", "--no-owner", url], text=True)
    # Lines that start with a backslash are for psql alone.
    return "\n".join(line for line in dumped.splitlines() if not line.startswith("\\"))


def main(commit):
    target = HERE / commit
    target.mkdir()
    with tempfile.TemporaryDirectory() as scratch, Postgres() as postgres:
        folder = Path(scratch)
        programs = install(commit, folder)
        muster = [programs / "muster"]
        with Server(folder / "sqlite", program=muster) as server:
            database = server.settings["data_dir"] / "muster.db"
            record_surface(programs, server, target / "surface.txt")
            record_store(programs, server, lambda: dump_sqlite(database), target / "sqlite.zip")
        url = postgres.new_database()
        with Server(folder / "postgres", program=muster, database_url=url) as server:
            record_store(programs, server, lambda: dump_postgres(postgres, url), target / "postgres.zip")


if __name__ == "__main__":
    main(sys.argv[1])
