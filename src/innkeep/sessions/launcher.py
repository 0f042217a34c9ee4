"""What a sandbox is given: its program, its environment and its way back to the platform."""

import asyncio
import hashlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from innkeep.agents.artifacts import Artifacts
from innkeep.agents.runtimes import find_runtime
from innkeep.agents.versions import Version
from innkeep.identity import subjects
from innkeep.quiet import QUIET
from innkeep.sandbox import interface as inside
from innkeep.sandbox.interface import Backend, Endpoint, Launch, Limits, Log, Program, SandboxError, StartMode
from innkeep.sessions import kit, records
from innkeep.sessions.live import LiveSession
from innkeep.settings import MEBIBYTE, PROJECT_PATH, Settings

PLATFORM_PORT = 8443
TOKEN_PORT = 8444
TOKEN_PATH = "/token"
CA_BUNDLE = "/etc/innkeep/ca.pem"

# An image brings its own.
_FOR_CODE = {"PATH": f"{inside.DEPENDENCIES}/bin:/usr/local/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
_DEFAULTS = {
    "PYTHONUNBUFFERED": "1",
    "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
    **QUIET,
}
_FIXED = {
    "HOME": inside.HOME,
    "PORT": str(inside.AGENT_PORT),
    "SSL_CERT_FILE": CA_BUNDLE,
    "REQUESTS_CA_BUNDLE": CA_BUNDLE,
    "NODE_EXTRA_CA_CERTS": CA_BUNDLE,
    "AGENTSERVER_STATE_ROOT": inside.STATE,
    "AGENTSERVER_TASKS_BACKEND": "local",
    "FOUNDRY_HOSTING_ENVIRONMENT": "innkeep",
    "FOUNDRY_PROJECT_ENDPOINT": f"https://localhost:{PLATFORM_PORT}{PROJECT_PATH}",
    "IDENTITY_ENDPOINT": f"http://127.0.0.1:{TOKEN_PORT}{TOKEN_PATH}",
}

Endpoints = Callable[[LiveSession], Sequence[Endpoint]]


class Launcher:
    platform: Endpoints
    rehearsal: Endpoints
    """Both are set by the server once its HTTP side exists. A rehearsal's platform stores and forwards nothing."""
    note_start: Callable[[Version, StartMode], None]

    def __init__(
        self, settings: Settings, artifacts: Artifacts, backend: Backend, *, own_ca: Path, all_cas: Path
    ) -> None:
        self._settings, self._artifacts, self._backend = settings, artifacts, backend
        self._own_ca, self._all_cas = own_ca, all_cas

    async def launch(self, live: LiveSession) -> Launch:
        session = live.session
        if live.version.needs_vm and self._settings.sandbox not in ("namespaces", "vm"):
            raise SandboxError(
                f"This version asks for `isolation: vm`, which --sandbox {self._settings.sandbox} cannot give. "
                "Remove that metadata, or use a server started with --sandbox vm."
            )
        environment = {
            "FOUNDRY_AGENT_SESSION_ID": session.id,
            "FOUNDRY_AGENT_SESSION_GUID": hashlib.sha256(session.key.encode()).hexdigest()[:32],
            "IDENTITY_HEADER": live.credential,
        }
        program = await asyncio.to_thread(self.program, live.version)
        report = partial(self.note_start, live.version)
        return Launch(program, session.key, environment, self.platform(live), live.log, report=report)

    async def prepare(self, version: Version, log: Log) -> StartMode:
        """Let the back end rehearse a new version, in a session that belongs to nobody."""
        nobody = subjects.stranger("", None)
        session = replace(records.draft(version, nobody, records.Access.PRIVATE), key=f"trial_{version.id}")
        live = LiveSession(session, version, nobody, log)
        try:
            return await self._backend.prepare(replace(await self.launch(live), endpoints=self.rehearsal(live)))
        finally:
            await self._backend.volume(session.key).destroy()

    def program(self, version: Version) -> Program:
        definition, settings = version.hosted, self._settings
        code = definition.code_configuration
        egress_hosts = version.listed("egress_hosts")
        names = {"FOUNDRY_AGENT_NAME": version.agent_name, "FOUNDRY_AGENT_VERSION": version.number}
        environment = _DEFAULTS | definition.environment_variables | _FIXED | names
        return Program(
            id=version.id,
            folder=self._artifacts.program(version.id),
            python=find_runtime(code.runtime).prefix if code else Path(sys.base_prefix),
            command=code.entry_point if code else (),
            image=version.image,
            environment=kit.with_kit(_FOR_CODE | environment) if code else environment,
            limits=Limits(
                cpus=float(definition.cpu),
                memory_bytes=definition.memory_bytes,
                processes=settings.session_processes,
                disk_bytes=settings.session_disk_mb * MEBIBYTE,
            ),
            egress_hosts=egress_hosts,
            needs_vm=version.needs_vm,
            # Each TLS client parses the whole bundle, so the public roots go only where they can be of use.
            mounts={CA_BUNDLE: self._all_cas if egress_hosts else self._own_ca, **(kit.MOUNTS if code else {})},
        )
