import asyncio
import os
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import asdict
from operator import itemgetter
from pathlib import Path
from typing import Any

from innkeep.cli.options import AsJson
from innkeep.cli.output import say, write_listing
from innkeep.cli.target import DEFAULT_TARGET, Target
from innkeep.client import ClientError
from innkeep.settings import DEFAULT_DATA, Settings

_COLUMNS = {"Check": itemgetter("topic"), "State": itemgetter("level"), "Detail": itemgetter("detail")}


def doctor(*, target: Target = DEFAULT_TARGET, as_json: AsJson = False) -> None:
    """Say what a server can do and how each version starts. With no server running, examine this host.

    Exits with status 1 if anything is broken.
    """
    try:
        with target.client() as client:
            findings = client.call("GET", "/server/diagnosis")["data"]
    except ClientError as error:
        if error.status or target.endpoint or (os.environ.get("INNKEEP_ENDPOINT") and not target.data):
            raise
        data = target.data or Path(os.environ.get("INNKEEP_DATA") or DEFAULT_DATA)
        say(f"No server answers on {data}, so this is what one with default settings could do here.")
        findings = _examine_here(data)
    write_listing(findings, _COLUMNS, as_json=as_json, empty="")
    if any(finding["level"] == "broken" for finding in findings):
        sys.exit(1)


def _examine_here(data: Path) -> list[dict[str, Any]]:
    from innkeep.sandbox.namespaces import enter_namespaces

    enter_namespaces()  # before any import that starts a thread
    from innkeep.db import Database
    from innkeep.db.location import LOCATION_FILE
    from innkeep.db.sqlite import DATABASE_FILE
    from innkeep.operations.diagnosis import examine
    from innkeep.sandbox.vm.backend import VmBackend

    async def run(scratch: Path, database: Database | None) -> list[dict[str, Any]]:
        backend = VmBackend(scratch, every_session=False, prepared_in=data)
        try:
            return list(map(asdict, await examine(Settings(data=data if database else scratch), backend, database)))
        finally:
            await backend.close()

    installed = (data / DATABASE_FILE).exists() or (data / LOCATION_FILE).exists()
    opened = Database(data, os.environ.get("INNKEEP_DATABASE")) if installed else nullcontext()
    with tempfile.TemporaryDirectory() as scratch, opened as database:
        return asyncio.run(run(Path(scratch), database))
