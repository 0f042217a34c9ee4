import os
import subprocess
import sys

from tests.sandbox.harness import PROJECT, become_an_ordinary_user

UNUSED_FOLDERS = ("HOME", "HYPOTHESIS_STORAGE_DIRECTORY")


def test_images_work_for_an_ordinary_user():
    chosen = "links or honoured or nothing_of_the_host or home_lasts or deleting or expands"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "tests/images", "-q", "-p", "no:cacheprovider", "-k", chosen],
        cwd=PROJECT,
        env={"PATH": "/usr/bin:/bin", "USER": "innkeep-test"} | dict.fromkeys(UNUSED_FOLDERS, "/nonexistent"),
        preexec_fn=become_an_ordinary_user if os.geteuid() == 0 else None,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr
