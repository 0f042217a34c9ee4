"""Fixtures for pytest, which loads this module in every project that has Innkeep installed: so it imports lazily."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from innkeep.quiet import QUIET

if TYPE_CHECKING:
    from innkeep.testing.inn import Inn


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("innkeep_flags", "Flags of `innkeep serve` for the `inn` fixture.", type="args")
    parser.addini("innkeep_build_cache", "The folder that keeps agents' dependencies between runs.")


@pytest.fixture(scope="session")
def innkeep_build_cache(pytestconfig: pytest.Config) -> Path:
    """Keep this folder between CI runs, and agents' dependencies are installed once."""
    if chosen := os.environ.get("INNKEEP_BUILD_CACHE") or pytestconfig.getini("innkeep_build_cache"):
        return pytestconfig.rootpath / Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "innkeep" / "builds"


@pytest.fixture(scope="session")
def new_inn(tmp_path_factory: pytest.TempPathFactory, innkeep_build_cache: Path) -> Callable[..., "Inn"]:
    """Makes a server that runs for a `with` block, for fixtures of any scope."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    try:
        from innkeep.testing.inn import Inn
    except ModuleNotFoundError as error:
        pytest.fail(f"The `inn` fixture needs {error.name}. Install Innkeep with its `testing` extra.", pytrace=False)

    def new(*flags: str, environment: Mapping[str, str] = {}) -> Inn:
        return Inn(tmp_path_factory.mktemp("inn"), *flags, build_cache=innkeep_build_cache, environment=environment)

    return new


@pytest.fixture(scope="session")
def shared_inn(new_inn: Callable[..., "Inn"], pytestconfig: pytest.Config) -> Iterator["Inn"]:
    """The server behind `inn`, for fixtures of a wider scope."""
    with new_inn(*pytestconfig.getini("innkeep_flags")) as server:
        yield server


@pytest.fixture
def inn(shared_inn: "Inn") -> "Inn":
    """One real server for the whole run. Its scripted model starts each test with no script and no requests."""
    shared_inn.model.reset()
    return shared_inn


@pytest.fixture
def start_inn(new_inn: Callable[..., "Inn"]) -> Iterator[Callable[..., "Inn"]]:
    """Starts a server of this test's own, with these flags of `innkeep serve`."""
    with ExitStack() as servers:
        yield lambda *flags, **options: servers.enter_context(new_inn(*flags, **options))
