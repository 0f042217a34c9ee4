"""A real, throwaway PostgreSQL. `python -m tests.postgres COMMAND...` runs a command that tests against one."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

SWITCH = "INNKEEP_TEST_POSTGRES"
PASSWORD = "open-sesame-4711"


class PostgresServer:
    def __init__(self, *, password=False, durable=False, host="127.0.0.1"):
        self._folder = Path(tempfile.mkdtemp(prefix="innkeep-postgres-"))
        self._user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        with socket.create_server((host, 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"postgresql://innkeep{f':{PASSWORD}' if password else ''}@{host}:{self.port}/postgres"
        self._method = "scram-sha-256" if password else "trust"
        self._options = f"-p {self.port} -h {host} -k '' -N 300 -c fsync={'on' if durable else 'off'}"

    def __enter__(self):
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "-NU", "innkeep", "-E", "UTF8", "--no-locale", "-A", self._method, "--pwfile", "password")
        (self._folder / "data/pg_hba.conf").write_text(f"host all all samenet {self._method}")
        self.start()
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self._folder)

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", self._options)

    def stop(self, mode="fast"):
        self._run("pg_ctl", "stop", "-m", mode)

    def _run(self, program, *arguments):
        found = shutil.which(program) or max(Path("/usr/lib/postgresql").glob(f"*/bin/{program}"), default=None)
        assert found, "PostgreSQL is not installed. Run .ci/postgres."
        command = [found, *arguments, "-D", self._folder / "data"]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


def fresh_database(server_url):
    name = f"innkeep_{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return urlsplit(server_url)._replace(path=f"/{name}").geturl()


def database_under_test():
    """A fresh database if the suite runs on PostgreSQL, and None for the embedded one."""
    return fresh_database(os.environ[SWITCH]) if os.environ.get(SWITCH) else None


if __name__ == "__main__":
    with PostgresServer() as server:
        sys.exit(subprocess.call(sys.argv[1:], env={**os.environ, SWITCH: server.url}))
