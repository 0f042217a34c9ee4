"""The Python interpreters that this host can give to agents. Nothing is downloaded."""

import functools
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from innkeep.errors import Invalid

_DESCRIBE = """
import json, os, sys
usable = sys.implementation.name == "cpython" and "t" not in sys.abiflags
print(json.dumps(usable and [sys.version_info[:3], os.path.realpath(sys._base_executable), sys.base_prefix]))
"""
_OLDEST_MINOR = 10  # the AgentServer SDK needs it


@dataclass(frozen=True)
class Runtime:
    version: tuple[int, int, int]
    executable: Path
    prefix: Path

    @property
    def name(self) -> str:
        return f"python_{self.version[0]}_{self.version[1]}"


@functools.cache
def find_runtime(name: str) -> Runtime:
    """The interpreter for a name such as "python_3_11". A miss is not remembered, so installing one cures it."""
    match = re.fullmatch(r"python_3_(\d{1,3})", name.lower(), re.ASCII)
    if match and int(match[1]) >= _OLDEST_MINOR:
        if runtime := _find(int(match[1])):
            return runtime
        cure = f"Choose one of those, or run `uv python install 3.{match[1]}` as the server's user."
    else:
        cure = f"Choose one of those: Innkeep runs agents on Python 3.{_OLDEST_MINOR} and later only."
    available = ", ".join(runtime.name for runtime in available_runtimes())
    raise Invalid(
        f"The runtime {name[:80]!r} is not on this host, which has {available}. {cure}",
        code="runtime_not_available",
        param="runtime",
    )


def available_runtimes() -> list[Runtime]:
    minors = {minor for minor, _ in _candidates() if minor >= _OLDEST_MINOR}
    return [runtime for minor in sorted(minors) if (runtime := _find(minor))]


def _find(wanted_minor: int) -> Runtime | None:
    described = (_describe(executable) for minor, executable in _candidates() if minor == wanted_minor)
    return next((runtime for runtime in described if runtime and runtime.version[:2] == (3, wanted_minor)), None)


def _candidates() -> Iterator[tuple[int, Path]]:
    """Executables with the minor version that their names claim, best first."""
    yield sys.version_info.minor, Path(sys.executable)
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home() raises for a user with no home
    data = Path(os.environ.get("XDG_DATA_HOME") or home / ".local/share")
    managers = (os.environ.get("UV_PYTHON_INSTALL_DIR") or data / "uv/python", _pyenv_root(home) / "versions")
    # A shim is slow, and answers only for the versions selected in the current folder.
    folders = [Path(folder) for folder in os.get_exec_path() if Path(folder).name != "shims"]
    for manager in managers:
        folders += sorted(Path(manager).glob("*/bin"), key=_release, reverse=True)
    for folder in folders:
        if not folder.is_absolute() or not os.access(folder, os.R_OK | os.X_OK):
            continue
        for executable in folder.glob("python3.*"):
            if match := re.fullmatch(r"python3\.(\d+)", executable.name):
                yield int(match[1]), executable


def _pyenv_root(home: Path) -> Path:
    return Path(os.environ.get("PYENV_ROOT") or home / ".pyenv")


def _release(bin_folder: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", bin_folder.parent.name)]


def _describe(executable: Path) -> Runtime | None:
    try:
        answer = subprocess.run([executable, "-I", "-c", _DESCRIBE], capture_output=True, timeout=30, check=True)
        facts = json.loads(answer.stdout)
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    if not facts:
        return None
    version, base_executable, prefix = facts
    return Runtime(tuple(version), Path(base_executable), Path(prefix).resolve())
