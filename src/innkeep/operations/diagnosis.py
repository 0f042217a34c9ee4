"""What this host and this installation can do, and the cure for what they cannot."""

import asyncio
import shutil

from sqlalchemy import select

from innkeep.agents import versions
from innkeep.agents.runtimes import available_runtimes
from innkeep.agents.versions import Version
from innkeep.db import Connection, Database
from innkeep.db.tables.agents import versions as version_rows
from innkeep.sandbox.images import puller
from innkeep.sandbox.interface import SWITCHED_OFF, Backend, Finding
from innkeep.sessions.capacity import most_sandboxes
from innkeep.settings import MEBIBYTE, Settings

LOW_DISK_BYTES = 1024 * MEBIBYTE


async def examine(settings: Settings, backend: Backend, database: Database | None) -> list[Finding]:
    runtimes = [runtime.name for runtime in await asyncio.to_thread(available_runtimes)]
    findings = [
        *await backend.diagnose(),
        Finding("capacity", "ok", f"Up to {most_sandboxes(settings)} sandboxes run at once (--max-sandboxes)."),
        Finding("runtimes", "ok", f"{', '.join(runtimes)}. `uv python install` adds others."),
        *([] if settings.sandbox == "kubernetes" else [puller.diagnose(settings)]),
        _disk(settings),
    ]
    if database:
        how = "PostgreSQL: back it up with pg_dump" if database.shared else "Embedded: `innkeep backup` copies it"
        findings.append(Finding("database", "ok", f"{how}."))
        findings += [_version(version, settings, runtimes) for version in await database.read(_hosted_versions)]
    return findings


def _disk(settings: Settings) -> Finding:
    free = shutil.disk_usage(settings.data).free
    if free < LOW_DISK_BYTES:
        return Finding("disk", "degraded", f"Only {free // MEBIBYTE} MiB are free. Delete sessions, or add room.")
    return Finding("disk", "ok", f"{free / (1024 * MEBIBYTE):.0f} GiB are free.")


def _hosted_versions(db: Connection) -> list[Version]:
    rows = db.execute(select(version_rows).order_by(version_rows.c.agent_name, version_rows.c.seq))
    return [version for version in map(versions.from_row, rows) if version.definition["kind"] == "hosted"]


def _version(version: Version, settings: Settings, runtimes: list[str]) -> Finding:
    topic, code = f"{version.agent_name}:{version.number}", version.hosted.code_configuration
    if version.status == "failed":
        return Finding(topic, "degraded", "Its build failed. The version's `error` says why.")
    if code and code.runtime.lower() not in runtimes:
        return Finding(topic, "broken", f"It needs {code.runtime}, which this host no longer has. Install that again.")
    if version.status == "creating" or version.start_mode is None:
        return Finding(topic, "ok", "It is being built.")
    if version.image:
        return Finding(topic, "ok", f"Sessions run the image {version.image}.")
    # The record may be another server's, or that of one that has stopped.
    mode = SWITCHED_OFF if settings.session_start == "cold" and settings.sandbox != "kubernetes" else version.starts
    if mode.kind == "fork":
        return Finding(topic, "ok", "Sessions are forked from its template.")
    if mode == SWITCHED_OFF and settings.session_start == "fork":
        return Finding(topic, "ok", "Sessions are forked if they can be. It last ran with --session-start=cold.")
    return Finding(topic, "degraded", f"Sessions start cold: {mode.reason.rstrip('.')}.")
