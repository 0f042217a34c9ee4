import json
import sys
from pathlib import Path

import pytest

from innkeep.agents.runtimes import find_runtime
from innkeep.errors import Invalid

OWN = f"python_3_{sys.version_info.minor}"


@pytest.fixture(autouse=True)
def forget_runtimes():
    yield
    find_runtime.cache_clear()


def test_the_servers_own_interpreter_is_found_outside_its_virtual_environment():
    runtime = find_runtime(OWN)
    assert runtime.prefix == Path(sys.base_prefix).resolve()
    assert runtime.executable.is_relative_to(runtime.prefix)
    assert find_runtime(OWN.upper()) == runtime


@pytest.mark.parametrize(("name", "cure"), [("python_3_99", "uv python install 3.99"), ("dotnet_10", "on Python")])
def test_a_missing_runtime_is_named_with_those_present(name, cure):
    with pytest.raises(Invalid, match=f"'{name}'.*{OWN}.*{cure}"):
        find_runtime(name)


@pytest.mark.parametrize(
    ("variable", "value", "prefix"),
    [("PATH", "bin", "."), ("PYENV_ROOT", ".", "versions/3.98.1"), ("UV_PYTHON_INSTALL_DIR", ".", "cpython-3.98.1")],
)
def test_an_interpreter_installed_after_a_miss_is_found(tmp_path, monkeypatch, variable, value, prefix):
    monkeypatch.setenv(variable, str(tmp_path / value))
    with pytest.raises(Invalid):
        find_runtime("python_3_98")
    executable = tmp_path / prefix / "bin/python3.98"
    executable.parent.mkdir(parents=True)
    executable.write_text(f"#!/bin/sh\necho '{json.dumps([[3, 98, 1], str(executable), str(tmp_path / prefix)])}'")
    executable.chmod(0o755)
    assert find_runtime("python_3_98").executable == executable
