"""Innkeep as people get it: from a wheel or a git URL, run by root or by an ordinary user."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

PROJECT = Path(__file__).parents[2]
NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"


def uv(*arguments):
    subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True)


def install(requirement, folder):
    uv("venv", "--python", SYSTEM_PYTHON, folder / "venv")
    uv("pip", "install", "--python", folder / "venv", "--link-mode=copy", requirement)
    return folder / "venv/bin/innkeep"


@pytest.fixture
def folder():
    """Unlike pytest's own temporary folder, another user can reach this one."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield Path(name)


def test_the_wheel_runs_the_demo_for_an_ordinary_user(folder):
    uv("build", "--wheel", "--out-dir", folder, PROJECT)
    [wheel] = folder.glob("*.whl")
    innkeep, home, as_user = install(wheel, folder), folder / "home", {}
    home.mkdir(mode=0o700)
    if os.geteuid() == 0:
        shutil.chown(home, NOBODY, NOBODY)
        as_user = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("INNKEEP_", "PYENV_"))}
    environment |= {"HOME": str(home), "PATH": "/usr/bin:/bin"}
    demo = subprocess.run([innkeep, "demo"], cwd=home, env=environment, capture_output=True, text=True, **as_user)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert "refused, 403 session_not_accessible" in demo.stdout


def test_a_git_url_installs_a_working_command(folder):
    innkeep = install(f"git+{PROJECT.as_uri()}", folder)
    create = [innkeep, "keys", "create", "app", "--role", "delegate", "--data", folder / "data"]
    assert subprocess.check_output(create, text=True).startswith("ink_")
