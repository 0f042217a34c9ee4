import io
import os
import sys
from contextlib import chdir
from pathlib import Path
from subprocess import CompletedProcess
from unittest import mock

import pytest

from innkeep.cli import main

ROOT = Path(__file__).parents[2]
INNKEEP = [sys.executable, "-m", "innkeep"]


@pytest.fixture(scope="session")
def shell(innkeep_build_cache):
    """The environment of a shell that knows of no server."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("INNKEEP_")}
    return clean | {"INNKEEP_BUILD_CACHE": str(innkeep_build_cache)}


@pytest.fixture(scope="session")
def local(shared_inn):
    return shared_inn.server


@pytest.fixture(scope="session")
def innkeep(local, shell):
    """Runs a command against the shared server, in this process to save an interpreter's start each time."""

    def run(*arguments, status=0, stdin="", **variables):
        source, stdout, stderr = (io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8") for text in (stdin, "", ""))
        argv = ["innkeep", *map(str, arguments)]
        with (
            mock.patch.multiple(sys, argv=argv, stdin=source, stdout=stdout, stderr=stderr),
            mock.patch.dict(os.environ, shell | {"INNKEEP_DATA": str(local.data)} | variables, clear=True),
            chdir(ROOT),
            pytest.raises(SystemExit) as ending,
        ):
            main()
        done = CompletedProcess(
            argv, ending.value.code, *(out.detach().getvalue().decode() for out in (stdout, stderr))
        )
        assert done.returncode == status, done.stderr
        return done

    return run
