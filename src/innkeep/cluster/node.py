"""This server's life among the others: joining, watching them, inheriting from the dead, and leaving."""

import asyncio
import logging
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from pathlib import Path

from innkeep.cluster import folders
from innkeep.cluster.credentials import peer_contexts
from innkeep.cluster.leases import Leases
from innkeep.cluster.membership import BEAT_SECONDS, Member, Membership
from innkeep.cluster.peers import PATIENCE_SECONDS, PeerLost, Peers
from innkeep.db import Connection, Database
from innkeep.db.postgres import Postgres
from innkeep.errors import Invalid, Refusal
from innkeep.ids import new_id
from innkeep.settings import Settings
from innkeep.tasks import Tasks

logger = logging.getLogger(__name__)

CONCURRENT_TAKEOVERS = 8
_EVERY_ADDRESS = ("0.0.0.0", "::")


class Node:
    def __init__(self, settings: Settings, database: Database, session_folder: Path | None) -> None:
        """`session_folder` is where the back end keeps sessions' files, if it keeps them on this host."""
        assert isinstance(database.store, Postgres)
        self._settings, self._database, self._session_folder = settings, database, session_folder
        self._tasks = Tasks()
        self.membership = Membership(database, database.store)
        self.leases = Leases(database.store, self.membership)
        self.peers = Peers(self.membership, *peer_contexts(database, settings.data))
        self.peers.offer("greet", self._be_greeted)
        self.peers.offer("ping", _nothing)

    async def join(self, log_folder: Path) -> None:
        """Refuses, unless this server and each living one reach each other and see the same sessions."""
        folder, settings = self._session_folder, self._settings
        if folder:
            await folders.require_the_installations(self._database, folder)
        host = settings.peer_host or settings.host
        if host in _EVERY_ADDRESS:
            host = await self._database.read(_own_address)
        listener = _listen(settings.host if settings.host in _EVERY_ADDRESS else host, settings.peer_port)
        await self.membership.join(
            Member(new_id("server"), host, listener.getsockname()[1], folders.identify(log_folder))
        )
        await self.peers.listen(listener)
        self._tasks.spawn(self._beat())
        with folders.challenge(folder) if folder else nullcontext() as challenge:
            await asyncio.gather(*(self._greet(other, challenge) for other in await self.membership.others()))
        logger.info("joined", extra={"server": self.membership.me.id, "host": host, "port": self.membership.me.port})

    def inherit(self, heir: Callable[[str], Awaitable[None]]) -> None:
        """From now on, `heir` is given the name of each lease that a server has left with its work unfinished."""

        async def take_each(names: list[str]) -> None:
            while names:
                with suppress(Refusal):  # it stays an orphan, and is tried again
                    await heir(names.pop())

        async def take_all() -> None:
            with suppress(Refusal):
                names = await self.leases.orphans()
                await asyncio.gather(*(take_each(names) for _ in range(CONCURRENT_TAKEOVERS)))

        self._tasks.repeat(take_all, BEAT_SECONDS)

    async def leave(self) -> None:
        await self.peers.stop_listening()
        await self.leases.close()
        await self._tasks.close()
        await self.peers.hang_up()
        if hasattr(self.membership, "me"):
            with suppress(Refusal):
                await self.membership.leave()

    async def _beat(self) -> None:
        reachable = True
        while True:
            began = time.monotonic()
            try:
                await self.peers.hang_up(but=await self.membership.beat(), known_before=began)
                if not reachable:
                    logger.info("the database is back")
                reachable = True
            except Exception as error:
                if reachable:
                    logger.warning("the database is not answering", exc_info=not isinstance(error, Refusal))
                reachable = False
            await asyncio.sleep(BEAT_SECONDS)

    async def _greet(self, other: Member, challenge: str | None) -> None:
        greeting = {
            "newcomer": self.membership.me,
            "challenge": challenge,
            "namespace": self._settings.kubernetes_namespace,
        }
        try:
            async with asyncio.timeout(3 * PATIENCE_SECONDS):
                await self.peers.tell([other], "greet", **greeting)
        except (PeerLost, TimeoutError):
            raise _unreachable(other) from None

    async def _be_greeted(self, newcomer: Member, challenge: str | None, namespace: str) -> None:
        folder, me = self._session_folder, self.membership.me
        if (folder is None) != (challenge is None):
            raise Invalid(f"The server at {me.host} uses another sandbox back end. Give every server the same one.")
        if not folder and namespace != (ours := self._settings.kubernetes_namespace):
            raise Invalid(
                f"The server at {me.host} keeps sessions in the namespace {ours}, so this one would not see their "
                "files. Give every server the same --kubernetes-namespace."
            )
        if folder and challenge and not folders.meets(folder, challenge):
            raise Invalid(f"The server at {me.host} does not share this server's session files. {folders.CURE}")
        try:
            await self.peers.call(newcomer, "ping")
        except PeerLost:
            raise _unreachable(newcomer) from None


async def _nothing() -> None:
    pass


def _unreachable(member: Member) -> Invalid:
    return Invalid(
        f"The servers of this database must reach each other, and the one at {member.host}:{member.port} cannot be "
        "reached. Give each a --peer-host that the others can reach, and open its --peer-port to them."
    )


def _own_address(db: Connection) -> str:
    """The address from which this host reaches the database."""
    with socket.socket(fileno=os.dup(db.connection.fileno())) as link:
        return "127.0.0.1" if link.family == socket.AF_UNIX else str(link.getsockname()[0])


def _listen(host: str, port: int) -> socket.socket:
    try:
        if ":" in host:
            return socket.create_server((host, port), family=socket.AF_INET6, dualstack_ipv6=host == "::")
        return socket.create_server((host, port))
    except OSError as error:
        raise OSError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --peer-host or --peer-port."
        ) from None
