"""The life of a server process."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from contextlib import suppress
from dataclasses import replace

import uvloop
from pydantic_core import to_json

from innkeep.api.apps import platform_app, public_app
from innkeep.api.rehearsal import rehearsal_app
from innkeep.db import Database
from innkeep.db.location import folder_lock
from innkeep.files import replace_file
from innkeep.identity import Role
from innkeep.server import listeners, log, tls
from innkeep.services import Services
from innkeep.settings import PROJECT_PATH, SERVER_FILE, Settings

logger = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT. `enter_namespaces` must have been called."""
    settings = replace(settings, data=settings.data.resolve())
    log.configure(settings.log_level)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Database(settings.data, settings.database) as database, folder_lock(settings.data, shared=database.shared):
        certificates = tls.prepare(settings, database)
        with listeners.listen(settings.host, settings.port) as listener:
            uvloop.run(_serve(settings, database, certificates, listener))


async def _serve(settings: Settings, database: Database, certificates: tls.Tls, listener: socket.socket) -> None:
    services = Services(settings, database, own_ca=certificates.own_ca, all_cas=certificates.all_cas)
    services.launcher.platform = listeners.inside_sandboxes(platform_app(services), certificates.platform)
    services.launcher.rehearsal = listeners.inside_sandboxes(rehearsal_app(), certificates.platform)
    server = listeners.PublicServer(public_app(services), certificates.public, settings.drain_timeout, services.drain)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, server.handle_exit, number, None)
    connection_file, advertised = settings.data / SERVER_FILE, b""
    try:
        await services.start()
        endpoint = _endpoint(settings, listener.getsockname()[1])
        local_keys = {
            "admin_key": await services.authenticator.issue_local_key(Role.ADMIN),
            "delegate_key": await services.authenticator.issue_local_key(Role.DELEGATE),
        }
        advertised = to_json({"endpoint": endpoint, **local_keys})
        replace_file(connection_file, advertised, mode=0o600)
        logger.info("serving", extra={"endpoint": endpoint, "ca": certificates.all_cas})
        gc.freeze()  # or each full collection would stall a turn while it goes through every imported module
        await server.serve([listener])
    finally:
        with suppress(FileNotFoundError):
            if connection_file.read_bytes() == advertised:  # else another server that shares the folder wrote it
                connection_file.unlink()
        await services.close()
        logger.info("stopped")


def _endpoint(settings: Settings, port: int) -> str:
    host = "localhost" if settings.host in ("127.0.0.1", "0.0.0.0", "::") else settings.host
    if settings.tls_certificate and settings.hostname:
        host = settings.hostname[0]
    return f"https://{f'[{host}]' if ':' in host else host}:{port}{PROJECT_PATH}"
