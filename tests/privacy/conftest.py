import subprocess
import sys
import uuid

import pytest


@pytest.fixture
def word():
    """A made-up word that nothing holds yet."""
    return f"vorple{uuid.uuid4().hex[:10]}"


@pytest.fixture
def innkeep(inn, tmp_path):
    """Runs the command against the shared server, in a folder of its own."""

    def run(*arguments):
        command = [sys.executable, "-m", "innkeep", *map(str, arguments), "--data", inn.data]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, stdin=subprocess.DEVNULL)

    return run
