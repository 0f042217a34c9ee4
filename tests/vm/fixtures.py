import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def vm_data(innkeep_build_cache):
    """A data folder after `innkeep vm prepare`. It is kept between runs, until the code that makes it changes."""
    from innkeep.sandbox.vm import boot_files

    sources = (Path(boot_files.__file__).with_name(name).read_bytes() for name in ("boot_files.py", "boot.sh"))
    data = innkeep_build_cache.with_name(f"vm-{hashlib.sha256(b''.join(sources)).hexdigest()[:12]}")
    data.mkdir(parents=True, exist_ok=True)
    with (data / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (data / "vm/current").exists():
            if not any(Path("/var/lib/apt/lists").glob("*Packages*")):
                subprocess.run([*(["sudo"] if os.geteuid() else []), "apt-get", "update"], check=True)
            subprocess.run([Path(sys.executable).with_name("innkeep"), "vm", "prepare", "--data", data], check=True)
    return data
