"""When a server is given up for dead. The test beats for the watcher, so no clock is involved."""

import socket

import pytest

from innkeep.cluster.membership import SILENT_BEATS, SILENT_BEATS_IF_CLOSED, Member, Membership
from innkeep.db import Database


@pytest.mark.parametrize(("listening", "beats"), [(True, SILENT_BEATS), (False, SILENT_BEATS_IF_CLOSED)])
async def test_a_silent_server_is_expelled_sooner_if_its_port_has_closed(tmp_path, url, listening, beats):
    with Database(tmp_path, url) as database, socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        watcher, other = (Membership(database, database.store) for _ in range(2))
        await watcher.join(Member("watcher", "127.0.0.1", 0, ""))
        await other.join(Member("other", *port.getsockname(), ""))
        for _ in range(2 * SILENT_BEATS):
            await other.beat()
            assert "other" in await watcher.beat()
        await other.beat()
        assert ["other" in await watcher.beat() for _ in range(beats + 1)] == [True] * beats + [False]
